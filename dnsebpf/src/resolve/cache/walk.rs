//! Walks of the whole cache, in turns so short that no query notices them.
//!
//! A [`Walk`] visits the entries. A [`Purge`] is a walk that removes outdated ones, with a rule that
//! hides them from queries until it gets there.

use std::sync::Arc;

use tokio::task::yield_now;

use super::SharedCache;
use crate::cache::{Chore, Cursor, EntryMut, PartitionId, Rule};

/// A turn ends after this many entries, or once it has taken this long.
const ENTRIES_PER_TURN: usize = 256;
const TURN_NS: u64 = 250_000;
/// Chores come several times a second and are in no hurry, and a miss waits for a few turns.
const CHORE_TURN_NS: u64 = 20_000;
const ENTRIES_PER_CLOCK_READING: usize = 8;

/// Visits each entry that is in the cache throughout. One that is stored meanwhile may be missed,
/// and a removal can make it visit another entry twice.
pub(crate) struct Walk {
    cache: Arc<SharedCache>,
    cursor: Cursor,
    turn_ns: u64,
}

impl Walk {
    pub fn new(cache: &Arc<SharedCache>) -> Self {
        Self {
            cache: cache.clone(),
            cursor: Cursor::default(),
            turn_ns: TURN_NS,
        }
    }

    /// Visits only the entries for which `chore` is due.
    pub fn for_chore(cache: &Arc<SharedCache>, chore: Chore) -> Self {
        Self {
            cache: cache.clone(),
            cursor: Cursor::for_chore(chore, cache.clock().now_ns()),
            turn_ns: CHORE_TURN_NS,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.cursor.is_finished()
    }

    /// Visits the next few entries under one hold of the lock, and removes those that `keep` refuses.
    /// `keep` is also given the time. Let queries run before the next turn.
    pub fn turn(&mut self, mut keep: impl FnMut(PartitionId, &mut EntryMut, u64) -> bool) {
        let (clock, mut store) = (self.cache.clock(), self.cache.store());
        let now = clock.now_ns();
        for _ in 0..ENTRIES_PER_TURN / ENTRIES_PER_CLOCK_READING {
            store.advance(&mut self.cursor, ENTRIES_PER_CLOCK_READING, |id, cached| {
                keep(id, cached, now)
            });
            if self.cursor.is_finished() || clock.now_ns() - now >= self.turn_ns {
                return;
            }
        }
    }

    /// Takes the remaining turns, and lets queries run between them.
    pub async fn finish(&mut self, mut keep: impl FnMut(PartitionId, &mut EntryMut, u64) -> bool) {
        loop {
            self.turn(&mut keep);
            if self.is_finished() {
                return;
            }
            yield_now().await;
        }
    }
}

/// Keeps a rule in force for as long as it lives. The kernel knows no rules: its copy of an outdated
/// entry goes when the walk, or a query in userspace, meets that entry.
#[must_use]
pub(crate) struct Purge {
    rule: Arc<Rule>,
    walk: Walk,
}

impl Purge {
    pub fn new(cache: &Arc<SharedCache>, rule: Arc<Rule>) -> Self {
        cache.store().add_rule(rule.clone());
        let walk = Walk::new(cache);
        Self { rule, walk }
    }

    /// Returns how many entries the rule has removed.
    pub async fn finish(&mut self) -> usize {
        let Self { rule, walk } = self;
        walk.finish(|id, cached, _| rule.apply(id, cached)).await;
        rule.removed()
    }

    /// Takes one turn now, which is all that a small cache needs. A task takes any others.
    pub fn finish_in_background(mut self) {
        let has_runtime = tokio::runtime::Handle::try_current().is_ok();
        while !self.walk.is_finished() {
            let Self { rule, walk } = &mut self;
            walk.turn(|id, cached, _| rule.apply(id, cached));
            if has_runtime && !walk.is_finished() {
                tokio::spawn(async move { self.finish().await });
                return;
            }
        }
    }
}

impl Drop for Purge {
    fn drop(&mut self) {
        self.walk.cache.store().remove_rule(&self.rule);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::cache::{Entry, Kind, Question, Retention, SECOND};
    use crate::clock::Clock;
    use crate::config;
    use crate::wire::{Answer, Query, RecordType};

    impl Clock for AtomicU64 {
        fn now_ns(&self) -> u64 {
            self.load(Relaxed)
        }

        fn unix_time(&self) -> u64 {
            0
        }
    }

    #[test]
    fn a_turn_ends_early_when_its_entries_are_costly() {
        let clock = Arc::new(AtomicU64::new(0));
        let cache = Arc::new(SharedCache::with_clock(usize::MAX, None, clock.clone()));
        let (id, retention) = (PartitionId(0), Retention::from(&config::Cache::default()));
        cache
            .store()
            .set_partitions(&BTreeMap::from([(id, retention)]));
        for name in 0..1000 {
            let query = Query::new(format!("n{name}").parse().unwrap(), RecordType::A);
            let entry = Entry::new(&Answer::default(), Kind::Success, 0, SECOND);
            cache.store().put(id, Question::of(&query), entry, None, 0);
        }
        for (cost_ns, expected) in [(0, ENTRIES_PER_TURN), (TURN_NS, ENTRIES_PER_CLOCK_READING)] {
            let mut visits = 0;
            Walk::new(&cache).turn(|_, _, _| {
                clock.fetch_add(cost_ns, Relaxed);
                visits += 1;
                true
            });
            assert_eq!(visits, expected);
        }
    }
}
