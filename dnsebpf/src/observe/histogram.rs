//! A histogram that, unlike the library's, can take in the kernel's counts a bucket at a time.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, TypedMetric};

#[derive(Clone, Debug)]
pub(super) struct Histogram(Arc<Mutex<Totals>>);

#[derive(Debug)]
struct Totals {
    sum: f64,
    /// Each upper bound, with the count of values between it and the bound before.
    buckets: Vec<(f64, u64)>,
}

impl Histogram {
    pub fn new(bounds: &[f64]) -> Self {
        let buckets = bounds
            .iter()
            .chain(&[f64::INFINITY])
            .map(|&bound| (bound, 0));
        Self(Arc::new(Mutex::new(Totals {
            sum: 0.0,
            buckets: buckets.collect(),
        })))
    }

    pub fn observe(&self, value: f64) {
        self.add([(value, 1)], value);
    }

    /// Counts values, each some number of times, whose true total is `sum`.
    pub fn add(&self, counts: impl IntoIterator<Item = (f64, u64)>, sum: f64) {
        let mut totals = self.0.lock();
        totals.sum += sum;
        for (value, count) in counts {
            if let Some(bucket) = totals.buckets.iter_mut().find(|(bound, _)| value <= *bound) {
                bucket.1 += count;
            }
        }
    }
}

impl TypedMetric for Histogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let totals = self.0.lock();
        let count = totals.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(totals.sum, count, &totals.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
