//! A miss that waits for an identical one, and must fare no worse than it would have alone.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Caching;
use super::flight::{Asker, Flight, FlightKey};
use super::shared::Role;
use crate::cache::Question;
use crate::config;
use crate::observe::CacheMeter;
use crate::resolve::admission::Weight;
use crate::resolve::{Next, Request, Response};

/// How long a miss relies on another client's flight alone. `forward` gives an upstream as long.
const PATIENCE: Duration = Duration::from_millis(400);

impl Caching {
    /// Takes an answer from another client's flight, but never a failure of ours: that may lie with
    /// the other client's connections or options, or with having started earlier.
    pub(super) async fn follow(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        flight: &Flight,
    ) -> Response {
        let Some(_permit) = self.admission.admit(request, Weight::Follower) else {
            return self.admission.refuse(request);
        };
        if flight.leader == Asker::of(request) {
            return self.follow_own(settings, request, next, flight).await;
        }
        let mut shared = pin!(async {
            let response = flight.outcome().await;
            let answer = response.filter(|response| response.error.is_none());
            answer.inspect(|_| CacheMeter::count_coalesced())
        });
        let ask_alone = || Box::pin(self.ask_alone(settings, request, next));
        // A search's later names were all fetched at once, so their waits must not add up.
        let since = flight.read_ahead_since.unwrap_or_else(Instant::now);
        match timeout_at(since + PATIENCE, &mut shared).await {
            Ok(Some(response)) => return response,
            Ok(None) => return ask_alone().await,
            Err(_) => {}
        }
        let mut alone = ask_alone();
        tokio::select! {
            biased;
            shared = &mut shared => match shared {
                Some(response) => response,
                None => alone.await,
            },
            response = &mut alone => if response.is_definite() {
                response
            } else {
                shared.await.unwrap_or(response)
            },
        }
    }

    /// Joins or leads the flight that only this client's queries share.
    async fn ask_alone(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
    ) -> Response {
        let key = FlightKey {
            partition: self.partition,
            question: Question::of(request.query()),
            owner: Some(Asker::of(request)),
        };
        match self.cache.join_flight(key, request) {
            Role::Leader(leader) => self.fetch(settings, request, next, Some(leader)).await,
            Role::Follower(flight) => self.follow_own(settings, request, next, &flight).await,
        }
    }

    /// A client's own queries share a failure too.
    async fn follow_own(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        flight: &Flight,
    ) -> Response {
        let Some(response) = flight.outcome().await else {
            return Box::pin(self.fetch(settings, request, next, None)).await;
        };
        CacheMeter::count_coalesced();
        response
    }
}
