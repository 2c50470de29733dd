//! Whether a server is worth asking.
//!
//! An unanswered name proves nothing about its server: only probes count against one, and only while
//! it answers nothing else.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::metrics::UpstreamMetrics;
use super::transport::{Failure, Outgoing};
use super::upstream::Upstream;
use crate::config::{Forward, Zone};
use crate::wire::{Flags, Name, Query, RecordType};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

pub struct Health {
    address: SocketAddr,
    max_fails: u32,
    interval: Duration,
    probe: Arc<Outgoing>,
    replies: AtomicU64,
    failed_probes: AtomicU32,
    probing: AtomicBool,
    last_failure: Mutex<Option<Failure>>,
    metrics: Arc<UpstreamMetrics>,
}

impl Health {
    pub fn new(address: SocketAddr, options: &Forward, metrics: Arc<UpstreamMetrics>) -> Self {
        let check = &options.health_check;
        let mut probe = question(&check.domain, RecordType::NS);
        if !check.recursion_desired {
            probe.flags = Flags::NONE;
        }
        Self {
            address,
            max_fails: options.max_fails,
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

    /// Only grows: two readings that differ show that the server was alive between them.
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

    fn note_failed_probe(&self, failure: Failure) {
        self.metrics.probe_failures.inc();
        if self.failed_probes.fetch_add(1, Relaxed) == self.max_fails {
            tracing::warn!("upstream {} is down: {failure}", self.address);
            self.metrics.healthy.set(0);
        }
        *self.last_failure.lock() = Some(failure);
    }
}

pub fn question(zone: &Zone, qtype: RecordType) -> Query {
    let name = Name::from_wire(zone.wire()).unwrap_or_else(|_| Name::root());
    Query::new(name, qtype)
}

/// Starts probing the server, which goes on until it replies or is no longer configured.
pub fn check(upstream: &Arc<Upstream>) {
    let health = &upstream.health;
    if health.max_fails > 0 && !health.probing.swap(true, Relaxed) {
        tokio::spawn(probe_until_reply(Arc::downgrade(upstream)));
    }
}

async fn probe_until_reply(watched: Weak<Upstream>) -> Option<()> {
    loop {
        let upstream = watched.upgrade()?;
        let health = &upstream.health;
        let replies = health.replies();
        match upstream.probe(&health.probe).await {
            Ok(_) | Err(Failure::Overloaded) => {}
            Err(_) if health.replies() != replies => {}
            Err(failure) => health.note_failed_probe(failure),
        }
        let interval = health.interval;
        drop(upstream);
        tokio::time::sleep(interval).await;
        let health = &watched.upgrade()?.health;
        if health.failed_probes() == 0 {
            health.probing.store(false, Relaxed);
            return Some(());
        }
    }
}
