//! The store and the misses in flight, behind one lock.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::flight::Flight;
use crate::cache::{PartitionId, Projection, Question, Store};
use crate::resolve::Invalidator;
use crate::wire::Name;

/// The kernel's cache changes only under this lock, so it never holds what the store has dropped.
pub struct SharedCache(Mutex<State>);

pub(super) struct State {
    pub store: Store,
    /// A miss is stored only if its flight is still here when it ends.
    pub flights: HashMap<(PartitionId, Question), Arc<Flight>>,
    /// Local answers take no time to make, so instead of a flight they check that this did not move.
    pub invalidations: u64,
}

impl SharedCache {
    pub fn new(budget: usize, kernel: Option<Arc<dyn Projection>>) -> Self {
        Self(Mutex::new(State {
            store: Store::new(budget, kernel),
            flights: HashMap::new(),
            invalidations: 0,
        }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// No query is answered while this is held.
    pub fn store(&self) -> MappedMutexGuard<'_, Store> {
        MutexGuard::map(self.lock(), |state| &mut state.store)
    }

    /// Drops the answers for the names that `affected` picks from both tiers, in every block.
    /// Returns how many there were.
    pub fn flush(&self, affected: impl Fn(&Name) -> bool) -> usize {
        self.invalidate(None, &affected)
    }

    pub(in crate::resolve) fn invalidator(self: &Arc<Self>, partition: PartitionId) -> Invalidator {
        let cache = self.clone();
        Invalidator::new(move |affected| {
            cache.invalidate(Some(partition), affected);
        })
    }

    fn invalidate(&self, only: Option<PartitionId>, affected: &dyn Fn(&Name) -> bool) -> usize {
        let depends = |partition, question: &Question, aliases: &[Name]| {
            only.is_none_or(|only| only == partition) && affected(&question.name())
                || aliases.iter().any(affected)
        };
        let state = &mut *self.lock();
        state.invalidations += 1;
        state.flights.retain(|(partition, question), flight| {
            !depends(*partition, question, &flight.trail.dependencies().aliases)
        });
        (state.store)
            .retain(|partition, slot| !depends(partition, slot.question, &slot.entry.aliases))
    }

    /// Lets the misses in flight end without being stored or joined.
    pub(in crate::resolve) fn disown_flights(&self) {
        self.lock().flights.clear();
    }
}
