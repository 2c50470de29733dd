//! Probes each new configuration, and swaps it in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep};

use super::instance::Instance;
use crate::config::Config;
use crate::kube;
use crate::resolve::{Coverage, Routing, RoutingBuilder};

/// How long the earlier path goes on answering while directives fetch their data.
const DATA_WAIT: Duration = Duration::from_secs(5);
const DATA_POLL: Duration = Duration::from_millis(20);

/// A configuration that has been started on trial, and how it answered for the cluster's zone.
pub(crate) struct Probed {
    pub routing: Arc<Routing>,
    pub coverage: Coverage,
}

/// The only writer of an instance's routing.
pub(crate) struct Reloader {
    pub instance: Arc<Instance>,
    pub builder: RoutingBuilder,
}

impl Reloader {
    /// Returns the new routing, or `None` if `config` is the one in force.
    ///
    /// `steer` tells the dataplane of the new routing just before the swap. After any failure, the
    /// running configuration and its userspace cache are as they were. Queries are answered while
    /// the future runs. Let it finish before the next call.
    pub fn apply<Steer: FnOnce(&Routing) -> Result<()>>(
        &mut self,
        config: &Arc<Config>,
        steer: Steer,
    ) -> impl Future<Output = Result<Option<Arc<Routing>>>> + use<Steer> {
        let (instance, running) = (self.instance.clone(), self.instance.routing());
        let built = self.build(config);
        async move {
            let routing = built?;
            if Arc::ptr_eq(&routing, &running) {
                return Ok(None);
            }
            let _kept_out = routing.withdraw_outdated(&running, &instance.cache).await;
            steer(&routing)?;
            routing.carry_over(&running, &instance.cache);
            instance.set_routing(routing.clone());
            Ok(Some(routing))
        }
    }

    /// Starts `config` beside the one in force, and returns its probe. No query reaches it, and the
    /// cache is neither read nor written.
    pub fn probe(
        &mut self,
        config: &Arc<Config>,
        waits_for_data: bool,
    ) -> impl Future<Output = Result<Probed>> + use<> {
        let routing = self.build(config);
        let domain = self.instance.settings.cluster_domain.clone();
        async move {
            let routing = routing?;
            if waits_for_data {
                wait_for_data(|| routing.unready().is_empty()).await;
            }
            let coverage = routing.coverage(&domain).await;
            Ok(Probed { routing, coverage })
        }
    }

    fn build(&mut self, config: &Arc<Config>) -> Result<Arc<Routing>> {
        let running = self.instance.routing();
        if *config == running.config {
            return Ok(running);
        }
        let build = AssertUnwindSafe(|| self.builder.build(config, &running));
        catch_unwind(build).map_err(|_| anyhow!("a directive panicked while starting"))?
    }
}

/// Waits for something that comes from the Kubernetes API, unless that is late or unreachable.
pub(crate) async fn wait_for_data(has_arrived: impl Fn() -> bool) {
    let deadline = Instant::now() + DATA_WAIT;
    while !has_arrived() && Instant::now() < deadline && !kube::is_unreachable() {
        sleep(DATA_POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use crate::config::check_text;
    use crate::simulation::run;
    use crate::simulation::script::Scenario;

    #[test]
    fn a_configuration_that_cannot_be_steered_changes_nothing() {
        run(async {
            let mut scenario = Scenario::new();
            let before = "
                corefile
                    . {
                        cache
                        forward . 10.0.0.1
                    }
                end
                upstream 10.0.0.1 => A 192.0.2.1
                ask a.test => A 192.0.2.1
            ";
            scenario.play(before).await;

            let config = check_text(". {\nforward . 10.0.0.2\n}").unwrap().config;
            let steer = |_: &_| bail!("no room");
            let reload = scenario.node.reloader.lock().apply(&config, steer);
            assert!(reload.await.is_err());

            // The kernel gets its copy back with the first hit.
            let after = "
                ask a.test => A 192.0.2.1 from the daemon
                10.0.0.1 was asked a.test 1 time
                ask a.test => A 192.0.2.1 from the kernel
                ask b.test => A 192.0.2.1
                ask b.test => A 192.0.2.1 from the kernel
            ";
            scenario.play(after).await;
        });
    }
}
