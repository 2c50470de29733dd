//! The state of every running `forward`'s upstreams, for the operator.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Forwarder;
use super::recent::Summary;
use super::target::Target;
use crate::config::Zone;
use crate::resolve::Routing;

static RUNNING: Mutex<Vec<Weak<Forwarder>>> = Mutex::new(Vec::new());

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub address: SocketAddr,
    pub protocol: String,
    /// Whether it is only a backup, named by the `fallback` option.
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

/// [`UpstreamStatus`] with the fields that a release did not have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FullUpstream {
    #[serde(flatten)]
    pub base: UpstreamStatus,
    /// Those of its zones for which it is only a backup.
    #[serde(default)]
    pub fallback_zones: BTreeSet<String>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub serves_cluster_zone: bool,
}

impl From<UpstreamStatus> for FullUpstream {
    fn from(base: UpstreamStatus) -> Self {
        Self {
            base,
            fallback_zones: BTreeSet::new(),
            summary: Summary::default(),
            serves_cluster_zone: false,
        }
    }
}

/// One row for each address and protocol, however many zones use it.
pub fn upstreams() -> Vec<UpstreamStatus> {
    let running: Vec<_> = RUNNING.lock().iter().filter_map(Weak::upgrade).collect();
    let mut rows = Rows::default();
    running.iter().for_each(|forwarder| rows.add(forwarder));
    rows.finish().map(|row| row.base).collect()
}

impl Routing {
    /// Like [`upstreams`], for this configuration alone.
    pub(crate) fn upstreams(&self, cluster_domain: &Zone) -> Vec<FullUpstream> {
        let (mut rows, mut of_dns_pods) = (Rows::default(), Rows::default());
        let dns_pods = self.cluster_dns_pods.routes().first().map(|it| &it.block);
        for block in &self.blocks {
            if dns_pods.is_none_or(|other| !Arc::ptr_eq(block, other)) {
                block.chain().forwarders().for_each(|it| rows.add(it));
            }
        }
        // The block for cluster DNS's own pods is in no Corefile, and most nodes never use it.
        let forwarders = dns_pods.iter().flat_map(|block| block.chain().forwarders());
        forwarders.for_each(|forwarder| of_dns_pods.add(forwarder));
        for (key, row) in of_dns_pods.0 {
            let status = &row.full.base;
            if status.replies > 0 || status.state != UpstreamState::Healthy {
                rows.0.entry(key).or_insert(row);
            }
        }
        let mut upstreams = Vec::from_iter(rows.finish());
        let has = |it: &FullUpstream, zone: &String| it.base.zones.contains(zone);
        let mut zone = cluster_domain.to_string();
        let mut keys = self.blocks.iter().flat_map(|block| &block.config.keys);
        let has_own_block = keys.any(|key| key.zone == *cluster_domain);
        if !upstreams.iter().any(|it| has(it, &zone)) && !has_own_block {
            zone = ".".to_owned();
        }
        for upstream in &mut upstreams {
            upstream.serves_cluster_zone |= has(upstream, &zone);
        }
        upstreams
    }
}

#[derive(Default)]
struct Rows(IndexMap<(SocketAddr, &'static str), Row>);

struct Row {
    full: FullUpstream,
    primary_zones: BTreeSet<String>,
}

impl Rows {
    fn add(&mut self, forwarder: &Forwarder) {
        let primaries = forwarder.primaries.iter().map(|target| (target, false));
        let backups = forwarder.backups.iter().map(|target| (target, true));
        for (target, is_backup) in primaries.chain(backups) {
            let (upstream, status) = (&target.upstream, status_of(target));
            let key = (upstream.address, upstream.protocol.name());
            let row = self.0.entry(key).or_insert_with(|| Row {
                full: FullUpstream {
                    summary: upstream.recent.summary(),
                    ..status.clone().into()
                },
                primary_zones: BTreeSet::new(),
            });
            // Lines with other settings have their own view of it. The worst is shown.
            let (full, replies) = (&mut row.full, status.replies);
            let most_replies = replies.max(full.base.replies);
            if status.state as u8 > full.base.state as u8 {
                full.base = status;
            }
            full.base.replies = most_replies;
            full.serves_cluster_zone |= !is_backup && forwarder.is_cluster_dns();
            let zones = match is_backup {
                true => &mut full.fallback_zones,
                false => &mut row.primary_zones,
            };
            zones.extend(forwarder.zones.iter().map(ToString::to_string));
        }
    }

    fn finish(self) -> impl Iterator<Item = FullUpstream> {
        self.0.into_values().map(|row| {
            let (mut full, primary) = (row.full, row.primary_zones);
            full.base.fallback = primary.is_empty() && !full.fallback_zones.is_empty();
            full.base.zones = primary.union(&full.fallback_zones).cloned().collect();
            full.fallback_zones.retain(|zone| !primary.contains(zone));
            full
        })
    }
}

fn status_of(target: &Target) -> UpstreamStatus {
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
        fallback: false,
        state,
        error: health.last_failure().map(|failure| failure.to_string()),
        replies: health.replies(),
        zones: Vec::new(),
    }
}
