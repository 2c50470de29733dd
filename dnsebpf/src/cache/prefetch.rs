//! Which entries are due for a refresh.

use super::{EntryMut, Source};

/// How many passes it takes to read every entry's kernel hits.
const SAMPLING_PASSES: usize = 64;

/// One look at each entry.
pub(crate) struct PrefetchPass {
    /// Counts entries, from a start that differs in each pass.
    pub(super) position: usize,
}

impl PrefetchPass {
    /// Whether the entry is popular and about to expire.
    pub fn is_due(&mut self, cached: &mut EntryMut, now: u64) -> bool {
        let Some(prefetch) = &cached.retention.prefetch else {
            return false;
        };
        let expiring = cached.entry.is_expiring(prefetch, now);
        self.position += 1;
        if expiring || self.position.is_multiple_of(SAMPLING_PASSES) {
            cached.absorb_kernel_hits(now);
        }
        let entry = &cached.entry;
        let refreshable = entry.source == Source::Cache && entry.may_refresh(now);
        expiring && refreshable && entry.is_popular(prefetch, now)
    }
}
