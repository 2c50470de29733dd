//! The `cache` directive, and the keeping of local answers in blocks without it.
//!
//! [`Caching`] is one block's handler. It answers hits itself, and sends each miss on as a flight
//! that identical misses wait for. All blocks share one [`SharedCache`].
//!
//! An answer reaches the kernel in one direction: [`Caching::store`] asks the route for a
//! `Presentation` and calls `Store::put`, which writes the entry to the dataplane's `KernelCache`.

mod flight;
mod follow;
mod inherit;
mod local;
mod miss;
mod outage;
mod read_ahead;
mod shared;
mod tailored;
mod traced;
mod walk;

use std::future::ready;
use std::sync::Arc;

use self::shared::State;
use super::admission::BlockAdmission;
use super::{BoxFuture, Handler, Next, Plugin, Request, Response, pin_in_place};
use crate::cache::{Entry, EntryMut, Kind, Owner, PartitionId, Publication, Question, Source};
use crate::client::Transport;
use crate::config::{self, StaleOptions};
use crate::observe::CacheMeter;
use crate::wire::{DNSClass, Query, RecordType};

pub(super) use outage::OutageDetector;
pub(super) use read_ahead::{Fetched, Readiness};
pub use shared::SharedCache;
pub(crate) use walk::{Purge, Walk};

pub(super) struct Caching {
    pub cache: Arc<SharedCache>,
    pub partition: PartitionId,
    /// `None` in a block without `cache`.
    pub settings: Option<config::Cache>,
    pub stale: StaleOptions,
    pub has_local_data: bool,
    pub admission: BlockAdmission,
    pub outage: OutageDetector,
}

impl Handler for Caching {
    fn name(&self) -> &'static str {
        Plugin::Cache.name()
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        let query = request.query();
        let settings = self.settings_for(query);
        let keeps_answers = settings.is_some() || self.has_local_data;
        if !keeps_answers || !is_cacheable(query) || request.skips_cache {
            return Box::pin(next.run(request));
        }
        if request.tracer.is_some() {
            return Box::pin(self.resolve_traced(settings, request, next));
        }
        if let Some(settings) = settings.filter(|_| query.has_end_to_end_option()) {
            return Box::pin(self.resolve_tailored(settings, request, next));
        }
        let (question, now) = (Question::of(query), self.now());
        let mut state = self.cache.lock();
        let mut stale = None;
        if let Some(mut cached) = state.store.get(self.partition, &question, now) {
            if cached.entry.is_fresh(now) {
                return Box::pin(ready(self.respond_fresh(&mut cached, request, now)));
            }
            if let Some(settings) = settings.filter(|it| it.is_stale_only_in_outage()) {
                return Box::pin(self.resolve_expired(settings, request, next));
            }
            stale = Some(miss::Stale {
                response: self.respond_from(&mut cached, request, now),
                kind: cached.entry.kind,
                may_refresh: cached.entry.may_refresh(now),
            });
        }
        match (settings, stale) {
            (None, _) => Box::pin(self.resolve_local(request, next, state.invalidations)),
            (Some(settings), None) => {
                pin_in_place(|| self.resolve_miss(settings, request, next, question))
            }
            (Some(settings), Some(stale)) => {
                Box::pin(self.resolve_stale(settings, request, next, question, stale))
            }
        }
    }
}

impl Caching {
    /// A TTL may count down a few milliseconds later than in the kernel. It never exceeds the original.
    fn now(&self) -> u64 {
        self.cache.clock().coarse_ns()
    }

    /// `None` unless the block's `cache` covers the name.
    fn settings_for(&self, query: &Query) -> Option<&config::Cache> {
        let settings = self.settings.as_ref();
        settings.filter(|settings| settings.zones.contains(query.name().as_wire()))
    }

    /// What `handle` gives a client's own query, if that is a fresh hit.
    pub fn fresh_hit(&self, request: &Request) -> Option<Response> {
        let query = Some(request.query()).filter(|query| is_shareable(query))?;
        let (question, now) = (Question::of(query), self.now());
        let mut state = self.cache.lock();
        let mut cached = state.store.get(self.partition, &question, now)?;
        (cached.entry.is_fresh(now)).then(|| self.respond_fresh(&mut cached, request, now))
    }

    fn respond_fresh(&self, cached: &mut EntryMut, request: &Request, now: u64) -> Response {
        let response = self.respond_from(cached, request, now);
        if self.settings_for(request.query()).is_some()
            && let Some(meter) = meter(request)
        {
            meter.count_hits(cached.entry.kind, 1);
        }
        republish(cached, request, now);
        response
    }

    fn respond_from(&self, cached: &mut EntryMut, request: &Request, now: u64) -> Response {
        cached.note_hit(now);
        let entry = &*cached.entry;
        request.note(|dependencies| {
            dependencies.aliases.extend_from_slice(&entry.aliases);
            dependencies.remote |= entry.source == Source::Cache;
            dependencies.stand_in |= entry.is_from_stand_in;
        });
        self.response_of(entry, now)
    }

    #[inline]
    fn response_of(&self, entry: &Entry, now: u64) -> Response {
        let mut answer = entry.answer(now);
        if !entry.is_fresh(now) {
            let ttl = self.stale.ttl.unwrap_or_else(|| entry.stale_ttl());
            answer.map_ttls(|_| ttl);
        }
        Response {
            plugin: entry.source.name(),
            ..answer.into()
        }
    }

    /// Gives an entry in place of a failure. An answer that is built on it must not be stored as fresh.
    fn respond_stale(&self, cached: &mut EntryMut, request: &Request, now: u64) -> Response {
        if let Some(meter) = meter(request) {
            meter.count_stale(cached.entry.kind);
        }
        request.mark_client_dependent();
        self.respond_from(cached, request, now)
    }

    /// Whether a client gets `fresh`, rather than a cached answer of the kind `held`.
    fn supersedes(&self, fresh: &Response, held: Kind, query: &Query) -> bool {
        let is_protected = self.stale.prefers_positive && held == Kind::Success;
        fresh.is_definite() && (!is_protected || Kind::of(query, &fresh.answer) == Kind::Success)
    }

    /// Stores `entry` as the answer to `request`, in userspace and in the kernel.
    fn store(
        &self,
        state: &mut State,
        request: &Request,
        question: Question,
        mut entry: Entry,
        now: u64,
    ) {
        let (query, view) = (request.query(), &request.view);
        let Some(route) = request.route() else { return };
        if view.is_retired() {
            return;
        }
        entry.owner = Owner::of(request.client.id);
        let mut publication = None;
        if state.store.has_kernel_cache()
            && let Some(presentation) = route.presentation(query, &entry, now)
        {
            publication = Some(Publication {
                scope: view.scope(),
                presentation,
            });
        }
        state
            .store
            .put(self.partition, question, entry, publication, now);
    }
}

fn is_cacheable(query: &Query) -> bool {
    query.qclass == DNSClass::IN
        && query.flags.opcode() == 0
        && query.verbatim().is_none()
        && !matches!(query.qtype, RecordType::AXFR | RecordType::IXFR)
}

/// Whether its answer may come from the cache, and be stored for other clients.
pub(super) fn is_shareable(query: &Query) -> bool {
    is_cacheable(query) && !query.has_end_to_end_option()
}

fn meter(request: &Request) -> Option<&CacheMeter> {
    request.route()?.cache_meter.as_ref()
}

/// A datagram that hits here has missed in the kernel, perhaps because the kernel evicted its copy.
/// If so, the kernel is given a new one.
fn republish(cached: &mut EntryMut, request: &Request, now: u64) {
    if request.client.transport == Transport::Udp
        && let (Some(scope), Some(route)) = (request.view.scope(), request.route())
        && !request.view.is_retired()
        && cached.is_missing_from(scope)
        && let Some(presentation) = route.presentation(request.query(), cached.entry, now)
    {
        cached.publish(scope, &presentation);
    }
}
