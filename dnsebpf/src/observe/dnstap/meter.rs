//! One endpoint's metrics and log lines.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use crate::metrics::{Labelled, counters, register};
use crate::observe::series::{Series, Subjects};

/// An endpoint logs at most one failure and one count of drops in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub static METERS: LazyLock<Subjects<String, Meter>> = LazyLock::new(Subjects::default);

static SENT: LazyLock<Labelled<1, Counter>> = LazyLock::new(|| {
    let help = "dnstap messages written to a reader's connection";
    counters("dnsebpf_dnstap_sent_messages", help)
});
static DROPPED: LazyLock<Labelled<1, Counter>> = LazyLock::new(|| {
    let help = "dnstap messages dropped because their reader was absent or too slow";
    counters("dnsebpf_dnstap_dropped_messages", help)
});
static READERS: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    let help = "dnstap readers that are connected";
    register("dnsebpf_dnstap_readers", help, Labelled::default())
});

pub struct Meter {
    endpoint: String,
    pub sent: Series<1, Counter>,
    pub dropped: Series<1, Counter>,
    readers: Series<1, Gauge>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    failed_at: Option<Instant>,
    /// Whether the last line told of a connection, and not of a failure.
    says_connected: bool,
    dropped_at: Option<Instant>,
    dropped: u64,
}

/// Counts as a reader until it is dropped.
pub struct Connected<'a>(&'a Meter);

impl Meter {
    pub fn shared(endpoint: String) -> Arc<Self> {
        METERS.get_or_insert(endpoint, |endpoint| {
            let labels = || [("endpoint", endpoint.clone())];
            Self {
                endpoint: endpoint.clone(),
                sent: Series::new(&SENT, labels()),
                dropped: Series::new(&DROPPED, labels()),
                readers: Series::new(&READERS, labels()),
                log: Mutex::default(),
            }
        })
    }

    pub fn connected(&self) -> Connected<'_> {
        if !std::mem::replace(&mut self.log.lock().says_connected, true) {
            tracing::info!("dnstap {}: a reader is connected", self.endpoint);
        }
        self.readers.inc();
        Connected(self)
    }

    pub fn log_failure(&self, cause: impl Display) {
        let mut log = self.log.lock();
        if may_log_now(&mut log.failed_at) {
            log.says_connected = false;
            tracing::warn!("dnstap {}: {cause}", self.endpoint);
        }
    }

    /// Logs the drops since the last such line.
    pub fn log_drops(&self) {
        let (mut log, total) = (self.log.lock(), self.dropped.get());
        if total > log.dropped && may_log_now(&mut log.dropped_at) {
            let count = total - std::mem::replace(&mut log.dropped, total);
            tracing::warn!(
                "dnstap {}: dropped {count} messages, because the reader is absent or too slow",
                self.endpoint
            );
        }
    }
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.readers.dec();
    }
}

/// If so, it sets `last` to now.
fn may_log_now(last: &mut Option<Instant>) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= LOG_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
