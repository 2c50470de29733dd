//! The running daemon, as its listeners and tools see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::kernel_hits::HitLedger;
use super::process::Process;
use super::{Sites, gauges};
use crate::config::{Settings, SourceStatus};
use crate::dataplane::Dataplane;
use crate::kube::Verdicts;
use crate::metrics;
use crate::resolve::{Routing, SharedCache};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    /// Cluster DNS has not yet answered us, so queries to its ClusterIP keep their ordinary path.
    LocalOnly,
    Serving,
    Stopping,
}

impl Phase {
    pub const ALL: [Self; 4] = [
        Self::Starting,
        Self::LocalOnly,
        Self::Serving,
        Self::Stopping,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::LocalOnly => "local_only",
            Self::Serving => "serving",
            Self::Stopping => "stopping",
        }
    }

    /// Whether the instance answers and, with the dataplane on, has hooked the pods.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::LocalOnly | Self::Serving)
    }
}

pub struct Instance {
    pub settings: Settings,
    pub started: SystemTime,
    pub dataplane: Option<Arc<Dataplane>>,
    pub cache: Arc<SharedCache>,
    /// Replaced whole at each reload.
    pub sites: ArcSwap<Sites>,
    pub sources: Mutex<Vec<SourceStatus>>,
    /// This node's pods by name, and which of them are left to the CNI.
    pub verdicts: watch::Receiver<Verdicts>,
    pub phase: watch::Sender<Phase>,
    /// Of two overlapping instances, one owns the admin socket, the saved state and resolv.conf.
    pub holds_lock: watch::Sender<bool>,
    has_been_ready: AtomicBool,
    kernel_hits: Mutex<HitLedger>,
}

impl Instance {
    /// A process has one.
    pub fn new(
        settings: Settings,
        dataplane: Option<Arc<Dataplane>>,
        cache: Arc<SharedCache>,
        verdicts: watch::Receiver<Verdicts>,
    ) -> Arc<Self> {
        let started = SystemTime::now();
        metrics::register_collector(Process { started });
        Arc::new(Self {
            settings,
            started,
            dataplane,
            cache,
            sites: ArcSwap::from_pointee(Sites::new(Arc::default())),
            sources: Mutex::default(),
            verdicts,
            phase: watch::Sender::new(Phase::Starting),
            holds_lock: watch::Sender::new(false),
            has_been_ready: AtomicBool::new(false),
            kernel_hits: Mutex::default(),
        })
    }

    pub fn routing(&self) -> Arc<Routing> {
        self.sites.load().routing.clone()
    }

    pub fn set_routing(&self, routing: Arc<Routing>) {
        // The old zones must be credited while they still exist.
        self.collect_kernel_hits();
        gauges::record_routing(&routing);
        self.sites.store(Arc::new(Sites::new(routing)));
    }

    /// What `/ready` is waiting for.
    pub fn unready(&self) -> Vec<&'static str> {
        let (phase, routing) = (*self.phase.borrow(), self.routing());
        let is_settled =
            self.has_been_ready.load(Ordering::Relaxed) && !routing.config.ready_continuously;
        let mut unready = if is_settled {
            Vec::new()
        } else {
            routing.unready()
        };
        if unready.is_empty() && !phase.is_ready() {
            unready.push(phase.name());
        }
        self.has_been_ready
            .fetch_or(unready.is_empty(), Ordering::Relaxed);
        unready
    }

    pub fn metrics_page(&self) -> Result<String, std::fmt::Error> {
        self.collect_kernel_hits();
        gauges::record_instance(self);
        metrics::page()
    }

    fn collect_kernel_hits(&self) {
        if let Some(dataplane) = &self.dataplane {
            self.kernel_hits
                .lock()
                .settle(dataplane.hit_counts(), &self.sites.load());
        }
    }
}
