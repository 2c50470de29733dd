//! Applies the configuration that the `config` thread has chosen to the resolver, the dataplane and
//! the listeners.

use std::collections::HashSet;

use anyhow::Result;
use tokio::task::yield_now;
use tracing::{error, info, warn};

use super::config_thread::{Job, Prepared};
use super::{Daemon, kernel};
use crate::config::{Loaded, SourceStatus};
use crate::observe::{count_failed_reload, record_loaded};

impl Daemon {
    pub(super) async fn reload(&mut self, Job { prepared, reply }: Job) {
        let applied = match prepared {
            Ok(prepared) => (self.apply(prepared).await).map_err(|error| format!("{error:#}")),
            Err(report) => Err(report.summary()),
        };
        match &applied {
            Ok(Some(changes)) if changes.is_empty() => info!("reloaded the configuration"),
            Ok(Some(changes)) => info!("reloaded the configuration: {changes}"),
            Ok(None) => {}
            Err(cause) => {
                count_failed_reload();
                error!("keeping the running configuration: {cause}");
            }
        }
        let _ = reply.send(applied.is_ok());
    }

    /// Returns what has changed, if the configuration has. After a failure, it is as it was.
    pub(super) async fn apply(&mut self, prepared: Prepared) -> Result<Option<String>> {
        self.report(&prepared.loaded);
        let Some(swap) = prepared.swap? else {
            // Lines may have moved all the same.
            self.instance.applied.store(prepared.applied);
            return Ok(None);
        };
        // With thousands of sources and blocks, the report and the swap each take milliseconds.
        yield_now().await;
        let routing = swap.routing.clone();
        let steer = |routing: &_| kernel::steer(&self.instance, routing, &self.leftovers.borrow());
        swap.commit(&self.instance, steer).await?;
        self.instance.applied.store(prepared.applied);
        self.listeners
            .set_host(routing.host.keys().copied().collect());
        self.http.set(&routing.config);
        Ok(Some(prepared.changes))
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
        (self.instance.left_to_cluster_dns.lock()).clone_from(&loaded.warnings.left_to_cluster_dns);
        self.report_to_cluster();
        let known: HashSet<_> = known.iter().map(|it| (&it.name, &it.error)).collect();
        for SourceStatus { name, error } in &loaded.sources {
            if let Some(cause) = error
                && !known.contains(&(name, error))
            {
                count_failed_reload();
                error!("{name} is set aside, and any last good version applies: {cause}");
            }
        }
    }
}
