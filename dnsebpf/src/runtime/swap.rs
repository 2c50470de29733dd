//! Swaps each new routing in.

use std::sync::Arc;

use anyhow::Result;

use super::instance::Instance;
use crate::resolve::{CarryOver, Routing};

/// A routing that is ready to replace the one in force. Commit or drop it before preparing the next.
pub(crate) struct Swap {
    pub routing: Arc<Routing>,
    carry_over: CarryOver,
}

impl Swap {
    /// Any thread can do this. `None` if `routing` is in force already.
    pub fn prepare(instance: &Instance, routing: Arc<Routing>) -> Option<Self> {
        let running = instance.routing();
        (!Arc::ptr_eq(&routing, &running)).then(|| Self {
            carry_over: CarryOver::between(&running, &routing),
            routing,
        })
    }

    /// `steer` tells the dataplane of the new routing just before the swap. After a failure, the
    /// running configuration and its userspace cache are as they were. Queries are answered meanwhile.
    pub async fn commit(
        self,
        instance: &Instance,
        steer: impl FnOnce(&Routing) -> Result<()>,
    ) -> Result<()> {
        let _kept_out = self.carry_over.withdraw_outdated(&instance.cache).await;
        steer(&self.routing)?;
        self.carry_over.finish(&instance.cache);
        instance.set_routing(self.routing);
        Ok(())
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
            let swap = scenario.node.routings().prepare(&config).unwrap().unwrap();
            let reload = swap.commit(&scenario.node.instance, steer);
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
