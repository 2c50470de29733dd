//! Builds, probes and frees routings, for a thread other than the one that answers queries.
//!
//! With thousands of blocks, building or freeing one takes tens of milliseconds. A reference to
//! each routing stays here, so that no query is ever the one to drop it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;

use super::data_wait::wait_for_data;
use super::instance::Instance;
use super::swap::Swap;
use crate::config::{Applied, Config};
use crate::resolve::{Coverage, Routing, RoutingBuilder};

/// A configuration that has been started on trial, and how it answered for the cluster's zone.
pub(crate) struct Probed {
    pub routing: Arc<Routing>,
    pub coverage: Coverage,
}

pub(crate) struct Routings {
    instance: Arc<Instance>,
    builder: RoutingBuilder,
    /// Runs the directives' tasks, and the probes.
    query_runtime: Handle,
    /// From the oldest.
    built: Vec<Built>,
}

struct Built {
    routing: Arc<Routing>,
    /// The routing that was in force, and that it may replace.
    predecessor: Weak<Routing>,
}

impl Routings {
    /// Call this on the runtime that answers queries.
    pub fn new(instance: Arc<Instance>, builder: RoutingBuilder) -> Self {
        Self {
            instance,
            builder,
            query_runtime: Handle::current(),
            built: Vec::new(),
        }
    }

    pub fn applied(&self) -> Arc<Applied> {
        self.instance.applied.load_full()
    }

    /// `None` if `config` is the one in force.
    pub fn prepare(&mut self, config: &Arc<Config>) -> Result<Option<Swap>> {
        let routing = self.build(config)?;
        Ok(Swap::prepare(&self.instance, routing))
    }

    /// The routing of `config`. That is the one in force, or the one just probed, if either fits.
    fn build(&mut self, config: &Arc<Config>) -> Result<Arc<Routing>> {
        let running = self.instance.routing();
        if *config == running.config {
            return Ok(running);
        }
        let predecessor = Arc::downgrade(&running);
        if let Some(latest) = self.built.last()
            && Arc::ptr_eq(&latest.routing.config, config)
            && latest.predecessor.ptr_eq(&predecessor)
        {
            return Ok(latest.routing.clone());
        }
        self.drop_unused();
        let _entered = self.query_runtime.enter();
        let build = AssertUnwindSafe(|| self.builder.build(config, &running));
        let routing =
            catch_unwind(build).map_err(|_| anyhow!("a directive panicked while starting"))??;
        self.built.push(Built {
            routing: routing.clone(),
            predecessor,
        });
        Ok(routing)
    }

    /// Starts `config` beside the one in force, and probes it. No query reaches it, and the cache
    /// is neither read nor written.
    pub async fn probe(&mut self, config: &Arc<Config>, waits_for_data: bool) -> Result<Probed> {
        let routing = self.build(config)?;
        let domain = self.instance.settings.cluster_domain.clone();
        let probing = self.query_runtime.spawn(async move {
            if waits_for_data {
                wait_for_data(|| routing.unready().is_empty()).await;
            }
            let coverage = routing.coverage(&domain).await;
            Probed { routing, coverage }
        });
        probing.await.context("its probe did not finish")
    }

    /// Drops the routings that nothing uses any more. Returns whether there were any.
    pub fn drop_unused(&mut self) -> bool {
        let count = self.built.len();
        self.built.retain(|built| is_in_use(&built.routing));
        let has_dropped = self.built.len() < count;
        if has_dropped {
            self.builder.forget_unused();
        }
        has_dropped
    }
}

fn is_in_use(routing: &Arc<Routing>) -> bool {
    if Arc::strong_count(routing) > 1 {
        return true;
    }
    // A query holds only its view, which can be at several of the routing's addresses.
    let mut own_references = HashMap::new();
    for view in routing.views() {
        *own_references.entry(Arc::as_ptr(view)).or_insert(0) += 1;
    }
    let is_held = |view| Arc::strong_count(view) > own_references[&Arc::as_ptr(view)];
    routing.views().any(is_held)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::check_text;
    use crate::simulation::run;
    use crate::simulation::script::Scenario;

    fn config(zone: &str) -> Arc<Config> {
        let text = format!("{zone} {{\nwhoami\n}}");
        check_text(&text).unwrap().config
    }

    #[test]
    fn a_probed_routing_is_reused_unless_another_has_come_into_force() {
        run(async {
            let scenario = Scenario::new();
            let (mut routings, config) = (scenario.node.routings(), config("a.test"));
            let probed = routings.probe(&config, false).await.unwrap().routing;
            assert!(Arc::ptr_eq(&routings.build(&config).unwrap(), &probed));
            scenario.node.load(". {\nwhoami\n}");
            assert!(!Arc::ptr_eq(&routings.build(&config).unwrap(), &probed));
        });
    }

    #[test]
    fn a_routing_is_dropped_here_and_only_after_its_last_query() {
        run(async {
            let mut routings = Scenario::new().node.routings();
            let routing = routings.build(&config("b.test")).unwrap();
            let block = Arc::downgrade(&routing.blocks[0]);
            let view_of_a_query = routing.steered[0].1.clone();
            assert!(!routings.drop_unused());
            drop(routing);
            assert!(!routings.drop_unused());
            drop(view_of_a_query);
            assert!(block.upgrade().is_some());
            assert!(routings.drop_unused());
            assert!(block.upgrade().is_none());
        });
    }
}
