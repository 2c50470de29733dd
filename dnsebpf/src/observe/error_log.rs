//! The `errors` directive.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing::Level;

use super::Transaction;
use crate::config::{Consolidate, Errors};
use crate::wire::type_name;

/// An outage under load would otherwise fill the node's disk with one message.
const MAX_LINES_PER_SECOND: u64 = 20;

pub(super) struct ErrorLog {
    rules: Vec<(Consolidate, PeriodCounter)>,
    others: PeriodCounter,
}

impl ErrorLog {
    pub fn new(settings: &Errors) -> Self {
        let rules = settings
            .consolidate
            .iter()
            .map(|rule| (rule.clone(), PeriodCounter::default()));
        Self {
            rules: rules.collect(),
            others: PeriodCounter::default(),
        }
    }

    pub fn record(&self, transaction: &Transaction, error: &str) {
        let level = match self
            .rules
            .iter()
            .find(|(rule, _)| rule.pattern.is_match(error))
        {
            Some((rule, counter)) => consolidate(rule, counter),
            None => {
                let count = self.others.add(Duration::from_secs(1), |total| {
                    if total > MAX_LINES_PER_SECOND {
                        let more = total - MAX_LINES_PER_SECOND;
                        log(
                            Level::ERROR,
                            &format!("{more} more errors in the last second"),
                        );
                    }
                });
                (count <= MAX_LINES_PER_SECOND).then_some(Level::ERROR)
            }
        };
        if let Some(level) = level {
            let (rcode, query) = (u16::from(transaction.rcode), transaction.query);
            log(
                level,
                &format!(
                    "{rcode} {} {}: {error}",
                    query.name(),
                    type_name(query.qtype)
                ),
            );
        }
    }
}

/// The level at which to log this error in full, if at all.
fn consolidate(rule: &Consolidate, counter: &PeriodCounter) -> Option<Level> {
    let summary = rule.clone();
    let count = counter.add(rule.period, move |total| {
        if total > u64::from(summary.show_first) {
            let (pattern, period) = (summary.pattern.as_str(), summary.period);
            log(
                summary.level,
                &format!("{total} errors like '{pattern}' occurred in last {period:?}"),
            );
        }
    });
    (rule.show_first && count == 1).then_some(rule.level)
}

/// Counts errors in a period that the first of them starts.
#[derive(Default)]
struct PeriodCounter(Arc<AtomicU64>);

impl PeriodCounter {
    /// Returns the count so far. `report` is given the total, when the period that this call starts is over.
    fn add(&self, period: Duration, report: impl FnOnce(u64) + Send + 'static) -> u64 {
        let count = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        if count == 1 {
            let total = self.0.clone();
            tokio::spawn(async move {
                tokio::time::sleep(period).await;
                report(total.swap(0, Ordering::Relaxed));
            });
        }
        count
    }
}

fn log(level: Level, message: &str) {
    match level {
        Level::ERROR => tracing::error!("plugin/errors: {message}"),
        Level::WARN => tracing::warn!("plugin/errors: {message}"),
        Level::INFO => tracing::info!("plugin/errors: {message}"),
        _ => tracing::debug!("plugin/errors: {message}"),
    }
}
