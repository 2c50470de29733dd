//! How much memory the API's objects may take, and which are over that, for the log, the metrics
//! and `dnsebpf status`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tracing::{info, warn};

use crate::metrics::{Labelled, register};

/// For a watch whose objects do not grow with the cluster, such as this node's Pods.
const SMALL_WATCH_BYTES: usize = 4 << 20;

static OVER_LIMIT: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

static OVER_LIMIT_COUNT: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    let help = "Watches of the Kubernetes API that have no room for some of their objects";
    register("dnsebpf_kube_watches_over_limit", help, Labelled::default())
});

static HELD_BYTES: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    let help = "Memory that objects of the Kubernetes API take, as counted against their limit";
    register("dnsebpf_kube_object_bytes", help, Labelled::default())
});

/// A limit on memory. Its clones share it.
#[derive(Clone)]
pub struct Allowance {
    pub limit: usize,
    /// What happens in a namespace that does not fit, as a sentence.
    pub consequence: &'static str,
    used: Arc<AtomicUsize>,
    departures: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn new(limit: usize, consequence: &'static str) -> Self {
        Self {
            limit,
            consequence,
            used: Arc::default(),
            departures: Arc::default(),
        }
    }

    /// 16 MiB under the default `--memory-limit`.
    pub fn for_policies(memory_limit: usize) -> Self {
        Self::new(memory_limit / 3, "Pods there are left to the CNI.")
    }

    /// For each kind of thing that policies refer to. 8 MiB under the default `--memory-limit`.
    pub fn for_references(memory_limit: usize, consequence: &'static str) -> Self {
        Self::new(memory_limit / 6, consequence)
    }

    /// 24 MiB under the default `--memory-limit`, for all `kubernetes` directives together.
    pub fn for_directives(memory_limit: usize) -> Self {
        Self::new(memory_limit / 2, "Names there get SERVFAIL.")
    }

    pub fn for_small_watch(consequence: &'static str) -> Self {
        Self::new(SMALL_WATCH_BYTES, consequence)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Records that something which took `old` bytes now takes `new`.
    pub fn replace(&self, old: usize, new: usize) {
        self.used.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// How many of those that shared the limit have gone.
    pub fn departures(&self) -> usize {
        self.departures.load(Relaxed)
    }

    pub fn note_departure(&self) {
        self.departures.fetch_add(1, Relaxed);
    }
}

/// A message for each watch that has no room for some of its objects.
pub fn over_limit() -> Vec<String> {
    OVER_LIMIT.lock().values().cloned().collect()
}

/// Publishes one watch's use of its limit, for as long as this lives.
pub struct LimitReport {
    id: u64,
    resource: String,
    bytes: usize,
    held: Gauge,
    over_limit: Gauge,
}

impl LimitReport {
    pub fn new(resource: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let labels = [("resource", resource.to_owned())];
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            resource: resource.to_owned(),
            bytes: 0,
            held: HELD_BYTES.get_or_create_owned(&labels),
            over_limit: OVER_LIMIT_COUNT.get_or_create_owned(&labels),
        }
    }

    pub fn set(&mut self, bytes: usize, problem: Option<String>) {
        self.held.inc_by(bytes as i64 - self.bytes as i64);
        self.bytes = bytes;
        let Some(problem) = problem else {
            if self.clear() {
                info!("{}: every object is held again", self.resource);
            }
            return;
        };
        let message = format!("{}: {problem}", self.resource);
        if OVER_LIMIT.lock().insert(self.id, message.clone()).is_none() {
            self.over_limit.inc();
            warn!("{message}");
        }
    }

    /// Returns whether there was a problem.
    fn clear(&mut self) -> bool {
        let was_over = OVER_LIMIT.lock().remove(&self.id).is_some();
        self.over_limit.dec_by(was_over.into());
        was_over
    }
}

impl Drop for LimitReport {
    fn drop(&mut self) {
        self.held.dec_by(self.bytes as i64);
        self.clear();
    }
}
