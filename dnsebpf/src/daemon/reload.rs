//! Probes each loaded configuration for the `config` thread, and applies the chosen one to the
//! resolver, the dataplane and the listeners.

use anyhow::Result;
use tracing::{error, info, warn};

use super::config_thread::Job;
use super::{Daemon, kernel};
use crate::config::{Loaded, Report, SourceStatus};
use crate::observe::{count_failed_reload, record_loaded};

impl Daemon {
    pub(super) async fn do_job(&mut self, job: Job) {
        match job {
            Job::Probe(probe) => probe.start(&mut self.reloader),
            Job::Apply { loaded, reply } => {
                let _ = reply.send(self.reload(loaded).await);
            }
        }
    }

    /// False if nothing was applied.
    async fn reload(&mut self, loaded: Result<Loaded, Report>) -> bool {
        let before = self.instance.routing().config.clone();
        let applied = match loaded {
            Ok(loaded) => self
                .apply(loaded)
                .await
                .map_err(|error| format!("{error:#}")),
            Err(report) => Err(report.summary()),
        };
        match &applied {
            Ok(()) if self.instance.routing().config != before => {
                info!("reloaded the configuration")
            }
            Ok(()) => {}
            Err(cause) => {
                count_failed_reload();
                error!("keeping the running configuration: {cause}");
            }
        }
        applied.is_ok()
    }

    /// After a failure, the running configuration is as it was.
    pub(super) async fn apply(&mut self, loaded: Loaded) -> Result<()> {
        self.report(&loaded);
        let steer = |routing: &_| kernel::steer(&self.instance, routing, &self.leftovers.borrow());
        if let Some(routing) = self.reloader.apply(&loaded.config, steer).await? {
            self.listeners
                .set_host(routing.host.keys().copied().collect());
            self.http.set(&routing.config);
        }
        Ok(())
    }

    /// Asks for an Event for each source that is set aside, and for this instance if it is.
    pub(super) fn report_to_cluster(&self) {
        let mut sources = self.instance.sources.lock().clone();
        sources.push(SourceStatus {
            name: "the new dnsebpf instance".to_owned(),
            error: self.held_back.borrow().clone(),
        });
        self.kube.report(&sources);
    }

    fn report(&self, loaded: &Loaded) {
        for warning in loaded.warnings.warnings() {
            warn!("{warning}");
        }
        record_loaded(&loaded.sources);
        let known = std::mem::replace(&mut *self.instance.sources.lock(), loaded.sources.clone());
        self.report_to_cluster();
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
