//! The `coredns_cache_*` series of one block at one address.

use std::sync::{Arc, LazyLock};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::series::Subjects;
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

/// The values of the `server` and `zones` labels.
type Subject = (String, String);

pub(super) static METERS: LazyLock<Subjects<Subject, CacheSeries>> =
    LazyLock::new(Subjects::default);

/// The series go when the last meter with their labels does.
#[derive(Clone)]
pub struct CacheMeter(Arc<CacheSeries>);

pub(super) struct CacheSeries {
    subject: Subject,
    entries: [Gauge; 2],
    hits: [Counter; 2],
    evictions: [Counter; 2],
    requests: Counter,
    misses: Counter,
    prefetches: Counter,
    stale: Counter,
}

type Labels<const N: usize> = [(&'static str, String); N];

/// The labels of the series that count all answers, and of those for each [`Kind`].
fn labels_of((server, zones): &Subject) -> (Labels<3>, [Labels<4>; 2]) {
    let labels = [
        ("server", server.clone()),
        ("view", String::new()),
        ("zones", zones.clone()),
    ];
    let by_kind = Kind::ALL.map(|kind| {
        let [server, view, zones] = labels.clone();
        [server, ("type", kind.name().to_owned()), view, zones]
    });
    (labels, by_kind)
}

impl CacheSeries {
    fn new(subject: &Subject) -> Self {
        let (families, (labels, by_kind)) = (&*FAMILIES, labels_of(subject));
        let by_kind = by_kind.each_ref();
        families.drops.get_or_create_owned(&labels);
        Self {
            subject: subject.clone(),
            entries: by_kind.map(|labels| families.entries.get_or_create_owned(labels)),
            hits: by_kind.map(|labels| families.hits.get_or_create_owned(labels)),
            evictions: by_kind.map(|labels| families.evictions.get_or_create_owned(labels)),
            requests: families.requests.get_or_create_owned(&labels),
            misses: families.misses.get_or_create_owned(&labels),
            prefetches: families.prefetches.get_or_create_owned(&labels),
            stale: families.stale.get_or_create_owned(&labels),
        }
    }
}

impl Drop for CacheSeries {
    fn drop(&mut self) {
        let (families, (labels, by_kind)) = (&*FAMILIES, labels_of(&self.subject));
        for labels in &by_kind {
            families.entries.remove(labels);
            families.hits.remove(labels);
            families.evictions.remove(labels);
        }
        families.requests.remove(&labels);
        families.misses.remove(&labels);
        families.prefetches.remove(&labels);
        families.drops.remove(&labels);
        families.stale.remove(&labels);
    }
}

impl CacheMeter {
    pub(crate) fn new(server: &str, zones: &Zones) -> Self {
        Self(METERS.get_or_insert((server.to_owned(), zones.to_string()), CacheSeries::new))
    }

    pub fn count_hits(&self, kind: Kind, hits: u64) {
        self.0.requests.inc_by(hits);
        self.0.hits[kind as usize].inc_by(hits);
    }

    pub(crate) fn count_miss(&self) {
        self.0.requests.inc();
        self.0.misses.inc();
    }

    pub(crate) fn count_stale(&self, kind: Kind) {
        self.count_hits(kind, 1);
        self.0.stale.inc();
    }

    pub(crate) fn count_prefetch(&self) {
        self.0.prefetches.inc();
    }

    pub(crate) fn count_coalesced() {
        FAMILIES.coalesced.inc();
    }

    pub(crate) fn record(&self, stats: [TableStats; 2]) {
        for (kind, stats) in stats.into_iter().enumerate() {
            self.0.entries[kind].set(stats.entries as i64);
            self.0.evictions[kind].inc_by(stats.evictions);
        }
    }
}
