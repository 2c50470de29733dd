//! Misses, stale answers and prefetches: everything that asks the rest of the chain.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::flight::{Flight, Lead, Role};
use super::shared::State;
use super::{Caching, meter, now_ns};
use crate::cache::{Entry, Kind, Question, SECOND, Verdict, judge};
use crate::config::{self, StaleMode};
use crate::resolve::admission::Weight;
use crate::resolve::trail::Dependencies;
use crate::resolve::{Next, Request, Response};
use crate::wire::{EdnsOptions, ResponseCode};

/// How long a client waits for a fresh answer before it gets the stale one: less than any resolver's timeout.
const STALE_WAIT: Duration = Duration::from_millis(1500);

/// After a failed refresh, a stale answer is given at once for this long (RFC 8767, section 5).
const STALE_RECHECK_NS: u64 = 5 * SECOND;

pub(super) struct Stale {
    pub response: Response,
    pub kind: Kind,
    pub may_refresh: bool,
}

impl Caching {
    pub(super) async fn resolve_miss(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        question: Question,
    ) -> Response {
        if let Some(meter) = meter(request) {
            meter.count_miss();
        }
        let lead = match self.board(request, question) {
            Role::Lead(lead) => Some(lead),
            // In a loop of CNAMEs, the flight is waiting for this very look-up.
            Role::Follow(_) if request.is_nested() => None,
            Role::Follow(flight) => {
                let Some(_permit) = self.gate.admit(request, Weight::Follower) else {
                    return self.gate.refuse(request);
                };
                if let Some(response) = flight.outcome().await {
                    super::CacheMeter::count_coalesced();
                    return response;
                }
                None
            }
        };
        self.fetch(settings, request, next, lead).await
    }

    pub(super) async fn resolve_stale(
        &self,
        settings: &config::Cache,
        request: &Request,
        question: Question,
        stale: Stale,
    ) -> Response {
        let wait = match settings.serve_stale.and_then(|stale| stale.mode) {
            Some(StaleMode::Immediate) => None,
            Some(StaleMode::Verify { wait: Some(wait) }) => Some(wait),
            Some(StaleMode::Verify { wait: None }) | None => Some(STALE_WAIT),
        };
        if stale.may_refresh {
            let (flight, _) = self.refresh(request, question.clone());
            if let Some(wait) = wait
                && let Some(_permit) = self.gate.admit(request, Weight::Follower)
            {
                match tokio::time::timeout(wait, flight.outcome()).await {
                    Ok(Some(response)) if is_definite(&response) => {
                        if let Some(meter) = meter(request) {
                            meter.count_miss();
                        }
                        return response;
                    }
                    Ok(_) => {}
                    Err(_) => _ = self.postpone(&mut self.cache.lock(), &question, now_ns()),
                }
            }
        }
        if let Some(meter) = meter(request) {
            meter.count_stale(stale.kind);
        }
        stale.response
    }

    /// Starts a refresh of a popular entry. False if one is under way.
    pub(in crate::resolve) fn prefetch(&self, request: &Request, question: Question) -> bool {
        let (_, started) = self.refresh(request, question);
        if let Some(meter) = meter(request).filter(|_| started) {
            meter.count_prefetch();
        }
        started
    }

    /// The flight that refreshes an entry in the background, and whether this call started it.
    fn refresh(&self, request: &Request, question: Question) -> (Arc<Flight>, bool) {
        let lead = match self.board(request, question) {
            Role::Follow(flight) => return (flight, false),
            Role::Lead(lead) => lead,
        };
        let (flight, request) = (lead.flight.clone(), request.clone());
        tokio::spawn(async move {
            let block = &request.route()?.block;
            let (caching, next) = (&block.caching, block.behind_cache());
            Some(
                caching
                    .fetch(caching.settings.as_ref()?, &request, next, Some(lead))
                    .await,
            )
        });
        (flight, true)
    }

    /// Asks the rest of the chain. Only the lead of a flight stores what comes back.
    async fn fetch(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        lead: Option<Lead>,
    ) -> Response {
        let trail = lead.as_ref().map(|lead| lead.flight.trail.clone());
        let mut response = next.run(&request.for_miss(trail)).await;
        let verdict = judge(settings, request.query(), &response.answer, unix_time());
        response.answer.map_ttls(|_| verdict.ttl);
        let Some(lead) = lead else {
            return response;
        };

        let mut state = self.cache.lock();
        let is_current = lead.close(&mut state);
        let needs = std::mem::take(&mut *lead.flight.trail.dependencies());
        let is_for_anyone = !needs.client && !response.answer.is_truncated();
        if is_current && is_for_anyone {
            self.learn(
                &mut state,
                request,
                lead.question(),
                &mut response,
                verdict,
                needs,
            );
        }
        drop(state);
        lead.share(is_for_anyone.then_some(&response));
        response
    }

    fn learn(
        &self,
        state: &mut State,
        request: &Request,
        question: &Question,
        response: &mut Response,
        verdict: Verdict,
        needs: Dependencies,
    ) {
        let now = now_ns();
        if !is_definite(response) && self.postpone(state, question, now) {
            return;
        }
        if response.error.is_some() || verdict.lifetime_ns == 0 {
            return state.store.remove(self.partition, question);
        }
        // Hits carry no options, and the miss must be the same.
        response.answer.options = EdnsOptions::default();
        let mut entry = Entry::new(&response.answer, verdict.kind, now, verdict.lifetime_ns);
        entry.keep_ttls = self
            .settings
            .as_ref()
            .is_some_and(|settings| settings.keep_ttl);
        entry.inheritable = needs.remote && needs.aliases.is_empty();
        entry.aliases = needs.aliases.into();
        self.keep(state, request, entry, now);
    }

    /// Notes a failed refresh. True if there is an older answer, which is better than the failure.
    fn postpone(&self, state: &mut State, question: &Question, now: u64) -> bool {
        let slot = state.store.get(self.partition, question, now);
        let Some(slot) = slot.filter(|slot| slot.entry.may_go_stale()) else {
            return false;
        };
        let pause = if slot.entry.is_fresh(now) {
            SECOND / 2
        } else {
            STALE_RECHECK_NS
        };
        slot.entry.postpone_refresh(now + pause);
        true
    }
}

pub(super) fn is_definite(response: &Response) -> bool {
    response.error.is_none()
        && matches!(
            response.answer.rcode,
            ResponseCode::NoError | ResponseCode::NXDomain
        )
}

fn unix_time() -> u32 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs() as u32
}
