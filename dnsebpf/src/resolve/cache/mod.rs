//! The `cache` directive, and the keeping of local answers in blocks without it.

mod flight;
mod inherit;
mod local;
mod meter;
mod miss;
mod shared;

use std::future::ready;
use std::sync::Arc;

use self::shared::State;
use super::admission::Gate;
use super::{BoxFuture, Handler, Next, Request, Response, Transport};
use crate::cache::{Entry, PartitionId, Question, Scopes, Slot, Source};
use crate::config;
use crate::wire::{DNSClass, Query, RecordType};

pub use crate::clock::now_ns;
pub use meter::CacheMeter;
pub use shared::SharedCache;

pub(super) struct Caching {
    pub cache: Arc<SharedCache>,
    pub partition: PartitionId,
    pub settings: Option<config::Cache>,
    pub has_local_data: bool,
    pub gate: Gate,
}

impl Handler for Caching {
    fn name(&self) -> &'static str {
        "cache"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        let query = request.query();
        let settings = self.settings_for(query);
        if !is_plain(query) || settings.is_none() && !self.has_local_data {
            return Box::pin(next.run(request));
        }
        let (question, now) = (Question::of(query), now_ns());
        let meter = settings.and(meter(request));
        let mut state = self.cache.lock();
        let mut stale = None;
        if let Some(mut slot) = state.store.get(self.partition, &question, now) {
            let response = recall(request, &mut slot, now);
            if slot.entry.is_fresh(now) {
                if let Some(meter) = meter {
                    meter.count_hits(slot.entry.kind, 1);
                }
                restore_to_kernel(request, &mut slot, now);
                return Box::pin(ready(response));
            }
            stale = Some(miss::Stale {
                response,
                kind: slot.entry.kind,
                may_refresh: slot.entry.may_refresh(now),
            });
        }
        match (settings, stale) {
            (None, _) => Box::pin(self.resolve_local(request, next, state.invalidations)),
            (Some(settings), None) => {
                Box::pin(self.resolve_miss(settings, request, next, question))
            }
            (Some(settings), Some(stale)) => {
                Box::pin(self.resolve_stale(settings, request, question, stale))
            }
        }
    }
}

impl Caching {
    fn settings_for(&self, query: &Query) -> Option<&config::Cache> {
        let settings = self.settings.as_ref();
        settings.filter(|settings| settings.zones.contains(query.name().as_wire()))
    }

    /// Stores an entry, and gives it to the kernel for this request's address and wherever the old one was.
    fn keep(&self, state: &mut State, request: &Request, entry: Entry, now: u64) {
        let Some(route) = request.route().filter(|_| !request.view.is_retired()) else {
            return;
        };
        let publish = |slot: &mut Slot, old: Scopes| {
            for scope in old.with(request.view.scope()).iter() {
                route.publish(slot, request.query(), scope, now);
            }
        };
        let question = Question::of(request.query());
        state
            .store
            .insert(self.partition, question, entry, now, publish);
    }
}

fn is_plain(query: &Query) -> bool {
    query.qclass == DNSClass::IN
        && query.flags.opcode() == 0
        && !matches!(query.qtype, RecordType::AXFR | RecordType::IXFR)
}

fn meter(request: &Request) -> Option<&CacheMeter> {
    request.route()?.cache_meter.as_ref()
}

fn recall(request: &Request, slot: &mut Slot, now: u64) -> Response {
    slot.note_hit(now);
    let entry = &*slot.entry;
    request.note(|needs| {
        needs.aliases.extend_from_slice(&entry.aliases);
        needs.remote |= entry.source == Source::Cache;
    });
    Response {
        plugin: entry.source.name(),
        ..entry.answer(now).into()
    }
}

/// A datagram that hits here missed in the kernel, perhaps because the kernel evicted its copy.
fn restore_to_kernel(request: &Request, slot: &mut Slot, now: u64) {
    if request.client.transport == Transport::Udp
        && let (Some(scope), Some(route)) = (request.view.scope(), request.route())
        && !request.view.is_retired()
        && slot.is_missing_from(scope)
    {
        route.publish(slot, request.query(), scope, now);
    }
}
