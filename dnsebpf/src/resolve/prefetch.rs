//! Starts the refreshes of popular entries that are about to expire.

use std::sync::Arc;

use tokio::task::yield_now;

use super::cache::Walk;
use super::{Request, Routing, SharedCache};
use crate::cache::{Chore, PartitionId, Question};
use crate::client::Client;

/// Bounds the work of one pass. What is left over is still due at the next.
const MAX_PREFETCHES_PER_PASS: usize = 512;
/// Queries get a turn after this many.
const PREFETCHES_PER_TURN: usize = 16;

impl Routing {
    /// Whether any block has `prefetch`.
    pub(crate) fn prefetches(&self) -> bool {
        let blocks = self.blocks.iter();
        let mut caches = blocks.filter_map(|block| block.config.cache.as_ref());
        caches.any(|cache| cache.prefetch.is_some())
    }

    /// Starts the prefetches that are due. Call it a few times a second.
    pub(crate) async fn prefetch(&self, cache: &Arc<SharedCache>) {
        let mut walk = Walk::for_chore(cache, Chore::Prefetch);
        let mut allowed = MAX_PREFETCHES_PER_PASS;
        while !walk.is_finished() {
            let mut due = Vec::new();
            walk.turn(|partition, cached, now| {
                if cached.is_due_for_prefetch(now) && allowed > 0 {
                    due.push((partition, cached.question.clone()));
                }
                true
            });
            for (partition, question) in due {
                if allowed > 0 && self.start_prefetch(partition, question) {
                    allowed -= 1;
                    if allowed.is_multiple_of(PREFETCHES_PER_TURN) {
                        yield_now().await;
                    }
                }
            }
            yield_now().await;
        }
    }

    /// Asks through the first view that routes the question to the partition's block. False if none
    /// does, or if a refresh is already under way.
    pub(crate) fn start_prefetch(&self, partition: PartitionId, question: Question) -> bool {
        let query = question.to_query();
        for view in self.views().filter(|view| !view.is_retired()) {
            if let Some(route) = view.route(&query)
                && route.block.partition == partition
            {
                let request = Request::new(query, Client::DAEMON, view.clone());
                return route.block.caching.prefetch(&request, question);
            }
        }
        false
    }
}
