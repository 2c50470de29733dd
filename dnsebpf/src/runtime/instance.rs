//! The running daemon, as its listeners and tools see it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::spawn_blocking;

use super::config_metrics;
use super::hit_totals::HitTotals;
use crate::config::{Applied, LeftToClusterDns, Settings, SourceStatus};
use crate::dataplane::{Dataplane, Mode};
use crate::kube::{Findings, PodReader, Verdicts};
use crate::metrics;
use crate::observe::{REFUSALS, gauges, namespaces, process, templates};
use crate::preview::Preview;
use crate::released::RoutingCell;
use crate::resolve::read_ahead::ReadAhead;
use crate::resolve::{Routing, SharedCache};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    /// Cluster DNS does not answer us, so queries for it take their ordinary path.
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
    /// The routing in force. Read it with [`Self::routing`]. It is called `sites` because a release
    /// made that name public.
    #[doc(hidden)]
    pub sites: ArcSwap<RoutingCell>,
    pub sources: Mutex<Vec<SourceStatus>>,
    pub(crate) left_to_cluster_dns: Mutex<Vec<LeftToClusterDns>>,
    /// Where the routing's configuration was written. It is replaced along with the routing.
    pub(crate) applied: ArcSwap<Applied>,
    /// This node's pods by name, and which of them are left to the CNI.
    pub verdicts: watch::Receiver<Verdicts>,
    /// The same with their reasons, as last given to the dataplane.
    pub(crate) findings: ArcSwap<Findings>,
    /// Set at the start, if there are credentials for the API.
    pub(crate) pod_reader: OnceLock<PodReader>,
    pub phase: watch::Sender<Phase>,
    /// Whether this instance owns the admin socket, the saved state and resolv.conf. Of two that
    /// overlap, only one does.
    pub holds_lock: watch::Sender<bool>,
    /// Wakes one task when the routing has been replaced.
    pub(crate) routing_changed: Notify,
    /// Set only under `--mode observe`.
    pub(crate) preview: OnceLock<Mutex<Preview>>,
    /// Set at the start, unless `--read-ahead` is off.
    pub(crate) read_ahead: OnceLock<Arc<ReadAhead>>,
    has_been_ready: AtomicBool,
    kernel_hits: Mutex<HitTotals>,
}

impl Instance {
    /// Call it once in a process, since it registers the process's metrics.
    pub fn new(
        settings: Settings,
        dataplane: Option<Arc<Dataplane>>,
        cache: Arc<SharedCache>,
        verdicts: watch::Receiver<Verdicts>,
    ) -> Arc<Self> {
        let started = SystemTime::now();
        process::register(started);
        namespaces::register();
        let findings = Findings::new(verdicts.borrow().policy);
        let instance = Arc::new(Self {
            settings,
            started,
            dataplane,
            cache,
            sites: ArcSwap::from_pointee(RoutingCell::new(Arc::default())),
            sources: Mutex::default(),
            left_to_cluster_dns: Mutex::default(),
            applied: ArcSwap::default(),
            verdicts,
            findings: ArcSwap::from_pointee(findings),
            pod_reader: OnceLock::new(),
            phase: watch::Sender::new(Phase::Starting),
            holds_lock: watch::Sender::new(false),
            routing_changed: Notify::new(),
            preview: OnceLock::new(),
            read_ahead: OnceLock::new(),
            has_been_ready: AtomicBool::new(false),
            kernel_hits: Mutex::default(),
        });
        config_metrics::register(Arc::downgrade(&instance), Self::routing);
        instance
    }

    pub(crate) fn mode(&self) -> Mode {
        (self.dataplane.as_deref()).map_or(Mode::Serve, Dataplane::mode)
    }

    pub fn routing(&self) -> Arc<Routing> {
        self.with_routing(Arc::clone)
    }

    /// Reads the routing in force without counting a reference, for the path of each query.
    pub(crate) fn with_routing<T>(&self, read: impl FnOnce(&Arc<Routing>) -> T) -> T {
        read(&self.sites.load().routing)
    }

    pub fn set_routing(&self, routing: Arc<Routing>) {
        // The old zones must be credited with their hits while they still exist.
        self.collect_kernel_hits();
        gauges::record_config_version(&routing.config);
        templates::keep_only(routing.views().flat_map(|view| {
            let routes = view.routes().iter();
            routes.map(|route| (view.server(), &*route.block.config))
        }));
        self.sites.store(Arc::new(RoutingCell::new(routing)));
        self.routing_changed.notify_one();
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

    /// Samples the metrics that are only worked out for a scrape, and renders the page.
    pub fn metrics_page(&self) -> Result<String, std::fmt::Error> {
        self.sample_metrics();
        metrics::page()
    }

    /// Renders the page on another thread, since with hundreds of zones that takes tens of milliseconds.
    pub(crate) async fn scrape(&self) -> anyhow::Result<String> {
        // One at a time, so that many scrapes cannot start many threads.
        static RENDERING: Semaphore = Semaphore::const_new(1);
        let permit = RENDERING.acquire().await?;
        self.sample_metrics();
        let rendering = spawn_blocking(move || {
            // The thread goes on if the client hangs up.
            let _permit = permit;
            metrics::page()
        });
        Ok(rendering.await??)
    }

    fn sample_metrics(&self) {
        self.collect_kernel_hits();
        self.settle_namespaces();
        REFUSALS.forget_departed();
        let current = *self.phase.borrow();
        for phase in Phase::ALL {
            gauges::record_phase(phase.name(), phase == current);
        }
        let mut store = self.cache.store();
        self.routing().record_cache_stats(&mut store);
        gauges::record_cache_size(&store);
        drop(store);
        if let Some(dataplane) = &self.dataplane {
            gauges::record_dataplane(dataplane);
        }
    }

    pub(super) fn settle_namespaces(&self) {
        let dataplane = self.dataplane.iter();
        namespaces::settle(dataplane.flat_map(|dataplane| dataplane.take_hits_by_interface()));
    }

    fn collect_kernel_hits(&self) {
        if let Some(dataplane) = &self.dataplane {
            let mut totals = self.kernel_hits.lock();
            totals.count_new(dataplane, &self.routing());
        }
    }
}
