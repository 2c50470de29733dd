//! Fetches the names that a client's search will reach next, so that they are hits by then.
//!
//! It changes no answer: each name is resolved and cached as the client's own query for it would be.
//! `searches` predicts the names. This file decides which of them may be fetched, and when.

mod clients;
mod meter;
mod search_list;
mod searches;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::clients::Clients;
use self::meter::Meter;
use self::searches::Prediction;
use super::cache::{Fetched, Readiness, is_shareable};
use super::request::Purpose;
use super::{Plugin, Request, Response, SharedCache};
use crate::cache::Question;
use crate::config::Zone;

pub(crate) use meter::Counts;
pub(super) use searches::Finding;

/// Bounds what one query can cause.
const MAX_FETCHES_PER_QUERY: usize = 8;
/// How long nothing is read ahead after queries were seen to queue. A lasting backlog renews it, and
/// one pod's bursts cost the others little.
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct ReadAhead {
    cluster_domain: Zone,
    clients: Mutex<Clients>,
    paused_until: Mutex<Instant>,
    meter: Arc<Meter>,
}

/// What is known of the client that has sent a query.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientState {
    Unknown,
    Known,
    /// The query may be a step of a search.
    Searching,
}

impl ReadAhead {
    pub fn new(cluster_domain: Zone, cache: Arc<SharedCache>, counts: Counts) -> Arc<Self> {
        Arc::new(Self {
            cluster_domain,
            clients: Mutex::default(),
            paused_until: Mutex::new(Instant::now()),
            meter: Meter::new(counts, cache),
        })
    }

    /// Call it when clients' own queries are queuing up.
    pub fn pause(&self) {
        *self.paused_until.lock() = Instant::now() + BACKLOG_PAUSE;
    }

    /// Resolves a client's query, and reads ahead if it is a step of a search.
    pub async fn resolve(self: &Arc<Self>, request: &Request) -> Response {
        let is_shareable = is_shareable(request.query());
        let state = match is_shareable {
            true => self.note_query(request),
            false => ClientState::Unknown,
        };
        let mut has_next_names = state == ClientState::Searching;
        let mut resolving = pin!(request.resolve());
        // The client's own query goes first, and has first call on every limit.
        poll_fn(|context| {
            let progress = resolving.poll_unpin(context);
            if is_shareable && let Poll::Ready(response) = &progress {
                self.note_reply(request, response, state != ClientState::Unknown);
            }
            if std::mem::take(&mut has_next_names) {
                self.fetch_next_names(request);
            }
            progress
        })
        .await
    }

    /// Learns from a query that the cache has answered, and reads ahead as `resolve` does.
    pub fn follow_hit(self: &Arc<Self>, request: &Request, response: &Response) {
        let state = self.note_query(request);
        self.note_reply(request, response, state != ClientState::Unknown);
        if state == ClientState::Searching {
            self.fetch_next_names(request);
        }
    }

    fn note_query(&self, request: &Request) -> ClientState {
        let mut clients = self.clients.lock();
        let Some(searches) = clients.get(request.client.id) else {
            return ClientState::Unknown;
        };
        match searches.note_query(request.query().name(), &self.cluster_domain, Instant::now()) {
            true => ClientState::Searching,
            false => ClientState::Known,
        }
    }

    fn note_reply(&self, request: &Request, response: &Response, is_known_client: bool) {
        if let Some(finding) = finding_of(response)
            && (is_known_client || finding == Finding::NoName)
            && let Some(searches) = self.clients.lock().get_or_add(request.client.id)
        {
            searches.note_reply(request.query().name(), finding, Instant::now());
        }
    }

    fn note_finding(&self, request: &Request, finding: Finding) {
        if let Some(searches) = self.clients.lock().get(request.client.id) {
            searches.note_finding(request.query().name(), finding);
        }
    }

    fn fetch_next_names(self: &Arc<Self>, asked: &Request) {
        let now = Instant::now();
        let (predictions, is_paused) = match self.clients.lock().get(asked.client.id) {
            Some(searches) => (
                searches.predict(asked.query().name()),
                searches.has_lately_failed(now) || now < *self.paused_until.lock(),
            ),
            None => return,
        };
        let allowed = (predictions.into_iter()).filter_map(|next| self.request_for(next, asked));
        for request in allowed.take(MAX_FETCHES_PER_QUERY) {
            let Some(route) = request.route() else {
                continue;
            };
            match route.block.caching.readiness(&request) {
                Readiness::Needless(None) => {}
                Readiness::Needless(Some(finding)) => {
                    self.note_finding(&request, finding);
                    if finding == Finding::Records {
                        return;
                    }
                }
                Readiness::Ready if !is_paused => self.start_fetch(request),
                Readiness::Ready | Readiness::Busy => {
                    self.meter.counts.skipped.inc();
                }
            }
        }
    }

    /// `None` if the name could leave the cluster without the client having sent it before.
    fn request_for(&self, next: Prediction, asked: &Request) -> Option<Request> {
        let names = [&next.name, asked.query().name()];
        let is_in_cluster = names.map(|name| self.cluster_domain.contains(name.as_wire()));
        if next.is_repeat {
            return Some(asked.for_read_ahead(next.name, Purpose::Repeat));
        }
        let guess = asked.for_read_ahead(next.name, Purpose::Guess);
        (is_in_cluster == [true; 2] && have_one_upstream(&guess, asked)).then_some(guess)
    }

    fn start_fetch(self: &Arc<Self>, request: Request) {
        let this = self.clone();
        let fetch = AssertUnwindSafe(async move { this.fetch(&request).await });
        let mut fetch = Box::pin(fetch.catch_unwind());
        // Polling it now takes its room, which the next name's check must see.
        if (&mut fetch).now_or_never().is_none() {
            tokio::spawn(fetch);
        }
    }

    async fn fetch(&self, request: &Request) -> Option<()> {
        let block = &request.route()?.block;
        let fetching = block.caching.read_ahead(request, block.behind_cache())?;
        self.meter.counts.fetched.inc();
        let Fetched {
            response,
            was_awaited,
        } = fetching.await;
        if was_awaited {
            self.meter.counts.used.inc();
        } else {
            (self.meter).watch(block.partition, Question::of(request.query()));
        }
        match finding_of(&response) {
            Some(finding) => self.note_finding(request, finding),
            None if !may_be_upstreams_fault(request, &response) => {}
            None => (self.clients.lock().get(request.client.id)?).note_failure(Instant::now()),
        }
        Some(())
    }
}

fn may_be_upstreams_fault(request: &Request, failure: &Response) -> bool {
    match failure.made_by() {
        Some(Plugin::Forward) => true,
        Some(Plugin::Admission) => false,
        // A directive that follows a CNAME puts its own label on the failure. A guess is declined there.
        _ => request.purpose != Purpose::Guess,
    }
}

fn finding_of(response: &Response) -> Option<Finding> {
    let answer = &response.answer;
    Finding::of(answer.rcode, answer.counts()[0]).filter(|_| response.error.is_none())
}

/// Whether the same block takes both, and the same `forward` line if any does. A Corefile can send a
/// part of the cluster's zone elsewhere.
fn have_one_upstream(one: &Request, other: &Request) -> bool {
    let destination = |request: &Request| {
        let block = &request.route()?.block;
        let forwarder = block.forwarder_for(request.query().name());
        Some((Arc::as_ptr(block), forwarder.map(std::ptr::from_ref)))
    };
    destination(one) == destination(other)
}
