//! Which cached answers outlive a reload.
//!
//! The others go in two walks. Before the swap, their copies leave the kernel, which could not tell
//! that they are outdated, nor that a scope has come to stand for another address. From the swap on,
//! a rule hides them in userspace until the second walk has freed them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cache::Purge;
use super::{Routing, SharedCache, View};
use crate::cache::{Entry, Outdated, PartitionId, Question, Retention, Rule, Scopes};
use crate::config;

/// What replacing one routing by another means for the cache. Working that out takes time for each
/// block, and needs no lock, so any thread can do it ahead of the swap.
pub(crate) struct CarryOver {
    changes: Option<Arc<Changes>>,
    retentions: BTreeMap<PartitionId, Retention>,
    old_views: Vec<Arc<View>>,
}

impl CarryOver {
    pub fn between(old: &Routing, new: &Routing) -> Self {
        let retentions = new.blocks.iter().map(|block| {
            let settings = block.config.cache.clone().unwrap_or_default();
            (block.partition, Retention::from(&settings))
        });
        Self {
            changes: Changes::between(old, new).map(Arc::new),
            retentions: retentions.collect(),
            old_views: old.views().cloned().collect(),
        }
    }

    /// Takes out of the kernel each answer that the new routing would not give there, and keeps it
    /// out while the returned value lives. Hold that until the dataplane is steered and
    /// [`Self::finish`] has returned. Meanwhile the old routing gives those answers from userspace.
    pub async fn withdraw_outdated(&self, cache: &Arc<SharedCache>) -> Option<Purge> {
        let changes = self.changes.clone()?;
        let rule = Rule::new(
            move |id, question, entry| match changes.judge(id, question, entry) {
                Outdated::Everywhere => Outdated::In(Scopes::ALL),
                in_some_scopes => in_some_scopes,
            },
        );
        let mut purge = Purge::new(cache, rule);
        purge.finish().await;
        Some(purge)
    }

    /// Gives `cache` to the new routing, and drops each answer that it would not give.
    pub fn finish(self, cache: &Arc<SharedCache>) {
        for view in &self.old_views {
            view.retire();
        }
        cache.forget_flights();
        cache.store().open_partitions(&self.retentions);
        if let Some(changes) = self.changes {
            let rule = Rule::new(move |id, question, entry| changes.judge(id, question, entry));
            Purge::new(cache, rule).finish_in_background();
        }
    }
}

impl Routing {
    fn blocks_by_partition(&self) -> BTreeMap<PartitionId, &Arc<config::Block>> {
        let blocks = self.blocks.iter();
        blocks
            .map(|block| (block.partition, &block.config))
            .collect()
    }
}

enum BlockChange {
    Removed,
    /// Other hosts entries. Any other edit that decides answers gives the block a new partition.
    Hosts {
        before: Arc<config::Block>,
        after: Arc<config::Block>,
    },
}

/// What in a reload can outdate an answer. New addresses of cluster DNS cannot.
struct Changes {
    blocks: BTreeMap<PartitionId, BlockChange>,
    /// The scopes whose zones lead to other blocks than before, as when a stub domain is added, each
    /// with its new view.
    rerouted: BTreeMap<u8, Option<Arc<View>>>,
    /// Keeps the old routing in use, so that no walk is the one to free its blocks.
    _old_views: Vec<Arc<View>>,
}

impl Changes {
    /// `None` if every answer stays right.
    fn between(old: &Routing, new: &Routing) -> Option<Self> {
        let (old_blocks, new_blocks) = (old.blocks_by_partition(), new.blocks_by_partition());
        let mut blocks = BTreeMap::new();
        for (&id, &before) in &old_blocks {
            let change = match new_blocks.get(&id) {
                None => BlockChange::Removed,
                Some(&after) if Arc::ptr_eq(before, after) || before.hosts == after.hosts => {
                    continue;
                }
                Some(&after) => BlockChange::Hosts {
                    before: before.clone(),
                    after: after.clone(),
                },
            };
            blocks.insert(id, change);
        }
        let mut rerouted = BTreeMap::new();
        for before in old.views() {
            let Some(scope) = before.scope() else {
                continue;
            };
            let after = new.view_of_scope(scope);
            if after.is_none_or(|after| !routes_alike(before, after)) {
                rerouted.insert(scope, after.cloned());
            }
        }
        let is_same =
            blocks.is_empty() && rerouted.is_empty() && old_blocks.len() == new_blocks.len();
        (!is_same).then(|| Self {
            blocks,
            rerouted,
            _old_views: old.views().cloned().collect(),
        })
    }

    fn judge(&self, id: PartitionId, question: &Question, entry: &Entry) -> Outdated {
        // An answer that went through other names may have come from any block.
        if !entry.aliases.is_empty() || self.block_answers_differently(id, question) {
            return Outdated::Everywhere;
        }
        if self.rerouted.is_empty() {
            return Outdated::NOWHERE;
        }
        let (query, mut scopes) = (question.to_query(), Scopes::NONE);
        for (&scope, view) in &self.rerouted {
            let route = view.as_ref().and_then(|view| view.route(&query));
            if route.is_none_or(|route| route.block.partition != id) {
                scopes = scopes.with(Some(scope));
            }
        }
        Outdated::In(scopes)
    }

    fn block_answers_differently(&self, id: PartitionId, question: &Question) -> bool {
        match self.blocks.get(&id) {
            None => false,
            Some(BlockChange::Removed) => true,
            Some(BlockChange::Hosts { before, after }) => {
                let name = question.name();
                before.origin(name.as_wire()) != after.origin(name.as_wire())
            }
        }
    }
}

fn routes_alike(one: &View, other: &View) -> bool {
    let [one, other] = [one, other].map(|view| {
        let routes = view.routes().iter();
        routes.map(|route| (&route.zone, route.block.partition))
    });
    one.eq(other)
}
