//! Learns this node's zone from its Node.

use super::limits::Allowance;
use super::object::Object;
use super::query::Query;
use super::resource::Kind;
use super::routing::NodeZone;
use super::table::{Table, WatchState, Watches};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// It is started only once the zone matters, so other clusters need no right to read Nodes.
pub struct ZoneWatch(Table<Option<String>>);

impl ZoneWatch {
    pub fn start(watches: &Watches, node: &str) -> Self {
        // A role from an earlier release lacks this right. That is no fault, since kube-proxy then
        // does the routing.
        let query = Query::all(Kind::Node).named(node).optional();
        Self(watches.table(
            query,
            Allowance::for_small_watch("Cluster DNS is asked at its ClusterIP."),
            |node: Object| Some(node.labels().get(ZONE_LABEL).cloned()),
        ))
    }

    pub fn state(&self) -> WatchState {
        self.0.state()
    }

    pub fn zone(&self) -> NodeZone {
        match self.0.rows().all().next() {
            None => NodeZone::Unknown,
            Some(None) => NodeZone::Unlabelled,
            Some(Some(zone)) => NodeZone::Named(zone.clone()),
        }
    }
}
