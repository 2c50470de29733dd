//! Keeps the cache registered with systemd-resolved, through restarts of that and of D-Bus, and
//! whoever else changes our device or its settings.

use std::time::{Duration, Instant};

use tracing::info;

use super::file::{Entry, HostFile};
use super::refusal::Refusal;
use super::resolved::{self, Link};
use super::text::Additions;
use crate::dataplane::front_addresses;

/// Each check wakes two of the host's daemons, so it is rarer than a poll of the file.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Registration {
    /// The link, and its settings as we left them.
    registered: Option<(Link, Vec<u8>)>,
    last_check: Option<(Instant, Result<(), Refusal>)>,
    /// Whether systemd-resolved lists the cache even after being made to forget our file.
    is_listed_by_another: bool,
}

impl Registration {
    /// `original` is the host's own file, and must be in place.
    pub fn reconcile(
        &mut self,
        file: &HostFile,
        original: &Entry,
        additions: &Additions,
    ) -> Result<(), Refusal> {
        if let Some((at, outcome)) = &self.last_check
            && at.elapsed() < CHECK_INTERVAL
            && !(outcome.is_ok() && resolved::lists(file, additions.cache))
        {
            return outcome.clone();
        }
        let was_registered = self.registered.is_some();
        let outcome = self
            .clear_uplink_file(file, original, additions)
            .and_then(|()| self.check_that_it_is_asked(file, original))
            .and_then(|()| self.register(file, additions));
        if outcome.is_ok() && !was_registered {
            let (domain, cache) = (&additions.cluster_domain, additions.cache);
            info!("systemd-resolved now sends {domain} to {cache}");
        }
        self.last_check = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// It has the cache's address if it ever read a managed file, such as an older release's.
    fn clear_uplink_file(
        &mut self,
        file: &HostFile,
        original: &Entry,
        additions: &Additions,
    ) -> Result<(), Refusal> {
        let cache = additions.cache;
        if resolved::lists(file, cache) && !self.is_listed_by_another {
            self.registered = None;
            resolved::forget(file, original, cache).map_err(cannot_configure)?;
        }
        self.is_listed_by_another = resolved::lists(file, cache);
        if self.is_listed_by_another {
            return Err(Refusal::new(
                format!(
                    "systemd-resolved has {cache} as a resolver for all names, which pods inherit"
                ),
                "Take that address out of its settings, and restart it.",
            ));
        }
        Ok(())
    }

    fn check_that_it_is_asked(&mut self, file: &HostFile, original: &Entry) -> Result<(), Refusal> {
        if resolved::is_asked_first(file, original) {
            return Ok(());
        }
        if let Some((mut link, _)) = self.registered.take() {
            let _ = link.revert();
        }
        Err(Refusal::new(
            "libc does not ask systemd-resolved's stub, and systemd-resolved would keep the \
             cache's address if the file listed it",
            "Give kubelet /run/systemd/resolve/resolv.conf as its resolvConf, and then link \
             /etc/resolv.conf to /run/systemd/resolve/stub-resolv.conf. If systemd-resolved is \
             stopped for good, remove /run/systemd/resolve instead.",
        ))
    }

    fn register(&mut self, file: &HostFile, additions: &Additions) -> Result<(), Refusal> {
        if let Some((link, settings)) = &mut self.registered
            && link.settings().is_ok_and(|now| now == *settings)
        {
            return Ok(());
        }
        self.registered = None;
        front_addresses::offer_as_route_to(additions.cache).map_err(|error| {
            Refusal::new(
                format!("systemd-resolved needs our device to reach the cache by: {error:#}"),
                "Run with the dataplane on and a --local-ip.",
            )
        })?;
        let mut link = Link::open(file).map_err(cannot_configure)?;
        link.route_to_cache(additions).map_err(cannot_configure)?;
        let settings = link.settings().map_err(cannot_configure)?;
        self.registered = Some((link, settings));
        Ok(())
    }
}

fn cannot_configure(error: anyhow::Error) -> Refusal {
    Refusal::new(
        format!("the host uses systemd-resolved, which cannot be configured: {error:#}"),
        "Check that it and D-Bus run, that the host's /run is mounted, and that no AppArmor or \
         SELinux policy keeps the daemon from the system bus.",
    )
}
