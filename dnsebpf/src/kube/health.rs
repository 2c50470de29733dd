//! Which watches are failing, for the log, a metric and `dnsebpf status`.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::watch::{Failure, Query};
use crate::metrics::{Labelled, register};

static FAILING: Mutex<BTreeMap<u64, FailingWatch>> = Mutex::new(BTreeMap::new());

static FAILING_COUNT: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    register(
        "dnsebpf_kube_watches_failing",
        "Watches of the Kubernetes API that are refused or cannot connect",
        Labelled::default(),
    )
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailingWatch {
    pub watch: String,
    pub error: String,
    /// As opposed to an outage.
    pub refused: bool,
}

pub fn failing_watches() -> Vec<FailingWatch> {
    FAILING.lock().values().cloned().collect()
}

pub fn is_unreachable() -> bool {
    FAILING.lock().values().any(|watch| !watch.refused)
}

/// Of one watch. An outage fails them all alike, and is logged once.
pub struct Health {
    id: u64,
    watch: String,
    count: Gauge,
    expects_refusal: bool,
}

impl Health {
    pub fn of(query: &Query) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let labels = [("resource", query.kind.plural().to_owned())];
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            watch: query.to_string(),
            count: FAILING_COUNT.get_or_create_owned(&labels),
            expects_refusal: query.expects_refusal,
        }
    }

    pub fn fail(&mut self, failure: &Failure) {
        if failure.refused && self.expects_refusal {
            self.forget();
            return;
        }
        let (watch, error) = (self.watch.clone(), failure.cause.clone());
        let mut failing = FAILING.lock();
        let is_news = match failure.refused {
            true => failing.values().all(|known| known.error != error),
            false => !failing.contains_key(&self.id) && failing.values().all(|k| k.error != error),
        };
        if is_news {
            warn!("cannot watch {watch}, and will keep trying: {error}");
        }
        if failing
            .insert(
                self.id,
                FailingWatch {
                    watch,
                    error,
                    refused: failure.refused,
                },
            )
            .is_none()
        {
            self.count.inc();
        }
    }

    pub fn recover(&mut self) {
        if self.forget() && FAILING.lock().is_empty() {
            info!("every watch of the Kubernetes API works again");
        }
    }

    fn forget(&mut self) -> bool {
        let was_failing = FAILING.lock().remove(&self.id).is_some();
        self.count.dec_by(was_failing.into());
        was_failing
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        self.forget();
    }
}
