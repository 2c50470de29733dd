//! The state of every running `forward`'s upstreams, for the operator.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Forwarder;
use super::target::Target;

static RUNNING: Mutex<Vec<Weak<Forwarder>>> = Mutex::new(Vec::new());

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub address: SocketAddr,
    pub protocol: String,
    /// Whether it is a backup, named by the `fallback` option.
    pub fallback: bool,
    pub state: UpstreamState,
    /// Why its last health check failed.
    pub error: Option<String>,
    pub replies: u64,
    pub zones: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpstreamState {
    Healthy,
    /// It has failed health checks, but not yet `max_fails` of them.
    Failing,
    Down,
    Looping,
}

pub(super) fn register(forwarder: &Arc<Forwarder>) {
    RUNNING.lock().push(Arc::downgrade(forwarder));
}

/// Frees what remains of the forwarders that have been dropped.
pub(in crate::resolve) fn forget_unused() {
    let mut running = RUNNING.lock();
    running.retain(|forwarder| forwarder.strong_count() > 0);
    running.shrink_to_fit();
}

/// One row for each upstream, however many zones use it.
pub fn upstreams() -> Vec<UpstreamStatus> {
    let running: Vec<_> = RUNNING.lock().iter().filter_map(Weak::upgrade).collect();
    let mut rows = IndexMap::new();
    for forwarder in &running {
        let primaries = forwarder.primaries.iter().map(|target| row(target, false));
        let backups = forwarder.backups.iter().map(|target| row(target, true));
        for row in primaries.chain(backups) {
            let key = (row.address, row.protocol.clone(), row.fallback, row.state);
            let (_, zones) = rows.entry(key).or_insert((row, BTreeSet::new()));
            zones.extend(forwarder.zones.iter().map(ToString::to_string));
        }
    }
    let with_zones = |(row, zones): (UpstreamStatus, BTreeSet<String>)| UpstreamStatus {
        zones: zones.into_iter().collect(),
        ..row
    };
    rows.into_values().map(with_zones).collect()
}

fn row(target: &Target, fallback: bool) -> UpstreamStatus {
    let health = &target.upstream.health;
    let state = if target.is_looping() {
        UpstreamState::Looping
    } else if health.is_down() {
        UpstreamState::Down
    } else if health.failed_probes() > 0 {
        UpstreamState::Failing
    } else {
        UpstreamState::Healthy
    };
    UpstreamStatus {
        address: target.upstream.address,
        protocol: target.upstream.protocol.name().to_owned(),
        fallback,
        state,
        error: health.last_failure().map(|failure| failure.to_string()),
        replies: health.replies(),
        zones: Vec::new(),
    }
}
