//! Swaps each new configuration in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::instance::Instance;
use crate::config::Config;
use crate::resolve::{Routing, RoutingBuilder};

/// The only writer of an instance's routing.
pub(crate) struct Reloader {
    pub instance: Arc<Instance>,
    pub builder: RoutingBuilder,
}

impl Reloader {
    /// Returns the new routing, or `None` if `config` is the one in force.
    ///
    /// `steer` tells the dataplane of the new routing just before the swap. After any failure, the
    /// running configuration and its cache are as they were.
    pub fn apply(
        &mut self,
        config: &Arc<Config>,
        steer: impl FnOnce(&Routing) -> Result<()>,
    ) -> Result<Option<Arc<Routing>>> {
        let running = self.instance.routing();
        if *config == running.config {
            return Ok(None);
        }
        let build = AssertUnwindSafe(|| self.builder.build(config, &running));
        let routing =
            catch_unwind(build).map_err(|_| anyhow!("a directive panicked while starting"))??;
        steer(&routing)?;
        routing.carry_over(&running, &self.instance.cache);
        self.instance.set_routing(routing.clone());
        Ok(Some(routing))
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
            assert!(scenario.node.reloader.lock().apply(&config, steer).is_err());

            let after = "
                ask a.test => A 192.0.2.1 from the kernel
                ask b.test => A 192.0.2.1
                ask b.test => A 192.0.2.1 from the kernel
            ";
            scenario.play(after).await;
        });
    }
}
