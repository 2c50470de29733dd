//! Swaps a configuration in.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use tracing::{error, info, warn};

use super::loading::Order;
use super::{Daemon, kernel};
use crate::config::{Loaded, Report};
use crate::observe::{count_failed_reload, record_loaded};
use crate::resolve::Routing;

impl Daemon {
    pub(super) fn reload(&mut self, loaded: Result<Loaded, Report>) {
        let before = self.resolver.routing().config.clone();
        let applied = match loaded {
            Ok(loaded) => self.apply(loaded).map_err(|error| format!("{error:#}")),
            Err(report) => Err(report.summary()),
        };
        match applied {
            Ok(()) if self.resolver.routing().config != before => {
                info!("reloaded the configuration")
            }
            Ok(()) => {}
            Err(cause) => {
                count_failed_reload();
                error!("keeping the running configuration: {cause}");
            }
        }
    }

    /// After a failure, the running configuration is as it was.
    pub(super) fn apply(&mut self, loaded: Loaded) -> Result<()> {
        self.report(&loaded);
        if loaded.config != self.resolver.routing().config {
            let prepare = AssertUnwindSafe(|| self.resolver.prepare(&loaded.config));
            let routing = catch_unwind(prepare)
                .map_err(|_| anyhow!("a directive panicked while starting"))??;
            self.steer(&routing)?;
            self.resolver.commit(routing.clone());
            self.instance.set_routing(routing.clone());
            self.listeners
                .set_host(routing.host.keys().copied().collect());
            self.http.set(&routing.config);
        }
        self.save();
        Ok(())
    }

    pub(super) fn steer(&self, routing: &Routing) -> Result<()> {
        let Some(dataplane) = &self.instance.dataplane else {
            return Ok(());
        };
        dataplane.steer(&kernel::steering(routing, &self.leftovers.borrow()))
    }

    pub(super) fn save(&self) {
        if self.lock.is_some() {
            self.loading.order(Order::Save);
        }
    }

    fn report(&self, loaded: &Loaded) {
        for warning in loaded.warnings.warnings() {
            warn!("{warning}");
        }
        record_loaded(&loaded.sources);
        self.kube.report(&loaded.sources);
        let known = std::mem::replace(&mut *self.instance.sources.lock(), loaded.sources.clone());
        for source in loaded
            .sources
            .iter()
            .filter(|source| !known.contains(source))
        {
            if let Some(cause) = &source.error {
                count_failed_reload();
                error!(
                    "{} is set aside, and any last good version applies: {cause}",
                    source.name
                );
            }
        }
    }
}
