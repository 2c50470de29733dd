//! Starts the refreshes of popular entries that are about to expire.

use super::{Request, Routing, SharedCache};
use crate::cache::{PartitionId, Question};
use crate::client::Client;

/// Bounds the work of one pass. What is left over is still due at the next.
const MAX_PREFETCHES_PER_PASS: usize = 512;

impl Routing {
    /// Whether any block has `prefetch`.
    pub(crate) fn prefetches(&self) -> bool {
        let blocks = self.blocks.iter();
        let mut caches = blocks.filter_map(|block| block.config.cache.as_ref());
        caches.any(|cache| cache.prefetch.is_some())
    }

    /// Starts the prefetches that are due. Call it a few times a second.
    pub(crate) fn prefetch(&self, cache: &SharedCache) {
        let due = cache.store().due_for_prefetch(cache.clock().now_ns());
        let mut started = 0;
        for (partition, question) in due {
            if self.start_prefetch(partition, question) {
                started += 1;
            }
            if started == MAX_PREFETCHES_PER_PASS {
                break;
            }
        }
    }

    /// Asks through the first view that routes the question to the partition's block. False if none
    /// does, or if a refresh is already under way.
    fn start_prefetch(&self, partition: PartitionId, question: Question) -> bool {
        let query = question.to_query();
        for view in self.views() {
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
