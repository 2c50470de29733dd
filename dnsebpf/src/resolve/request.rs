//! A query on its way down the chain.

use std::sync::Arc;

use tokio::time::Instant;

use super::dependencies::{Dependencies, DependencyTracker};
use super::probe::Probe;
use super::tracer::{Action, Tracer};
use super::{BoxFuture, Response, Route, View};
use crate::client::Client;
use crate::observe::Transaction;
use crate::observe::dnstap::Taps;
use crate::wire::{Answer, Flags, Name, Query, RecordType, ResponseCode};

/// How many look-ups may nest, which ends a CNAME loop.
const MAX_DEPTH: u8 = 8;

/// Why a question is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The client has asked it.
    Asked,
    /// It is read ahead, and the client has sent it before.
    Repeat,
    /// It is read ahead, and must not leave the cluster.
    Guess,
}

#[derive(Clone)]
pub struct Request {
    pub client: Client,
    query: Query,
    pub(crate) view: Arc<View>,
    pub(super) tracker: Option<Arc<DependencyTracker>>,
    pub(super) probe: Option<Arc<Probe>>,
    pub(super) tracer: Option<Arc<Tracer>>,
    pub(super) skips_cache: bool,
    pub(super) purpose: Purpose,
    route: Option<usize>,
    depth: u8,
}

impl Request {
    pub fn new(query: Query, client: Client, view: Arc<View>) -> Self {
        Self {
            client,
            route: view.route_index(&query),
            query,
            view,
            tracker: None,
            probe: None,
            tracer: None,
            skips_cache: false,
            purpose: Purpose::Asked,
            depth: 0,
        }
    }

    pub(super) fn for_probe(query: Query, view: Arc<View>, probe: Arc<Probe>) -> Self {
        Self {
            probe: Some(probe),
            ..Self::new(query, Client::DAEMON, view)
        }
    }

    /// The same request, which neither reads nor fills the cache. Nor do the look-ups that it causes.
    pub(crate) fn without_cache(self) -> Self {
        Self {
            skips_cache: true,
            ..self
        }
    }

    /// The request that the same client would make for `name`.
    pub(super) fn for_read_ahead(&self, name: Name, purpose: Purpose) -> Self {
        let mut query = self.query.clone();
        query.set_name(name);
        Self {
            purpose,
            ..Self::new(query, self.client, self.view.clone())
        }
    }

    pub(super) fn is_read_ahead(&self) -> bool {
        self.purpose != Purpose::Asked
    }

    /// Whether a rewrite or a CNAME has led to this name from another.
    pub(super) fn is_redirected(&self) -> bool {
        let has_aliases =
            |tracker: &Arc<DependencyTracker>| !tracker.dependencies().aliases.is_empty();
        self.is_nested() || self.tracker.as_ref().is_some_and(has_aliases)
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The zone and block that the query was sent to, if any takes it.
    pub fn route(&self) -> Option<&Route> {
        self.view.routes().get(self.route?)
    }

    /// The `dnstap` lines of its block. A query that is only being explained reaches none.
    pub(crate) fn taps(&self) -> Option<&Arc<Taps>> {
        let taps = self.route()?.block.taps.as_ref();
        taps.filter(|_| self.tracer.is_none())
    }

    pub(super) fn is_nested(&self) -> bool {
        self.depth > 0
    }

    pub(super) fn depth(&self) -> u8 {
        self.depth
    }

    /// Records what a directive does, if the query is being explained.
    #[inline]
    pub(super) fn trace(&self, action: impl FnOnce() -> Action) {
        if let Some(tracer) = &self.tracer {
            tracer.record(self, action());
        }
    }

    /// Runs the chain of the query's block.
    pub async fn resolve(&self) -> Response {
        self.trace(|| Action::Routed);
        match self.route() {
            Some(route) => {
                let chain = match self.probe {
                    Some(_) => route.block.probe_chain(),
                    None => route.block.chain(),
                };
                chain.run_catching_panics(self).await
            }
            None => Answer::empty(ResponseCode::Refused).into(),
        }
    }

    /// The request as the cache sends it on after a miss, with `tracker` if one is given.
    ///
    /// It asks for recursion and AD whatever the client did, so that the answer suits every client.
    pub(super) fn for_miss(&self, tracker: Option<Arc<DependencyTracker>>) -> Self {
        let mut request = self.clone();
        request.query.flags = request.query.flags | Flags::RD | Flags::AD;
        request.tracker = tracker.or(request.tracker);
        request
    }

    pub(super) fn note(&self, change: impl Fn(&mut Dependencies)) {
        if let Some(tracker) = &self.tracker {
            tracker.note(change);
        }
    }

    /// Counts and logs the reply to this request.
    pub(crate) fn record(&self, transaction: &Transaction, response: &Response, now: Instant) {
        self.view.record(self.route(), transaction, response, now);
    }

    pub(crate) fn record_handed_back(&self, transaction: &Transaction, response: &Response) {
        (self.view).record_handed_back(self.route(), transaction, response);
    }

    /// The `server` label of metrics, such as `dns://169.254.20.10:53`.
    pub fn server(&self) -> &str {
        self.view.server()
    }

    /// The same client's request for an edited query, to pass on to the next directive.
    ///
    /// The cache learns that the answer depends on the new name.
    pub fn with_query(&self, query: Query) -> Self {
        if query.name() != self.query.name() {
            self.note(|dependencies| dependencies.aliases.push(query.name().clone()));
        }
        Self {
            client: self.client,
            query,
            view: self.view.clone(),
            tracker: self.tracker.clone(),
            probe: self.probe.clone(),
            tracer: self.tracer.clone(),
            skips_cache: self.skips_cache,
            purpose: self.purpose,
            route: self.route,
            depth: self.depth,
        }
    }

    /// Says that the answer depends on more than the name, type, DO and CD: on the client's address,
    /// say. It is then never cached, shared with a waiting query, or given to the kernel.
    pub fn mark_client_dependent(&self) {
        self.note(|dependencies| dependencies.client = true);
    }

    /// Asks the whole server another question, as when following a CNAME.
    ///
    /// Returns that question too, which is needed to read the answer's records.
    pub fn lookup(&self, name: Name, qtype: RecordType) -> BoxFuture<'_, (Query, Response)> {
        let mut query = self.query.clone();
        query.set_name(name);
        query.qtype = qtype;
        let mut request = self.with_query(query);
        request.depth += 1;
        request.route = request.view.route_index(&request.query);
        Box::pin(async move {
            let response = if request.depth <= MAX_DEPTH {
                request.resolve().await
            } else {
                Response::failure("too many nested look-ups")
            };
            (request.query, response)
        })
    }
}
