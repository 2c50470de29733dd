//! The `coredns_cache_*` series of one block at one address.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::cache::{Kind, TableStats};
use crate::config::Zones;
use crate::metrics::{Labelled, counters, register};

struct Families {
    entries: Labelled<4, Gauge>,
    hits: Labelled<4, Counter>,
    evictions: Labelled<4, Counter>,
    requests: Labelled<3, Counter>,
    misses: Labelled<3, Counter>,
    prefetches: Labelled<3, Counter>,
    drops: Labelled<3, Counter>,
    stale: Labelled<3, Counter>,
    coalesced: Counter,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| Families {
    entries: register(
        "coredns_cache_entries",
        "Entries in the cache",
        Labelled::default(),
    ),
    hits: counters("coredns_cache_hits", "Cache hits, the kernel's included"),
    evictions: counters("coredns_cache_evictions", "Entries removed to make room"),
    requests: counters(
        "coredns_cache_requests",
        "Cache look-ups, kernel hits included",
    ),
    misses: counters(
        "coredns_cache_misses",
        "Look-ups that found no usable entry",
    ),
    prefetches: counters(
        "coredns_cache_prefetch",
        "Entries refreshed before they expired",
    ),
    drops: counters(
        "coredns_cache_drops",
        "Always 0, since a reply to another question never reaches the cache",
    ),
    stale: counters(
        "coredns_cache_served_stale",
        "Answers given from expired entries",
    ),
    coalesced: register(
        "dnsebpf_coalesced_queries",
        "Misses that shared an identical miss's upstream query",
        Counter::default(),
    ),
});

#[derive(Clone)]
pub struct CacheMeter {
    entries: [Gauge; 2],
    hits: [Counter; 2],
    evictions: [Counter; 2],
    requests: Counter,
    misses: Counter,
    prefetches: Counter,
    stale: Counter,
}

impl CacheMeter {
    pub(crate) fn new(server: &str, zones: &Zones) -> Self {
        let families = &*FAMILIES;
        let labels = [
            ("server", server.to_owned()),
            ("view", String::new()),
            ("zones", zones.to_string()),
        ];
        let by_kind = Kind::ALL.map(|kind| {
            let [server, view, zones] = labels.clone();
            [server, ("type", kind.name().to_owned()), view, zones]
        });
        let by_kind = by_kind.each_ref();
        families.drops.get_or_create_owned(&labels);
        Self {
            entries: by_kind.map(|labels| families.entries.get_or_create_owned(labels)),
            hits: by_kind.map(|labels| families.hits.get_or_create_owned(labels)),
            evictions: by_kind.map(|labels| families.evictions.get_or_create_owned(labels)),
            requests: families.requests.get_or_create_owned(&labels),
            misses: families.misses.get_or_create_owned(&labels),
            prefetches: families.prefetches.get_or_create_owned(&labels),
            stale: families.stale.get_or_create_owned(&labels),
        }
    }

    pub fn count_hits(&self, kind: Kind, hits: u64) {
        self.requests.inc_by(hits);
        self.hits[kind as usize].inc_by(hits);
    }

    pub(crate) fn count_miss(&self) {
        self.requests.inc();
        self.misses.inc();
    }

    pub(crate) fn count_stale(&self, kind: Kind) {
        self.count_hits(kind, 1);
        self.stale.inc();
    }

    pub(crate) fn count_prefetch(&self) {
        self.prefetches.inc();
    }

    pub(crate) fn count_coalesced() {
        FAMILIES.coalesced.inc();
    }

    pub(crate) fn record(&self, stats: [TableStats; 2]) {
        for (kind, stats) in stats.into_iter().enumerate() {
            self.entries[kind].set(stats.entries as i64);
            self.evictions[kind].inc_by(stats.evictions);
        }
    }
}
