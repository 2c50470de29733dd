//! The store and the misses in flight, behind one lock.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use super::flight::{Asker, Flight, FlightKey, Flights};
use super::walk::{Purge, Walk};
use crate::cache::{Chore, Outdated, PartitionId, Projection, Question, Rule, Store};
use crate::clock::{Clock, SystemClock};
use crate::resolve::{Request, Response};
use crate::wire::Name;

/// The kernel's cache changes only under this lock, so it never holds what the store has dropped.
pub struct SharedCache {
    state: Mutex<State>,
    clock: Arc<dyn Clock>,
    /// Woken when an upstream replies that another has stood in for.
    pub(crate) upstream_returned: Arc<Notify>,
}

pub(super) struct State {
    pub store: Store,
    flights: Flights,
    /// How many invalidations there have been. A local answer has no flight, so it is stored only
    /// if this count did not change while the answer was made.
    pub invalidations: u64,
}

impl State {
    /// Keeps the misses that are under way from storing what they read before a change.
    fn invalidate_misses(&mut self, names: &AffectedNames<impl Fn(&Name) -> bool>) {
        self.invalidations += 1;
        self.flights.retain(|key, flight| {
            let aliases = &flight.tracker.dependencies().aliases;
            !names.reach(key.partition, &key.question, aliases)
        });
    }
}

struct AffectedNames<F> {
    only: Option<PartitionId>,
    affected: F,
}

impl<F: Fn(&Name) -> bool> AffectedNames<F> {
    fn reach(&self, partition: PartitionId, question: &Question, aliases: &[Name]) -> bool {
        let is_in_reach = self.only.is_none_or(|only| only == partition);
        (is_in_reach && (self.affected)(&question.name())) || aliases.iter().any(&self.affected)
    }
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
        Self {
            state,
            clock,
            upstream_returned: Arc::default(),
        }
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

    /// Frees the entries that can no longer be served.
    pub(crate) async fn sweep(self: &Arc<Self>) {
        let mut walk = Walk::for_chore(self, Chore::Sweep);
        walk.finish(|_, cached, now| cached.is_servable(now)).await;
    }

    /// Outdates every answer that an upstream gave in another's place.
    pub(crate) fn invalidate_stand_ins(self: &Arc<Self>) -> Purge {
        let rule = Rule::new(|_, _, entry| {
            if entry.is_from_stand_in {
                Outdated::Everywhere
            } else {
                Outdated::NOWHERE
            }
        });
        Purge::new(self, rule)
    }

    /// Outdates the answers for the names that `affected` picks, in the partition `only` or else in
    /// all. Answers that went through such a name go too, in every partition.
    pub(crate) fn invalidate(
        self: &Arc<Self>,
        only: Option<PartitionId>,
        affected: impl Fn(&Name) -> bool + Send + Sync + 'static,
    ) -> Purge {
        let names = AffectedNames { only, affected };
        self.lock().invalidate_misses(&names);
        let rule = Rule::new(move |partition, question, entry| {
            if names.reach(partition, question, &entry.aliases) {
                Outdated::Everywhere
            } else {
                Outdated::NOWHERE
            }
        });
        Purge::new(self, rule)
    }

    /// Drops the answers for the names that `affected` picks, in every block and in the kernel.
    /// Returns how many there were. No query is answered meanwhile.
    pub fn flush(&self, affected: impl Fn(&Name) -> bool) -> usize {
        self.invalidate_at_once(None, affected)
    }

    /// For the public calls, whose `affected` may not outlive them. The daemon makes none of these.
    pub(in crate::resolve) fn invalidate_at_once(
        &self,
        only: Option<PartitionId>,
        affected: impl Fn(&Name) -> bool,
    ) -> usize {
        let (names, mut state) = (AffectedNames { only, affected }, self.lock());
        state.invalidate_misses(&names);
        state.store.retain(|partition, cached| {
            !names.reach(partition, cached.question, &cached.entry.aliases)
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

    /// Joins the flight for `key`, or starts it. If that one would only hold the request up, it does
    /// the same with the client's own flight, and failing that leads one that nobody can join.
    pub(super) fn join_flight(self: &Arc<Self>, mut key: FlightKey, request: &Request) -> Role {
        let asker = Asker::of(request);
        let new_flight = |key| Flight::new(key, asker, &request.tracker);
        let mut state = self.lock();
        let flight = loop {
            // A query from before a reload must not lead those that came after it.
            if request.view.is_retired() {
                break new_flight(key);
            }
            match state.flights.entry(key.clone()) {
                Entry::Vacant(vacant) => break vacant.insert(new_flight(key)).clone(),
                Entry::Occupied(listed) if listed.get().is_worth_following(asker) => {
                    return Role::Follower(listed.get().clone());
                }
                Entry::Occupied(_) if key.owner.is_none() => key.owner = Some(asker),
                Entry::Occupied(_) => break new_flight(key),
            }
        };
        let cache = self.clone();
        Role::Leader(Leader { cache, flight })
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
    pub flight: Arc<Flight>,
}

impl Leader {
    pub fn question(&self) -> &Question {
        &self.flight.key.question
    }

    /// Lets no more followers join. False if the flight was invalidated, so that its response must
    /// not be stored.
    pub fn close(&self, state: &mut State) -> bool {
        state.flights.remove(&self.flight)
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
