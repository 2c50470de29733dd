//! The server blocks behind one address.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use tokio::time::Instant;

use super::tap_reply::tap_reply;
use super::{Block, Plugin, Response};
use crate::cache::{Entry, Kind, Presentation, Source};
use crate::config::{Zone, Zones};
use crate::dataplane::HitCounts;
use crate::observe::recent::CodeSource;
use crate::observe::{
    CacheMeter, HitLabel, QueryType, Recorder, ReplyFacts, ResponseClass, Transaction, Trouble,
    namespaces, recent,
};
use crate::wire::{DNSClass, Query, RecordType};

/// The label of the zones that have no metric series of their own.
const OTHER_ZONES: &str = "_other";

/// One zone of a view.
pub struct Route {
    /// Its index in [`View::routes`].
    pub index: usize,
    pub zone: Zone,
    /// Stands for the zone in a [`HitLabel`].
    pub zone_id: u32,
    pub block: Arc<Block>,
    /// Present if the block has `cache`.
    pub cache_meter: Option<CacheMeter>,
}

impl Route {
    /// How the kernel is to answer from `entry`. `None` if the block has to see each query for it.
    pub(super) fn presentation(
        &self,
        query: &Query,
        entry: &Entry,
        now: u64,
    ) -> Option<Presentation> {
        let block = &self.block;
        if block.must_see(query, entry, now) {
            return None;
        }
        let label = HitLabel {
            zone_id: self.zone_id,
            qtype: QueryType::of(query.qtype),
            rcode: entry.rcode(),
            dnssec_ok: query.dnssec_ok(),
            kind: entry.kind,
            source: entry.source,
        };
        let name = query.name().as_wire();
        Some(Presentation {
            udp_size_cap: block.shape.udp_size_cap,
            rotate: block.shape.rotate,
            // The history of failures needs to know who got a cached one.
            log: label.class() == ResponseClass::Error
                || block.taps.is_some()
                || block.log_rule(name, || label.class()).is_some(),
            label: label.pack(),
            origin: if entry.inheritable {
                block.config.origin(name)
            } else {
                0
            },
        })
    }
}

/// Finds the route for each query to one address, and counts and logs the replies.
pub struct View {
    server: String,
    scope: Option<u8>,
    routes: Vec<Route>,
    /// One for each route, in the same order.
    recorders: Vec<Recorder>,
    /// Counts the queries that no route takes.
    unrouted: Recorder,
    by_zone: HashMap<Zone, usize>,
    /// The `length_bit` of each zone, by which most of a name's suffixes need no look-up.
    zone_lengths: u64,
    by_zone_id: HashMap<u32, usize>,
    /// How many of the first routes have metric series of their own. The rest share one set.
    metered: usize,
    takes_any_class: bool,
    /// How many queries a TCP connection may carry. As in CoreDNS, any block sets it for the address.
    pub(crate) max_tcp_queries: Option<u32>,
    retired: AtomicBool,
    /// Under `--mode observe`, the view that takes this one's place for pods.
    pub(super) relay: OnceLock<Arc<View>>,
}

fn length_bit(name: &[u8]) -> u64 {
    1 << (name.len() % u64::BITS as usize)
}

/// A view with no blocks, which refuses every query.
impl Default for View {
    fn default() -> Self {
        Self::new(String::new(), None, [], 0)
    }
}

impl View {
    /// `scope` is where the kernel looks for this view's answers, if it does. Each zone comes with
    /// its ID and its block. The first `metered` get metric series of their own.
    pub(super) fn new(
        server: String,
        scope: Option<u8>,
        zones: impl IntoIterator<Item = (Zone, u32, Arc<Block>)>,
        metered: usize,
    ) -> Self {
        let mut view = Self {
            unrouted: Recorder::for_unrouted(&server),
            server,
            scope,
            routes: Vec::new(),
            recorders: Vec::new(),
            by_zone: HashMap::default(),
            zone_lengths: 0,
            by_zone_id: HashMap::default(),
            metered,
            takes_any_class: false,
            max_tcp_queries: None,
            retired: AtomicBool::new(false),
            relay: OnceLock::new(),
        };
        let other = Zones(vec![OTHER_ZONES.parse().expect("a valid name")]);
        let mut other_cache_meter = None;
        for (index, (zone, zone_id, block)) in zones.into_iter().enumerate() {
            // A block's zones share what the block's size would otherwise multiply.
            let (server, previous) = (&view.server, view.routes.last().zip(view.recorders.last()));
            let label = if index < metered { &zone } else { &other.0[0] };
            let (recorder, cache_meter) = match previous {
                Some((route, recorder)) if Arc::ptr_eq(&route.block, &block) => {
                    (recorder.for_zone(server, label), route.cache_meter.clone())
                }
                _ => {
                    let meter = block.config.cache.as_ref().map(|cache| {
                        if index < metered {
                            return CacheMeter::new(server, &cache.zones);
                        }
                        let make = || CacheMeter::new(server, &other);
                        other_cache_meter.get_or_insert_with(make).clone()
                    });
                    (Recorder::new(server, label, &block.config), meter)
                }
            };
            view.takes_any_class |= block.takes_any_class();
            view.max_tcp_queries =
                (block.config.extension().max_tcp_queries).or(view.max_tcp_queries);
            view.by_zone.insert(zone.clone(), index);
            view.zone_lengths |= length_bit(zone.wire());
            view.by_zone_id.insert(zone_id, index);
            view.recorders.push(recorder);
            view.routes.push(Route {
                index,
                zone,
                zone_id,
                cache_meter,
                block,
            });
        }
        view.routes.shrink_to_fit();
        view.recorders.shrink_to_fit();
        view
    }

    /// The `server` label of its metrics.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn scope(&self) -> Option<u8> {
        self.scope
    }

    /// The view that answers a hooked pod's query to this one's address.
    pub(crate) fn for_pods(self: &Arc<Self>) -> &Arc<Self> {
        self.relay.get().unwrap_or(self)
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The routes that have metric series of their own, and those that share one set.
    pub(crate) fn metered_and_other_routes(&self) -> (&[Route], &[Route]) {
        self.routes.split_at(self.metered)
    }

    pub(super) fn route_with_zone_id(&self, zone_id: u32) -> Option<&Route> {
        self.routes.get(*self.by_zone_id.get(&zone_id)?)
    }

    pub fn route(&self, query: &Query) -> Option<&Route> {
        self.routes.get(self.route_index(query)?)
    }

    /// The longest zone wins. DS records live in the parent, so for them it is the shortest but the root.
    pub(super) fn route_index(&self, query: &Query) -> Option<usize> {
        if query.qclass != DNSClass::IN && !self.takes_any_class {
            return None;
        }
        let zones = (query.name().suffixes()).filter(|it| self.zone_lengths & length_bit(it) != 0);
        let mut matches = zones.filter_map(|zone| self.by_zone.get(zone).copied());
        let longest = matches.next()?;
        if query.qtype != RecordType::DS {
            return Some(longest);
        }
        let parents = matches.filter(|&index| !self.routes[index].zone.is_root());
        Some(parents.last().unwrap_or(longest))
    }

    /// Marks the view as replaced by a reload. The answers to its remaining queries are not cached.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    /// Counts and logs a reply that the daemon sent. `route` must be one of this view's.
    pub(crate) fn record(
        &self,
        route: Option<&Route>,
        transaction: &Transaction,
        response: &Response,
        now: Instant,
    ) {
        tap_reply(route, transaction, response, false);
        let trouble = Trouble::of(transaction.rcode, transaction.duration);
        namespaces::count_query(transaction.client.id, transaction.duration, trouble);
        let source = match (route, response.made_by(), response.error.as_deref()) {
            (None, ..) => CodeSource::Error("no server block takes it"),
            (_, Some(Plugin::Forward | Plugin::Cache), error) => CodeSource::Upstream(error),
            (_, _, Some(error)) => CodeSource::Error(error),
            (_, _, None) => CodeSource::Configuration,
        };
        recent::count_reply(transaction, source, now);
        let Some(route) = route else {
            return self.unrouted.count(transaction, response.plugin);
        };
        let recorder = &self.recorders[route.index];
        recorder.count(transaction, response.plugin);
        if let Some(error) = &response.error {
            recorder.log_error(transaction, error);
        }
        self.log_query(route, transaction, response.answer.upstream(), || {
            let kind = Kind::of(transaction.query, &response.answer);
            ResponseClass::of(transaction.rcode, kind)
        });
    }

    /// Traces a query that the fallback answered, and logs why the daemon did not.
    pub(crate) fn record_handed_back(
        &self,
        route: Option<&Route>,
        transaction: &Transaction,
        response: &Response,
    ) {
        tap_reply(route, transaction, response, true);
        namespaces::count_query(transaction.client.id, transaction.duration, None);
        if let (Some(route), Some(error)) = (route, &response.error) {
            self.recorders[route.index].log_error(transaction, error);
        }
    }

    /// Prints the query, if a `log` rule of the route's block asks for it.
    pub(crate) fn log_query(
        &self,
        route: &Route,
        transaction: &Transaction,
        upstream: Option<SocketAddr>,
        class: impl Fn() -> ResponseClass,
    ) {
        let name = transaction.query.name().as_wire();
        if let Some(rule) = route.block.log_rule(name, &class) {
            let class = class();
            let facts = ReplyFacts { class, upstream };
            self.recorders[route.index].log_query(rule, transaction, facts);
        }
    }

    pub(crate) fn count_kernel_hits(&self, route: &Route, label: HitLabel, counts: &HitCounts) {
        self.recorders[route.index].count_kernel_hits(label, counts);
        if let (Some(meter), Source::Cache) = (&route.cache_meter, label.source) {
            meter.count_hits(label.kind, counts.hits);
        }
    }
}
