//! The periodic work on entries, and when each entry next needs it.
//!
//! A table keeps those times apart from its entries, so a pass over a million of them reads little.

use super::{Entry, EntryMut, Retention, SECOND, Source};

/// How often the kernel's hits are read, which dates them for `prefetch`'s window.
const HIT_SAMPLING_NS: u64 = 16 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    /// Frees an entry that can no longer be served.
    Sweep,
    /// Refreshes a popular entry that is about to expire.
    Prefetch,
}

/// A time rounded down to about a quarter of a second. The default is long past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u32);

impl Tick {
    pub fn of(time_ns: u64) -> Self {
        Self(u32::try_from(time_ns >> 28).unwrap_or(u32::MAX))
    }
}

/// When each [`Chore`] is due for one entry.
pub(super) type DueTimes = [Tick; 2];

impl Chore {
    /// When to visit an entry again, after a visit at `now`.
    pub(super) fn next_due(self, cached: &EntryMut, now: u64) -> Tick {
        Tick::of(match self {
            Self::Sweep => cached.retention.keeps_until(cached.entry),
            Self::Prefetch => next_prefetch_visit(cached.entry, cached.retention, now),
        })
    }
}

fn next_prefetch_visit(entry: &Entry, retention: &Retention, now: u64) -> u64 {
    let Some(prefetch) = retention.prefetch.as_ref().filter(|_| entry.is_fresh(now)) else {
        return u64::MAX;
    };
    let next = if !entry.is_expiring(prefetch, now) {
        entry.expiring_from(prefetch)
    } else if entry.is_popular(prefetch, now) {
        now
    } else {
        // It may yet become popular, and a refresh is in time for as long as it lives.
        now.midpoint(entry.expires_ns)
    };
    next.min(now + HIT_SAMPLING_NS)
}

impl EntryMut<'_> {
    /// Whether it is popular and about to expire.
    pub(crate) fn is_due_for_prefetch(&mut self, now: u64) -> bool {
        let Some(prefetch) = &self.retention.prefetch else {
            return false;
        };
        self.absorb_kernel_hits(now);
        let entry = &self.entry;
        entry.source == Source::Cache
            && entry.may_refresh(now)
            && entry.is_expiring(prefetch, now)
            && entry.is_popular(prefetch, now)
    }
}
