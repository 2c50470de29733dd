//! The store and the misses in flight, behind one lock.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::flight::{Flight, FlightKey, Flights, Joined};
use crate::cache::{PartitionId, Projection, Question, Store};
use crate::clock::{Clock, SystemClock};
use crate::resolve::{Invalidator, Request, Response};
use crate::wire::Name;

/// The kernel's cache changes only under this lock, so it never holds what the store has dropped.
pub struct SharedCache {
    state: Mutex<State>,
    clock: Arc<dyn Clock>,
}

pub(super) struct State {
    pub store: Store,
    flights: Flights,
    /// How many invalidations there have been. A local answer has no flight, so it is stored only
    /// if this count did not change while the answer was made.
    pub invalidations: u64,
}

impl SharedCache {
    pub fn new(budget: usize, kernel: Option<Arc<dyn Projection>>) -> Self {
        Self::with_clock(budget, kernel, Arc::new(SystemClock))
    }

    pub(crate) fn with_clock(
        budget: usize,
        kernel: Option<Arc<dyn Projection>>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let state = Mutex::new(State {
            store: Store::new(budget, kernel),
            flights: Flights::default(),
            invalidations: 0,
        });
        Self { state, clock }
    }

    pub(crate) fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// No query is answered while this is held.
    pub fn store(&self) -> MappedMutexGuard<'_, Store> {
        MutexGuard::map(self.lock(), |state| &mut state.store)
    }

    /// Drops the answers for the names that `affected` picks, in every block and in the kernel.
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
        let is_invalid = |partition, question: &Question, aliases: &[Name]| {
            let is_in_reach = only.is_none_or(|only| only == partition);
            (is_in_reach && affected(&question.name())) || aliases.iter().any(affected)
        };
        let State {
            store,
            flights,
            invalidations,
        } = &mut *self.lock();
        *invalidations += 1;
        flights.retain(|(partition, question), flight| {
            !is_invalid(*partition, question, &flight.tracker.dependencies().aliases)
        });
        store.retain(|partition, cached| {
            !is_invalid(partition, cached.question, &cached.entry.aliases)
        })
    }

    /// The misses in flight still get their responses, but those are not stored, and no further
    /// miss joins them.
    pub(in crate::resolve) fn forget_flights(&self) {
        self.lock().flights.clear();
    }

    #[cfg(test)]
    pub(crate) fn flights(&self) -> usize {
        self.lock().flights.len()
    }

    /// Joins the flight for `key`, or starts it.
    pub(super) fn join_flight(self: &Arc<Self>, key: FlightKey, request: &Request) -> Role {
        match self.lock().flights.join(key.clone(), &request.tracker) {
            Joined::Existing(flight) => Role::Follower(flight),
            Joined::New(flight) => Role::Leader(Leader {
                cache: self.clone(),
                key,
                flight,
            }),
        }
    }
}

pub(super) enum Role {
    Leader(Leader),
    Follower(Arc<Flight>),
}

/// Held by the miss that leads a flight. If that miss is cancelled, dropping this wakes the
/// followers, and each then asks for itself.
pub(super) struct Leader {
    cache: Arc<SharedCache>,
    key: FlightKey,
    pub flight: Arc<Flight>,
}

impl Leader {
    pub fn question(&self) -> &Question {
        &self.key.1
    }

    /// Lets no more followers join. False if the flight was invalidated, so that its response must
    /// not be stored.
    pub fn close(&self, state: &mut State) -> bool {
        state.flights.remove(&self.key, &self.flight)
    }

    /// Gives the followers the response. Call it after [`Self::close`], with the lock released.
    pub fn share(self, response: &Response) {
        let has_followers = Arc::strong_count(&self.flight) > 1;
        self.flight.finish(has_followers.then(|| response.clone()));
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if !self.flight.is_finished() {
            self.close(&mut self.cache.lock());
            self.flight.finish(None);
        }
    }
}
