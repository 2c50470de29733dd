//! Misses, stale answers and prefetches: everything that asks the rest of the chain.

use std::future::ready;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::flight::FlightKey;
use super::shared::{Leader, Role, State};
use super::{Caching, meter};
use crate::cache::{Entry, Kind, Question, SECOND, Verdict, judge};
use crate::config::{self, StaleMode};
use crate::resolve::admission::Weight;
use crate::resolve::dependencies::Dependencies;
use crate::resolve::{Next, Request, Response};
use crate::wire::EdnsOptions;

/// How long a client waits for a fresh answer before it gets the stale one. This is shorter than
/// any stub resolver's timeout.
pub(super) const STALE_WAIT: Duration = Duration::from_millis(1500);

/// After a failed refresh, a stale answer is given at once for this long (RFC 8767, section 5), unless
/// the Corefile says how long.
const STALE_RETRY_NS: u64 = 5 * SECOND;
/// After a failed prefetch, the entry is not prefetched again for this long.
const PREFETCH_RETRY_NS: u64 = SECOND / 2;

/// The longest TTL of an answer that an upstream gave in place of one that is down.
const STAND_IN_TTL: u32 = 5;

/// An expired entry that `serve_stale` still allows.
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
        let leader = match self.join_flight(request, question) {
            Role::Leader(leader) => Some(leader),
            // In a loop of CNAMEs, the flight is waiting for this very look-up.
            Role::Follower(_) if request.is_nested() => None,
            Role::Follower(flight) => {
                // Boxed, so that a miss that follows nobody does not pay for it.
                return Box::pin(self.follow(settings, request, next, &flight)).await;
            }
        };
        self.fetch(settings, request, next, leader).await
    }

    pub(super) async fn resolve_stale(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        question: Question,
        stale: Stale,
    ) -> Response {
        if stale.may_refresh {
            // A flight does not share an answer that suits one client only, as under a subnet option.
            let refresh = match self.join_flight(request, question.clone()) {
                Role::Leader(leader) => {
                    let task = fetch_in_background(request, leader);
                    task.map(|ended| ended.ok().flatten()).boxed()
                }
                Role::Follower(flight) if flight.read_ahead_since.is_some() => Box::pin(
                    async move { Some(self.follow(settings, request, next, &flight).await) },
                ),
                // With a recheck time, only the client that starts a refresh waits for it.
                Role::Follower(_) if self.stale.recheck.is_some() => Box::pin(ready(None)),
                Role::Follower(flight) => Box::pin(async move {
                    match flight.outcome().await {
                        None => Some(self.fetch(settings, request, next, None).await),
                        shared => shared,
                    }
                }),
            };
            let held = stale.response.answer.body().len();
            if let Some(wait) = stale_wait(settings)
                && let Some(_permit) = self
                    .admission
                    .admit_holding(request, Weight::Follower, held)
            {
                match tokio::time::timeout(wait, refresh).await {
                    Ok(Some(response))
                        if self.supersedes(&response, stale.kind, request.query()) =>
                    {
                        if let Some(meter) = meter(request) {
                            meter.count_miss();
                        }
                        return response;
                    }
                    Ok(_) => {}
                    Err(_) => {
                        self.postpone_refresh(&mut self.cache.lock(), &question, self.now());
                    }
                }
            }
        }
        if let Some(meter) = meter(request) {
            meter.count_stale(stale.kind);
        }
        // An answer that is built on this one must not be stored as fresh.
        request.mark_client_dependent();
        stale.response
    }

    /// Starts a refresh of a popular entry. False if one is already under way.
    pub(in crate::resolve) fn prefetch(&self, request: &Request, question: Question) -> bool {
        let Role::Leader(leader) = self.join_flight(request, question) else {
            return false;
        };
        fetch_in_background(request, leader);
        if let Some(meter) = meter(request) {
            meter.count_prefetch();
        }
        true
    }

    pub(super) fn join_flight(&self, request: &Request, question: Question) -> Role {
        let key = FlightKey {
            partition: self.partition,
            question,
            owner: None,
        };
        self.cache.join_flight(key, request)
    }

    /// Asks the rest of the chain. Only the leader of a flight stores what comes back.
    pub(super) async fn fetch(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
        leader: Option<Leader>,
    ) -> Response {
        let tracker = leader.as_ref().map(|leader| leader.flight.tracker.clone());
        let mut response = next.run(&request.for_miss(tracker)).await;
        if self.is_denial_in_outage(settings, request, &response).await {
            response = Response {
                plugin: response.plugin,
                ..Response::failure("cluster DNS is down, and the backup upstream denies the name")
            };
        }
        let unix_time = self.cache.clock().unix_time() as u32;
        let mut verdict = judge(settings, request.query(), &response.answer, unix_time);
        if (leader.as_ref()).is_some_and(|leader| leader.flight.tracker.dependencies().stand_in) {
            verdict.ttl = verdict.ttl.min(STAND_IN_TTL);
            verdict.lifetime_ns = verdict.lifetime_ns.min(u64::from(STAND_IN_TTL) * SECOND);
        }
        response.answer.map_ttls(|_| verdict.ttl);
        let Some(leader) = leader else {
            return response;
        };

        let mut state = self.cache.lock();
        let is_current = leader.close(&mut state);
        let dependencies = leader.flight.tracker.take();
        // The client has not had its own try yet.
        let is_failed_read_ahead = request.is_read_ahead() && !response.is_definite();
        let suits_any_client =
            !dependencies.client && !response.answer.is_truncated() && !is_failed_read_ahead;
        if is_current && suits_any_client {
            self.store_response(
                &mut state,
                request,
                leader.question(),
                &mut response,
                verdict,
                dependencies,
            );
        }
        drop(state);
        if suits_any_client {
            leader.share(&response);
        }
        response
    }

    fn store_response(
        &self,
        state: &mut State,
        request: &Request,
        question: &Question,
        response: &mut Response,
        verdict: Verdict,
        dependencies: Dependencies,
    ) {
        let now = self.now();
        // An older answer is better than a failure, so it stays.
        if !response.is_definite() {
            let may_pass = self.may_be_passing_failure(question, response);
            if self.postpone_refresh(state, question, now) || may_pass {
                return;
            }
        }
        // Under `prefer_positive`, records are better than a denial too.
        if !self.supersedes(response, Kind::Success, request.query())
            && (state.store.get(self.partition, question, now))
                .is_some_and(|cached| cached.entry.kind == Kind::Success)
            && self.postpone_refresh(state, question, now)
        {
            return;
        }
        // A prefetch that settles nothing does not cut a whole answer's life short.
        if verdict.kind == Kind::Denial
            && response.answer.conclusion(request.query()).is_none()
            && let Some(cached) = state.store.get(self.partition, question, now)
            && cached.entry.kind == Kind::Success
            && cached.entry.is_fresh(now)
        {
            return cached.entry.postpone_refresh(now + PREFETCH_RETRY_NS);
        }
        if response.error.is_some() || verdict.lifetime_ns == 0 {
            state.store.remove(self.partition, question);
            return;
        }
        // Hits carry no options, so the miss must carry none either.
        response.answer.options = EdnsOptions::default();
        let mut entry = Entry::new(&response.answer, verdict.kind, now, verdict.lifetime_ns);
        entry.keep_ttls = self
            .settings
            .as_ref()
            .is_some_and(|settings| settings.keep_ttl);
        entry.inheritable =
            dependencies.remote && dependencies.aliases.is_empty() && !dependencies.stand_in;
        entry.is_from_stand_in = dependencies.stand_in;
        entry.aliases = dependencies.aliases.into();
        self.store(state, request, question.clone(), entry, now);
    }

    /// Puts off the next refresh of an entry after a failed one. False if there is no such entry.
    fn postpone_refresh(&self, state: &mut State, question: &Question, now: u64) -> bool {
        let cached = state.store.get(self.partition, question, now);
        let Some(cached) = cached.filter(|cached| cached.entry.may_go_stale()) else {
            return false;
        };
        let pause = if cached.entry.is_fresh(now) {
            PREFETCH_RETRY_NS
        } else {
            (self.stale.recheck).map_or(STALE_RETRY_NS, |pause| pause.as_nanos() as u64)
        };
        cached.entry.postpone_refresh(now + pause);
        true
    }
}

/// How long a client waits for a fresh answer, if it does, before it gets the stale one.
pub(super) fn stale_wait(settings: &config::Cache) -> Option<Duration> {
    match settings.serve_stale.and_then(|stale| stale.mode) {
        Some(StaleMode::Immediate) => None,
        Some(StaleMode::Verify { wait: Some(wait) }) => Some(wait),
        Some(StaleMode::Verify { wait: None }) | None => Some(STALE_WAIT),
    }
}

/// Leads a flight from a task of its own, which goes on after the client has its stale answer.
fn fetch_in_background(request: &Request, leader: Leader) -> JoinHandle<Option<Response>> {
    let request = request.clone();
    tokio::spawn(async move {
        let block = &request.route()?.block;
        let (caching, next) = (&block.caching, block.behind_cache());
        let settings = caching.settings.as_ref()?;
        Some(caching.fetch(settings, &request, next, Some(leader)).await)
    })
}
