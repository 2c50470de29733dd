//! One miss on its way upstream, which identical misses wait for.

use std::collections::hash_map;
use std::sync::Arc;

use tokio::sync::SetOnce;

use super::shared::State;
use super::{Caching, SharedCache};
use crate::cache::{PartitionId, Question};
use crate::resolve::trail::Trail;
use crate::resolve::{Request, Response};

pub(super) struct Flight {
    pub trail: Arc<Trail>,
    /// `None` if there is nothing that another client could use.
    outcome: SetOnce<Option<Response>>,
}

impl Flight {
    pub async fn outcome(&self) -> Option<Response> {
        self.outcome.wait().await.clone()
    }
}

pub(super) enum Role {
    Lead(Lead),
    Follow(Arc<Flight>),
}

impl Caching {
    pub(super) fn board(&self, request: &Request, question: Question) -> Role {
        let key = (self.partition, question);
        match self.cache.lock().flights.entry(key.clone()) {
            hash_map::Entry::Occupied(flight) => Role::Follow(flight.get().clone()),
            hash_map::Entry::Vacant(place) => {
                let flight = Arc::new(Flight {
                    trail: Trail::within(request.trail.clone()),
                    outcome: SetOnce::new(),
                });
                Role::Lead(Lead {
                    cache: self.cache.clone(),
                    key,
                    flight: place.insert(flight).clone(),
                })
            }
        }
    }
}

/// The duty to end a flight. If it is dropped, the followers are left to ask for themselves.
pub(super) struct Lead {
    cache: Arc<SharedCache>,
    key: (PartitionId, Question),
    pub flight: Arc<Flight>,
}

impl Lead {
    pub fn question(&self) -> &Question {
        &self.key.1
    }

    /// Lets no more followers join. False if an invalidation got there first.
    pub fn close(&self, state: &mut State) -> bool {
        let listed = state.flights.get(&self.key);
        let is_ours = listed.is_some_and(|flight| Arc::ptr_eq(flight, &self.flight));
        is_ours && state.flights.remove(&self.key).is_some()
    }

    /// Call it after [`Self::close`], with the lock released.
    pub fn share(self, response: Option<&Response>) {
        let has_followers = Arc::strong_count(&self.flight) > 1;
        let _ = (self.flight.outcome).set(response.filter(|_| has_followers).cloned());
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.close(&mut self.cache.lock());
            let _ = self.flight.outcome.set(None);
        }
    }
}
