//! Applies each loaded configuration to the resolver, the dataplane and the listeners.

use anyhow::Result;
use tracing::{error, info, warn};

use super::config_thread::Command;
use super::{Daemon, kernel};
use crate::config::{Loaded, Report};
use crate::observe::{count_failed_reload, record_loaded};

impl Daemon {
    pub(super) fn reload(&mut self, loaded: Result<Loaded, Report>) {
        let before = self.instance.routing().config.clone();
        let applied = match loaded {
            Ok(loaded) => self.apply(loaded).map_err(|error| format!("{error:#}")),
            Err(report) => Err(report.summary()),
        };
        match applied {
            Ok(()) if self.instance.routing().config != before => {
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
        let steer = |routing: &_| kernel::steer(&self.instance, routing, &self.leftovers.borrow());
        if let Some(routing) = self.reloader.apply(&loaded.config, steer)? {
            self.listeners
                .set_host(routing.host.keys().copied().collect());
            self.http.set(&routing.config);
        }
        self.save();
        Ok(())
    }

    pub(super) fn save(&self) {
        if self.lock.is_some() {
            self.config_thread.send(Command::Save);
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
