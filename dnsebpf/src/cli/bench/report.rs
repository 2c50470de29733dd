//! The results, with servers side by side.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;

use super::load::Results;
use crate::cli::output::table;

const BAR_WIDTH: f64 = 20.0;

#[derive(Serialize)]
pub struct ServerReport {
    pub server: SocketAddr,
    lookups: u64,
    queries: u64,
    pub answered: u64,
    pub failed: u64,
    lost: u64,
    answered_per_second: f64,
    /// Absent if nothing was answered.
    latency_us: Option<Latency>,
    /// The bounds start at 1 µs, and double until they cover the slowest look-up.
    histogram: Vec<Bucket>,
}

#[derive(Serialize)]
struct Latency {
    min: f64,
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

#[derive(Serialize)]
struct Bucket {
    below_us: u64,
    count: u64,
}

impl ServerReport {
    pub fn new(server: SocketAddr, results: &Results, duration: Duration) -> Self {
        let latency = &results.latency;
        let micros = |nanos: u64| nanos as f64 / 1e3;
        let quantile = |quantile| micros(latency.value_at_quantile(quantile));
        let mut histogram = Vec::new();
        for step in latency.iter_recorded() {
            let index = (u64::BITS - (step.value_iterated_to() / 1000).leading_zeros()) as usize;
            for missing in histogram.len()..=index {
                histogram.push(Bucket {
                    below_us: 1 << missing,
                    count: 0,
                });
            }
            histogram[index].count += step.count_at_value();
        }
        Self {
            server,
            lookups: results.lookups,
            queries: results.queries,
            answered: latency.len(),
            failed: results.failed,
            lost: results.lost,
            answered_per_second: latency.len() as f64 / duration.as_secs_f64(),
            latency_us: (!latency.is_empty()).then(|| Latency {
                min: micros(latency.min()),
                mean: latency.mean().round() / 1e3,
                p50: quantile(0.5),
                p90: quantile(0.9),
                p99: quantile(0.99),
                p99_9: quantile(0.999),
                max: micros(latency.max()),
            }),
            histogram,
        }
    }

    fn count_and_share(&self, count: u64) -> String {
        format!(
            "{count} ({:.2}%)",
            100.0 * count as f64 / self.lookups.max(1) as f64
        )
    }

    fn time(&self, pick: fn(&Latency) -> f64) -> String {
        self.latency_us
            .as_ref()
            .map_or("-".into(), |latency| format_micros(pick(latency)))
    }

    fn bar(&self, bucket: usize) -> String {
        let count = self.histogram.get(bucket).map_or(0, |bucket| bucket.count);
        if count == 0 {
            return String::new();
        }
        let share = count as f64 / self.answered as f64;
        format!(
            "{:5.1}% {}",
            100.0 * share,
            "#".repeat((share * BAR_WIDTH).ceil() as usize)
        )
    }
}

/// Makes a table with a column for each server, which holds its figures and then its histogram.
pub fn side_by_side(reports: &[ServerReport]) -> String {
    let row = |label: &str, cell: &dyn Fn(&ServerReport) -> String| {
        std::iter::once(label.to_owned())
            .chain(reports.iter().map(cell))
            .collect::<Vec<_>>()
    };
    let mut rows = vec![
        row("SERVER", &|r| r.server.to_string()),
        row("look-ups", &|r| r.lookups.to_string()),
        row("queries", &|r| r.queries.to_string()),
        row("answered/s", &|r| format!("{:.0}", r.answered_per_second)),
        row("failed", &|r| r.count_and_share(r.failed)),
        row("lost", &|r| r.count_and_share(r.lost)),
        row("p50", &|r| r.time(|latency| latency.p50)),
        row("p90", &|r| r.time(|latency| latency.p90)),
        row("p99", &|r| r.time(|latency| latency.p99)),
        row("p99.9", &|r| r.time(|latency| latency.p99_9)),
        row("max", &|r| r.time(|latency| latency.max)),
    ];
    let first_used = |r: &ServerReport| r.histogram.iter().position(|bucket| bucket.count > 0);
    if let Some(first) = reports.iter().filter_map(first_used).min() {
        let end = reports
            .iter()
            .map(|r| r.histogram.len())
            .max()
            .unwrap_or(first);
        for bucket in first..end {
            let label = format!("< {}", format_micros((1u64 << bucket) as f64));
            rows.push(row(&label, &|r| r.bar(bucket)));
        }
    }
    let headings = rows.remove(0);
    table(Vec::from_iter(headings.iter().map(String::as_str)), rows)
}

fn format_micros(micros: f64) -> String {
    match micros {
        ..100.0 => format!("{micros:.1} µs"),
        ..1e3 => format!("{micros:.0} µs"),
        ..1e6 => format!("{:.2} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}
