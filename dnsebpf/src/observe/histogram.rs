//! A histogram that, unlike the library's, can take in the kernel's counts a bucket at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, TypedMetric};

/// It must have only one writer at a time, so that a query needs neither a lock nor an atomic addition.
#[derive(Clone, Debug)]
pub(super) struct Histogram(Arc<Totals>);

#[derive(Debug)]
struct Totals {
    /// The bits of an `f64`.
    sum: AtomicU64,
    /// Each upper bound, with the count of values between it and the bound before.
    buckets: Vec<(f64, AtomicU64)>,
}

impl Histogram {
    pub fn new(bounds: &[f64]) -> Self {
        let buckets = bounds
            .iter()
            .chain(&[f64::INFINITY])
            .map(|&bound| (bound, AtomicU64::new(0)));
        Self(Arc::new(Totals {
            sum: AtomicU64::new(0.0_f64.to_bits()),
            buckets: buckets.collect(),
        }))
    }

    pub fn observe(&self, value: f64) {
        self.add([(value, 1)], value);
    }

    /// Counts values, each some number of times, whose true total is `sum`.
    pub fn add(&self, counts: impl IntoIterator<Item = (f64, u64)>, sum: f64) {
        self.0.sum.store((self.sum() + sum).to_bits(), Relaxed);
        for (value, count) in counts {
            if let Some((_, total)) = self.0.buckets.iter().find(|(bound, _)| value <= *bound) {
                total.store(total.load(Relaxed) + count, Relaxed);
            }
        }
    }

    fn sum(&self) -> f64 {
        f64::from_bits(self.0.sum.load(Relaxed))
    }
}

impl TypedMetric for Histogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let buckets = self.0.buckets.iter();
        let buckets = Vec::from_iter(buckets.map(|(bound, count)| (*bound, count.load(Relaxed))));
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum(), count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
