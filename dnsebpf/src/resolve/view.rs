//! The server blocks behind one address.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Block, CacheMeter, HitLabel, QueryType};
use crate::cache::{Presentation, Slot};
use crate::config::Zone;
use crate::wire::{DNSClass, Query, RecordType};

/// One zone of a view.
pub struct Route {
    /// Its place in [`View::routes`].
    pub index: usize,
    pub zone: Zone,
    /// Stands for the zone in a [`HitLabel`].
    pub zone_id: u32,
    pub block: Arc<Block>,
    /// Present if the block has `cache`.
    pub cache_meter: Option<CacheMeter>,
}

impl Route {
    /// Gives the kernel an entry, unless the block has to see each query for it.
    pub(super) fn publish(&self, slot: &mut Slot, query: &Query, scope: u8, now: u64) {
        let (block, entry) = (&self.block, &*slot.entry);
        if block.must_see(query, entry, now) {
            return;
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
        let presentation = Presentation {
            udp_size_cap: block.shape.udp_size_cap,
            rotate: block.shape.rotate,
            log: block.log_rule(name, || label.class()).is_some(),
            label: label.pack(),
            origin: if entry.inheritable {
                block.config.origin(name)
            } else {
                0
            },
        };
        slot.publish(scope, &presentation);
    }
}

/// The default has no blocks, and serves to test a directive on its own.
#[derive(Default)]
pub struct View {
    server: String,
    scope: Option<u8>,
    routes: Vec<Route>,
    by_zone: BTreeMap<Box<[u8]>, usize>,
    takes_any_class: bool,
    retired: AtomicBool,
}

impl View {
    /// `scope` is where the kernel looks for this view's answers, if it does.
    pub(super) fn new(
        server: String,
        scope: Option<u8>,
        zones: impl IntoIterator<Item = (Zone, u32, Arc<Block>)>,
    ) -> Self {
        let mut view = Self {
            server,
            scope,
            ..Self::default()
        };
        for (index, (zone, zone_id, block)) in zones.into_iter().enumerate() {
            let cache = block.config.cache.as_ref();
            view.takes_any_class |= block
                .chain()
                .names()
                .any(|name| matches!(name, "forward" | "chaos"));
            view.by_zone.insert(zone.wire().into(), index);
            view.routes.push(Route {
                index,
                zone,
                zone_id,
                cache_meter: cache.map(|cache| CacheMeter::new(&view.server, &cache.zones)),
                block,
            });
        }
        view
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn scope(&self) -> Option<u8> {
        self.scope
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub fn route(&self, query: &Query) -> Option<&Route> {
        self.routes.get(self.route_index(query)?)
    }

    /// The longest zone wins. DS records live in the parent, so for them it is the shortest but the root.
    pub(super) fn route_index(&self, query: &Query) -> Option<usize> {
        if query.qclass != DNSClass::IN && !self.takes_any_class {
            return None;
        }
        let zones = query.name().suffixes();
        let mut matches = zones.filter_map(|zone| self.by_zone.get(zone).copied());
        let longest = matches.next()?;
        if query.qtype != RecordType::DS {
            return Some(longest);
        }
        let parents = matches.filter(|&index| !self.routes[index].zone.is_root());
        Some(parents.last().unwrap_or(longest))
    }

    /// From now on, what its remaining queries find is not cached.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }
}
