//! Which watches are failing, for the log, a metric and `dnsebpf status`.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::query::Query;
use crate::metrics::{Labelled, register};

/// An API server that is starting refuses everyone for a moment. If we had access before, a refusal
/// is believed only after this long, so that it does not wipe out what was read.
pub const REFUSAL_GRACE: Duration = Duration::from_secs(30);

static FAILING: Mutex<BTreeMap<u64, FailingWatch>> = Mutex::new(BTreeMap::new());

static FAILING_COUNT: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    register(
        "dnsebpf_kube_watches_failing",
        "Watches of the Kubernetes API that are refused or cannot connect",
        Labelled::default(),
    )
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Whether the API refused the request, because of RBAC or a bad selector. If not, this is an
    /// outage.
    pub refused: bool,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailingWatch {
    pub watch: String,
    pub error: String,
    /// Whether the request was refused, as by RBAC. If not, the API could not be reached.
    pub refused: bool,
}

pub fn failing_watches() -> Vec<FailingWatch> {
    FAILING.lock().values().cloned().collect()
}

pub fn is_unreachable() -> bool {
    FAILING.lock().values().any(|watch| !watch.refused)
}

/// Tracks whether one watch is failing. An outage gives every watch the same error, which is logged
/// only once.
pub struct Health {
    id: u64,
    watch: String,
    count: Gauge,
    expects_refusal: bool,
}

impl Health {
    pub fn of(query: &Query) -> Self {
        let (watch, resource) = (query.to_string(), query.resource.to_string());
        Self::new(&watch, &resource, query.expects_refusal)
    }

    pub fn new(watch: &str, resource: &str, expects_refusal: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let labels = [("resource", resource.to_owned())];
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            watch: watch.to_owned(),
            count: FAILING_COUNT.get_or_create_owned(&labels),
            expects_refusal,
        }
    }

    pub fn fail(&mut self, failure: &Failure) {
        if failure.refused && self.expects_refusal {
            self.clear();
            return;
        }
        let (watch, error) = (self.watch.clone(), failure.cause.clone());
        let mut failing = FAILING.lock();
        let is_new_error = failing.values().all(|known| known.error != error);
        let was_failing = failing.contains_key(&self.id);
        // The error may vary during one outage, so only a refusal is logged for a failing watch.
        if is_new_error && (failure.refused || !was_failing) {
            warn!("cannot watch {watch}, and will keep trying: {error}");
        }
        let entry = FailingWatch {
            watch,
            error,
            refused: failure.refused,
        };
        failing.insert(self.id, entry);
        if !was_failing {
            self.count.inc();
        }
    }

    pub fn recover(&mut self) {
        if self.clear() && FAILING.lock().is_empty() {
            info!("every watch of the Kubernetes API works again");
        }
    }

    /// Removes this watch from the failing ones, and returns whether it was among them.
    fn clear(&mut self) -> bool {
        let was_failing = FAILING.lock().remove(&self.id).is_some();
        self.count.dec_by(was_failing.into());
        was_failing
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        self.clear();
    }
}
