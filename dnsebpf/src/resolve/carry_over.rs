//! Which cached answers outlive a reload.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Routing, SharedCache};
use crate::cache::{EntryMut, PartitionId, Retention};
use crate::config;

impl Routing {
    /// Takes over `cache` from `old`, and drops each answer that this routing would not give, from
    /// the kernel too.
    pub(crate) fn carry_over(&self, old: &Routing, cache: &SharedCache) {
        for view in old.views() {
            view.retire();
        }
        cache.forget_flights();

        let (before, after) = (old.blocks_by_partition(), self.blocks_by_partition());
        let mut edited = BTreeSet::new();
        let mut retentions = BTreeMap::new();
        for (&id, block) in &after {
            if before.get(&id) != Some(block) {
                edited.insert(id);
            }
            let settings = block.cache.clone().unwrap_or_default();
            retentions.insert(id, Retention::from(&settings));
        }
        let any_block_changed = !edited.is_empty() || before.len() != after.len();

        let mut store = cache.store();
        store.set_partitions(&retentions);
        store.retain(|id, cached| {
            self.withdraw_if_rerouted(id, cached);
            // An answer that went through other names may have come from any block.
            if any_block_changed && !cached.entry.aliases.is_empty() {
                return false;
            }
            if !edited.contains(&id) {
                return true;
            }
            let name = cached.question.name();
            let origin = |block: &&Arc<config::Block>| block.origin(name.as_wire());
            before.get(&id).map(origin) == after.get(&id).map(origin)
        });
    }

    fn blocks_by_partition(&self) -> BTreeMap<PartitionId, &Arc<config::Block>> {
        let blocks = self.blocks.iter();
        blocks
            .map(|block| (block.partition, &block.config))
            .collect()
    }

    /// Takes an entry out of the kernel in each scope where another block has come to answer its
    /// name, as when a stub domain is added.
    fn withdraw_if_rerouted(&self, partition: PartitionId, cached: &mut EntryMut) {
        if !cached.entry.is_in_kernel() {
            return;
        }
        let query = cached.question.to_query();
        cached.withdraw(|scope| {
            let route = self
                .view_of_scope(scope)
                .and_then(|view| view.route(&query));
            route.is_none_or(|route| route.block.partition != partition)
        });
    }
}
