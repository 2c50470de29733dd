//! Request coalescing: identical misses share one upstream query, which is called a flight.
//!
//! The first miss leads the flight and asks the rest of the chain. Later ones follow it, and wait
//! for its response.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::cache::{PartitionId, Question};
use crate::resolve::Response;
use crate::resolve::dependencies::DependencyTracker;

pub(super) type FlightKey = (PartitionId, Question);

pub(super) struct Flight {
    pub tracker: Arc<DependencyTracker>,
    outcome: SetOnce<Option<Response>>,
}

impl Flight {
    /// Waits for the leader. `None` means that the follower has to ask for itself.
    pub async fn outcome(&self) -> Option<Response> {
        self.outcome.wait().await.clone()
    }

    pub fn is_finished(&self) -> bool {
        self.outcome.initialized()
    }

    pub fn finish(&self, outcome: Option<Response>) {
        let _ = self.outcome.set(outcome);
    }
}

pub(super) enum Joined {
    New(Arc<Flight>),
    Existing(Arc<Flight>),
}

/// The flights that can still be joined. A response is stored only if its flight is still here.
#[derive(Default)]
pub(super) struct Flights(HashMap<FlightKey, Arc<Flight>>);

impl Flights {
    /// `parent` is the tracker of the miss that made this look-up, if one did.
    pub fn join(&mut self, key: FlightKey, parent: &Option<Arc<DependencyTracker>>) -> Joined {
        match self.0.entry(key) {
            Entry::Occupied(listed) => Joined::Existing(listed.get().clone()),
            Entry::Vacant(vacant) => {
                let flight = Arc::new(Flight {
                    tracker: DependencyTracker::new(parent.clone()),
                    outcome: SetOnce::new(),
                });
                Joined::New(vacant.insert(flight).clone())
            }
        }
    }

    /// False if an invalidation or a reload has already removed the flight.
    pub fn remove(&mut self, key: &FlightKey, flight: &Arc<Flight>) -> bool {
        let listed = self.0.get(key);
        let is_listed = listed.is_some_and(|listed| Arc::ptr_eq(listed, flight));
        if is_listed {
            self.0.remove(key);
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
