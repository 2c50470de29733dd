//! `Resolver`: a routing builder that also holds the routing in force.

use std::sync::Arc;

use crate::config::Config;
use crate::resolve::{CarryOver, Context, Routing, RoutingBuilder, SharedCache};

pub struct Resolver {
    cache: Arc<SharedCache>,
    builder: RoutingBuilder,
    current: Arc<Routing>,
}

impl Resolver {
    pub fn new(
        cache: Arc<SharedCache>,
        waiting_room: usize,
        steered_port: Option<u16>,
        context: Context,
    ) -> Self {
        Self {
            builder: RoutingBuilder::new(cache.clone(), waiting_room, steered_port, context),
            cache,
            current: Arc::default(),
        }
    }

    pub fn routing(&self) -> &Arc<Routing> {
        &self.current
    }

    pub fn prepare(&mut self, config: &Arc<Config>) -> anyhow::Result<Arc<Routing>> {
        self.builder.build(config, &self.current)
    }

    pub fn commit(&mut self, routing: Arc<Routing>) {
        CarryOver::between(&self.current, &routing).finish(&self.cache);
        self.current = routing;
    }

    pub fn prefetches(&self) -> bool {
        self.current.prefetches()
    }

    pub fn prefetch(&self) {
        let now = self.cache.clock().now_ns();
        let due = self.cache.store().due_for_prefetch(now);
        for (partition, question) in due {
            self.current.start_prefetch(partition, question);
        }
    }
}
