//! Whether a server is worth asking.
//!
//! One unanswered name does not show that its server is down. So only failed probes count against a
//! server, and only while it answers nothing else.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::metrics::UpstreamMetrics;
use super::transport::{Failure, Outgoing};
use crate::config::HealthCheck;
use crate::resolve::probe::Probe;
use crate::wire::{Flags, RecordType};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

pub struct Health {
    address: SocketAddr,
    max_fails: u32,
    pub interval: Duration,
    pub probe: Arc<Outgoing>,
    replies: AtomicU64,
    failed_probes: AtomicU32,
    probing: AtomicBool,
    last_failure: Mutex<Option<Failure>>,
    metrics: Arc<UpstreamMetrics>,
}

impl Health {
    pub fn new(
        address: SocketAddr,
        check: &HealthCheck,
        max_fails: u32,
        metrics: Arc<UpstreamMetrics>,
    ) -> Self {
        let mut probe = Probe::question(&check.domain);
        probe.qtype = RecordType::NS;
        if !check.recursion_desired {
            probe.flags = Flags::NONE;
        }
        Self {
            address,
            max_fails,
            interval: check.interval.max(SHORTEST_INTERVAL),
            probe: Outgoing::probe(probe),
            replies: AtomicU64::new(0),
            failed_probes: AtomicU32::new(0),
            probing: AtomicBool::new(false),
            last_failure: Mutex::new(None),
            metrics,
        }
    }

    pub fn is_down(&self) -> bool {
        self.failed_probes() > self.max_fails
    }

    pub fn failed_probes(&self) -> u32 {
        self.failed_probes.load(Relaxed)
    }

    /// Why the last probe failed, unless the server has replied since.
    pub fn last_failure(&self) -> Option<Failure> {
        self.last_failure.lock().clone()
    }

    /// How many replies it has given. Two counts that differ show that it was alive between them.
    pub fn replies(&self) -> u64 {
        self.replies.load(Relaxed)
    }

    pub fn note_reply(&self) {
        self.replies.fetch_add(1, Relaxed);
        if self.failed_probes() == 0 {
            return;
        }
        if self.is_down() {
            tracing::info!("upstream {} answers again", self.address);
        }
        self.metrics.healthy.set(1);
        self.failed_probes.store(0, Relaxed);
        *self.last_failure.lock() = None;
    }

    /// True if the caller is to start probing: checks are on, and none is under way.
    pub fn start_probing(&self) -> bool {
        self.max_fails > 0 && !self.probing.swap(true, Relaxed)
    }

    pub fn stop_probing(&self) {
        self.probing.store(false, Relaxed);
    }

    pub fn note_failed_probe(&self, failure: Failure) {
        self.metrics.probe_failures.inc();
        if self.failed_probes.fetch_add(1, Relaxed) == self.max_fails {
            tracing::warn!("upstream {} is down: {failure}", self.address);
            self.metrics.healthy.set(0);
        }
        *self.last_failure.lock() = Some(failure);
    }
}
