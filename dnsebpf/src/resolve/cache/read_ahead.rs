//! Fetching a name that no client has asked for yet.

use super::Caching;
use super::shared::Role;
use crate::cache::Question;
use crate::resolve::read_ahead::Finding;
use crate::resolve::{Next, Request, Response};

pub(in crate::resolve) enum Readiness {
    /// The answer is cached, with this finding, or it would not be.
    Needless(Option<Finding>),
    /// Clients' own queries may need the room.
    Busy,
    Ready,
}

pub(in crate::resolve) struct Fetched {
    pub response: Response,
    /// Whether a client's query was waiting for it.
    pub was_awaited: bool,
}

impl Caching {
    pub(in crate::resolve) fn readiness(&self, request: &Request) -> Readiness {
        let (query, now) = (request.query(), self.now());
        let name = query.name();
        let is_kept = self.settings_for(query).is_some_and(|settings| {
            let mut kinds = [&settings.success, &settings.denial].into_iter();
            kinds.all(|limits| limits.max_ttl > 0 && !limits.disabled.contains(name.as_wire()))
        });
        if !is_kept || request.view.is_retired() {
            return Readiness::Needless(None);
        }
        let mut state = self.cache.lock();
        if let Some(cached) = state.store.get(self.partition, &Question::of(query), now) {
            if cached.entry.is_fresh(now) {
                let (rcode, records) = (cached.entry.rcode(), cached.entry.answer_records());
                return Readiness::Needless(Finding::of(rcode, records));
            }
            if !cached.entry.may_refresh(now) {
                return Readiness::Busy;
            }
        }
        drop(state);
        let forwarder = (request.route()).and_then(|route| route.block.forwarder_for(name));
        if self.admission.has_room_to_spare(request)
            && forwarder.is_none_or(|forwarder| forwarder.has_room_to_spare())
        {
            Readiness::Ready
        } else {
            Readiness::Busy
        }
    }

    /// `None` if the name is being fetched already.
    pub(in crate::resolve) fn read_ahead(
        &self,
        request: &Request,
        next: Next<'_>,
    ) -> Option<impl Future<Output = Fetched>> {
        let settings = self.settings.as_ref()?;
        let Role::Leader(leader) = self.join_flight(request, Question::of(request.query())) else {
            return None;
        };
        let flight = leader.flight.clone();
        Some(async move {
            Fetched {
                response: self.fetch(settings, request, next, Some(leader)).await,
                was_awaited: flight.was_awaited(),
            }
        })
    }
}
