//! Keeps an eye on what node-cache has on the node, whether it still runs or was killed.

use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::watch;
use tracing::{info, warn};

use crate::config::Settings;
use crate::dataplane::leftovers::{Interface, Rules};

const INTERFACE_INTERVAL: Duration = Duration::from_secs(1);
const RULES_INTERVAL: Duration = Duration::from_secs(10);

struct Lookout {
    interface: String,
    port: u16,
    rules: watch::Sender<Rules>,
    /// At the last look, if the interface was there.
    was_listened_on: Option<bool>,
    last_failure: String,
}

/// The rules are known when this returns, and followed from then on. There is nothing to follow
/// with the dataplane off.
pub(super) fn follow(settings: &Settings) -> io::Result<watch::Receiver<Rules>> {
    let (rules, receiver) = watch::channel(Rules::default());
    if settings.dataplane {
        let mut lookout = Lookout {
            interface: settings.node_cache_interface.clone(),
            port: settings.port,
            rules,
            was_listened_on: None,
            last_failure: String::new(),
        };
        lookout.attempt(Lookout::read_rules);
        thread::Builder::new()
            .name("leftovers".into())
            .spawn(|| lookout.run())?;
    }
    Ok(receiver)
}

impl Lookout {
    fn run(mut self) {
        let mut rules_read = Instant::now();
        while !self.rules.is_closed() {
            self.attempt(Self::tend_interface);
            thread::sleep(
                self.was_listened_on
                    .map_or(RULES_INTERVAL, |_| INTERFACE_INTERVAL),
            );
            if rules_read.elapsed() >= RULES_INTERVAL {
                self.attempt(Self::read_rules);
                rules_read = Instant::now();
            }
        }
    }

    fn attempt(&mut self, look: fn(&mut Self) -> io::Result<()>) {
        if let Err(error) = look(self)
            && error.to_string() != self.last_failure
        {
            warn!("cannot deal with node-cache's leftovers: {error}");
            self.last_failure = error.to_string();
        }
    }

    fn read_rules(&mut self) -> io::Result<()> {
        let rules = Rules::find()?;
        if rules != *self.rules.borrow() {
            match rules.is_empty() {
                true => info!("node-cache's rules are gone"),
                false => warn!("the fallback goes around node-cache's {rules}"),
            }
            self.rules.send_replace(rules);
        }
        Ok(())
    }

    fn tend_interface(&mut self) -> io::Result<()> {
        let before = self.was_listened_on.take();
        let Some(interface) = Interface::find(&self.interface)? else {
            return Ok(());
        };
        let is_listened_on = interface.is_listened_on(self.port)?;
        self.was_listened_on = Some(is_listened_on);
        match (before, is_listened_on) {
            // Twice in a row, since node-cache makes its interface just before it listens.
            (Some(false), false) => {
                interface.remove()?;
                info!("removed node-cache's {interface}");
            }
            (None | Some(false), true) => {
                info!(
                    "node-cache still listens on its {interface}, so the host's queries go to it"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
