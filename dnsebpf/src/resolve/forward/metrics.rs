//! CoreDNS's `proxy_` and `forward_` metrics, and our own about upstreams.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::transport::{Counters, Protocol};
use crate::config::MAX_METERED_UPSTREAMS;
use crate::metrics::{LAST_NAMED_RCODE, Labelled, register, time_histogram};
use crate::wire::{ResponseCode, rcode_name};

/// The `to` label of the addresses that have no series of their own.
const OTHER: &str = "other";

/// How many addresses have series of their own.
static METERED: AtomicUsize = AtomicUsize::new(0);

pub struct Metrics {
    durations: Labelled<3, Histogram>,
    probe_failures: Labelled<2, Counter>,
    reused: Labelled<3, Counter>,
    opened: Labelled<3, Counter>,
    discarded: Labelled<1, Counter>,
    healthy: Labelled<1, Gauge>,
    pub all_down: Counter,
    pub rejects: Counter,
    pub backup_answers: Counter,
    pub loops: Gauge,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    durations: register(
        "coredns_proxy_request_duration_seconds",
        "How long upstreams took to reply",
        Family::new_with_constructor(time_histogram as fn() -> Histogram),
    ),
    probe_failures: register(
        "coredns_proxy_healthcheck_failures",
        "Health checks that failed",
        Family::default(),
    ),
    reused: register(
        "coredns_proxy_conn_cache_hits",
        "Queries sent on a socket that was already open",
        Family::default(),
    ),
    opened: register(
        "coredns_proxy_conn_cache_misses",
        "Queries that opened a socket",
        Family::default(),
    ),
    discarded: register(
        "dnsebpf_upstream_discarded_replies",
        "Replies that were malformed or matched no query",
        Family::default(),
    ),
    healthy: register(
        "dnsebpf_upstream_healthy",
        "1 unless the upstream is marked down",
        Family::default(),
    ),
    all_down: register(
        "coredns_forward_healthcheck_broken",
        "Queries that found every upstream down",
        Counter::default(),
    ),
    rejects: register(
        "coredns_forward_max_concurrent_rejects",
        "Queries refused because of max_concurrent",
        Counter::default(),
    ),
    backup_answers: register(
        "dnsebpf_forward_fallback_answers",
        "Queries that a backup upstream answered",
        Counter::default(),
    ),
    loops: register(
        "dnsebpf_forward_loops",
        "Upstreams that are skipped because they send queries back to us",
        Gauge::default(),
    ),
});

/// One address's series. They are removed with it, since cluster DNS's endpoints come and go.
pub struct UpstreamMetrics {
    to: String,
    durations: Mutex<HashMap<u16, Histogram>>,
    pub probe_failures: Counter,
    pub healthy: Gauge,
}

impl UpstreamMetrics {
    pub fn new(address: SocketAddr) -> Self {
        let take_place = |count| (count < MAX_METERED_UPSTREAMS).then_some(count + 1);
        let (to, healthy) =
            match METERED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_place) {
                Ok(_) => {
                    let labels = [("to", address.to_string())];
                    (
                        address.to_string(),
                        METRICS.healthy.get_or_create_owned(&labels),
                    )
                }
                Err(_) => (OTHER.to_owned(), Gauge::default()),
            };
        healthy.set(1);
        Self {
            probe_failures: METRICS
                .probe_failures
                .get_or_create_owned(&proxy_labels(&to)),
            durations: Mutex::default(),
            healthy,
            to,
        }
    }

    pub fn counters(&self, protocol: Protocol) -> Counters {
        let labels = self.labels("proto", protocol.name());
        Counters {
            reused: METRICS.reused.get_or_create_owned(&labels),
            opened: METRICS.opened.get_or_create_owned(&labels),
            discarded: self.discarded(),
        }
    }

    pub fn discarded(&self) -> Counter {
        (METRICS.discarded).get_or_create_owned(&[("to", self.to.clone())])
    }

    pub fn observe(&self, rcode: ResponseCode, took: Duration) {
        let rcode = u16::from(rcode).min(LAST_NAMED_RCODE + 1);
        let series = || {
            METRICS
                .durations
                .get_or_create_owned(&self.rcode_labels(rcode))
        };
        let mut durations = self.durations.lock();
        durations
            .entry(rcode)
            .or_insert_with(series)
            .observe(took.as_secs_f64());
    }

    fn rcode_labels(&self, rcode: u16) -> [(&'static str, String); 3] {
        if rcode > LAST_NAMED_RCODE {
            return self.labels("rcode", "other");
        }
        self.labels("rcode", &rcode_name(rcode.into()))
    }

    fn labels(&self, name: &'static str, value: &str) -> [(&'static str, String); 3] {
        let [proxy, to] = proxy_labels(&self.to);
        [proxy, to, (name, value.to_owned())]
    }
}

fn proxy_labels(to: &str) -> [(&'static str, String); 2] {
    [("proxy_name", "forward".to_owned()), ("to", to.to_owned())]
}

impl Drop for UpstreamMetrics {
    fn drop(&mut self) {
        if self.to == OTHER {
            return;
        }
        METERED.fetch_sub(1, Ordering::Relaxed);
        for &rcode in self.durations.lock().keys() {
            METRICS.durations.remove(&self.rcode_labels(rcode));
        }
        for protocol in Protocol::ALL {
            METRICS
                .reused
                .remove(&self.labels("proto", protocol.name()));
            METRICS
                .opened
                .remove(&self.labels("proto", protocol.name()));
        }
        METRICS.probe_failures.remove(&proxy_labels(&self.to));
        METRICS.discarded.remove(&[("to", self.to.clone())]);
        METRICS.healthy.remove(&[("to", self.to.clone())]);
    }
}
