//! The process's one registry of metrics.
//!
//! A module keeps its metrics in a `LazyLock` static that calls [`register`], so they outlive reloads.

use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

/// A family whose label sets look like `[("to", address), ("rcode", rcode)]`.
///
/// Finding a series hashes its labels: on a hot path, keep what `get_or_create_owned` returns.
pub type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

/// Rcodes with no name share one label, so that an upstream cannot make thousands of series.
pub(crate) const LAST_NAMED_RCODE: u16 = 23;

/// CoreDNS's bounds for durations, in seconds.
pub const TIME_BUCKETS: [f64; 16] = [
    0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128, 0.256, 0.512, 1.024,
    2.048, 4.096, 8.192,
];

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// Adds `metric` to the page and hands it back. Call it once for each name.
///
/// A counter's name is given without `_total`, and `help` without a full stop.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// Registers a family of counters.
pub fn counters<const N: usize>(name: &str, help: &str) -> Labelled<N, Counter> {
    register(name, help, Labelled::default())
}

/// Adds metrics that are worked out at each scrape. The collector must not register any itself.
pub fn register_collector(collector: impl Collector) {
    REGISTRY.lock().register_collector(Box::new(collector));
}

/// For `Family::new_with_constructor`.
pub fn time_histogram() -> Histogram {
    Histogram::new(TIME_BUCKETS)
}

/// The page, in Prometheus's text format.
pub fn page() -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    prometheus_text::encode(&mut page, &REGISTRY.lock())?;
    Ok(page)
}
