//! The `coredns_dns_*` series of one zone at one address.

use std::sync::{Arc, LazyLock};

use dnsebpf_common::SIZE_BOUNDS;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::histogram::Histogram;
use super::label::{HitLabel, QueryType};
use super::series::{Series, Subjects};
use super::transaction::Transaction;
use crate::client::Transport;
use crate::dataplane::HitCounts;
use crate::metrics::{LAST_NAMED_RCODE, Labelled, TIME_BUCKETS, counters, register};
use crate::wire::{ResponseCode, rcode_name};

/// CoreDNS has 8291 where it meant 8191, and dashboards expect that.
const SIZE_BUCKETS: [f64; 14] = [
    0.0, 100.0, 200.0, 300.0, 400.0, 511.0, 1023.0, 2047.0, 4095.0, 8291.0, 16e3, 32e3, 48e3, 64e3,
];

struct Families {
    requests: Labelled<6, Counter>,
    responses: Labelled<5, Counter>,
    dnssec_ok: Labelled<3, Counter>,
    duration: Labelled<3, Histogram>,
    request_size: Labelled<4, Histogram>,
    response_size: Labelled<4, Histogram>,
    unreadable: Counter,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let sizes = |name, help| {
        let family: Labelled<4, _> = Family::new_with_constructor(|| Histogram::new(&SIZE_BUCKETS));
        register(name, help, family)
    };
    let durations: Labelled<3, _> = Family::new_with_constructor(|| Histogram::new(&TIME_BUCKETS));
    Families {
        requests: counters("coredns_dns_requests", "Queries, kernel hits included"),
        responses: counters("coredns_dns_responses", "Replies, kernel hits included"),
        dnssec_ok: counters("coredns_dns_do_requests", "Queries with the DO bit"),
        duration: register(
            "coredns_dns_request_duration_seconds",
            "Time to answer, with a kernel hit counted as zero",
            durations,
        ),
        request_size: sizes("coredns_dns_request_size_bytes", "Sizes of queries"),
        response_size: sizes("coredns_dns_response_size_bytes", "Sizes of replies"),
        unreadable: register(
            "dnsebpf_unreadable_queries",
            "Packets that were not a well-formed query",
            Counter::default(),
        ),
    }
});

pub fn count_unreadable() {
    FAMILIES.unreadable.inc();
}

/// The series that a meter has used. There are so few that a search is quicker than hashing labels.
struct Handles<K, M>(Vec<(K, M)>);

impl<K, M> Default for Handles<K, M> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq, M> Handles<K, M> {
    fn get(&mut self, key: K, create: impl FnOnce() -> M) -> &M {
        let index = self
            .0
            .iter()
            .position(|(known, _)| *known == key)
            .unwrap_or_else(|| {
                self.0.push((key, create()));
                self.0.len() - 1
            });
        &self.0[index].1
    }
}

#[derive(Default)]
struct InUse {
    requests: Handles<(Transport, bool, QueryType), Series<6, Counter>>,
    responses: Handles<(u16, &'static str), Series<5, Counter>>,
    dnssec_ok: Option<Series<3, Counter>>,
    duration: Option<Series<3, Histogram>>,
    sizes: Handles<Transport, [Series<4, Histogram>; 2]>,
}

/// What tells queries apart in the counters.
struct Class {
    transport: Transport,
    is_ipv6: bool,
    qtype: QueryType,
    dnssec_ok: bool,
    rcode: ResponseCode,
    plugin_label: &'static str,
}

/// By `server` and `zone` label.
pub(super) static METERS: LazyLock<Subjects<(String, String), Meter>> =
    LazyLock::new(Subjects::default);

/// Its series go when it does.
pub(super) struct Meter {
    labels: [(&'static str, String); 3],
    /// The lock also gives each histogram its one writer.
    series: Mutex<InUse>,
}

impl Meter {
    /// The meter that has these labels, or else a new one.
    pub fn shared(server: &str, zone: &str) -> Arc<Self> {
        LazyLock::force(&FAMILIES);
        METERS.get_or_insert((server.into(), zone.into()), |_| Self {
            labels: [
                ("server", server.into()),
                ("view", String::new()),
                ("zone", zone.into()),
            ],
            series: Mutex::default(),
        })
    }

    pub fn record(&self, transaction: &Transaction, plugin_label: &'static str) {
        let class = Class {
            transport: transaction.client.transport,
            is_ipv6: transaction.client.address.is_ipv6(),
            qtype: QueryType::of(transaction.query.qtype),
            dnssec_ok: transaction.query.dnssec_ok(),
            rcode: transaction.rcode,
            plugin_label,
        };
        self.count(&class, 1, |duration, [request_size, response_size]| {
            duration.observe(transaction.duration.as_secs_f64());
            request_size.observe(transaction.query_len as f64);
            response_size.observe(transaction.reply_len as f64);
        });
    }

    pub fn record_kernel_hits(&self, label: HitLabel, counts: &HitCounts) {
        let class = Class {
            transport: Transport::Udp,
            is_ipv6: counts.address.is_ipv6(),
            qtype: label.qtype,
            dnssec_ok: label.dnssec_ok,
            rcode: label.rcode,
            plugin_label: label.source.name(),
        };
        let buckets = |counts| SIZE_BOUNDS.map(f64::from).into_iter().zip(counts);
        self.count(
            &class,
            counts.hits,
            |duration, [request_size, response_size]| {
                duration.add([(0.0, counts.hits)], 0.0);
                request_size.add(buckets(counts.request_buckets), counts.request_bytes as f64);
                response_size.add(
                    buckets(counts.response_buckets),
                    counts.response_bytes as f64,
                );
            },
        );
    }

    fn count(
        &self,
        class: &Class,
        queries: u64,
        observe: impl FnOnce(&Histogram, &[Series<4, Histogram>; 2]),
    ) {
        let (families, series) = (&*FAMILIES, &mut *self.series.lock());
        let proto = || ("proto", class.transport.name().to_owned());
        let requests = series
            .requests
            .get((class.transport, class.is_ipv6, class.qtype), || {
                let [server, view, zone] = self.labels.clone();
                let family = ("family", if class.is_ipv6 { "2" } else { "1" }.into());
                let qtype = ("type", class.qtype.name().into());
                Series::new(
                    &families.requests,
                    [family, proto(), server, qtype, view, zone],
                )
            });
        requests.inc_by(queries);
        let rcode = u16::from(class.rcode).min(LAST_NAMED_RCODE + 1);
        let responses = series.responses.get((rcode, class.plugin_label), || {
            let [server, view, zone] = self.labels.clone();
            let plugin = ("plugin", class.plugin_label.into());
            let rcode = match rcode {
                ..=LAST_NAMED_RCODE => ("rcode", rcode_name(class.rcode).into()),
                _ => ("rcode", "other".into()),
            };
            Series::new(&families.responses, [plugin, rcode, server, view, zone])
        });
        responses.inc_by(queries);
        if class.dnssec_ok {
            let create = || Series::new(&families.dnssec_ok, self.labels.clone());
            series.dnssec_ok.get_or_insert_with(create).inc_by(queries);
        }
        let sizes = series.sizes.get(class.transport, || {
            let [server, view, zone] = self.labels.clone();
            let labels = [proto(), server, view, zone];
            [&families.request_size, &families.response_size]
                .map(|family| Series::new(family, labels.clone()))
        });
        let create = || Series::new(&families.duration, self.labels.clone());
        observe(series.duration.get_or_insert_with(create), sizes);
    }
}
