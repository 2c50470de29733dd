//! Request coalescing: identical misses share one upstream query, which is called a flight.
//!
//! The first miss leads the flight and asks the rest of the chain. Later ones follow it, and wait
//! for its response. A follower that the shared flight holds up goes on to a flight that only its own
//! client's queries share.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use crate::cache::{PartitionId, Question};
use crate::client::{ClientId, Transport};
use crate::resolve::dependencies::DependencyTracker;
use crate::resolve::{Request, Response};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct FlightKey {
    pub partition: PartitionId,
    pub question: Question,
    /// Who alone may join. `None` for the flight that all clients share.
    pub owner: Option<Asker>,
}

/// What, beside the question, decides how a query fares upstream. Each client has its own share of the
/// connections, and an upstream may be mute on one transport only.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Asker {
    client: ClientId,
    over_tcp: bool,
    /// The client follows such a flight as it would another client's, and so not for long.
    is_read_ahead: bool,
}

impl Asker {
    pub fn of(request: &Request) -> Self {
        let client = &request.client;
        Self {
            client: client.id,
            over_tcp: client.transport == Transport::Tcp && client.id != ClientId::Daemon,
            is_read_ahead: request.is_read_ahead(),
        }
    }
}

pub(super) struct Flight {
    pub key: FlightKey,
    pub leader: Asker,
    pub tracker: Arc<DependencyTracker>,
    /// When it started, if no client had asked for it then.
    pub read_ahead_since: Option<Instant>,
    outcome: SetOnce<Option<Response>>,
    was_awaited: AtomicBool,
}

impl Flight {
    /// `parent` is the tracker of the miss that made this look-up, if one did.
    pub fn new(
        key: FlightKey,
        leader: Asker,
        parent: &Option<Arc<DependencyTracker>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            key,
            leader,
            read_ahead_since: leader.is_read_ahead.then(Instant::now),
            tracker: DependencyTracker::new(parent.clone()),
            outcome: SetOnce::new(),
            was_awaited: AtomicBool::new(false),
        })
    }

    /// False if the answer will not be shared, or if a datagram would have to wait for a stream.
    pub fn is_worth_following(&self, asker: Asker) -> bool {
        (asker.over_tcp || !self.leader.over_tcp) && !self.tracker.dependencies().client
    }

    /// Waits for the leader. `None` means that the follower has to ask for itself.
    pub async fn outcome(&self) -> Option<Response> {
        self.was_awaited.store(true, Ordering::Relaxed);
        self.outcome.wait().await.clone()
    }

    pub fn was_awaited(&self) -> bool {
        self.was_awaited.load(Ordering::Relaxed)
    }

    pub fn is_finished(&self) -> bool {
        self.outcome.initialized()
    }

    pub fn finish(&self, outcome: Option<Response>) {
        let _ = self.outcome.set(outcome);
    }
}

/// The flights that can still be joined. A response is stored only if its flight is still here.
#[derive(Default)]
pub(super) struct Flights(HashMap<FlightKey, Arc<Flight>>);

impl Flights {
    pub fn entry(&mut self, key: FlightKey) -> Entry<'_, FlightKey, Arc<Flight>> {
        self.0.entry(key)
    }

    /// False if an invalidation or a reload has already removed the flight.
    pub fn remove(&mut self, flight: &Arc<Flight>) -> bool {
        let listed = self.0.get(&flight.key);
        let is_listed = listed.is_some_and(|listed| Arc::ptr_eq(listed, flight));
        if is_listed {
            self.0.remove(&flight.key);
        }
        is_listed
    }

    pub fn retain(&mut self, keep: impl Fn(&FlightKey, &Flight) -> bool) {
        self.0.retain(|key, flight| keep(key, flight));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
