//! The whole configuration. A reload replaces it in one step.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Block, Endpoint, Timeouts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Config {
    /// No two blocks serve the same zone on the same address and port.
    pub blocks: Vec<Arc<Block>>,
    /// The block that answers cluster DNS's own pods. It forwards to the host's resolvers, never to
    /// cluster DNS.
    pub cluster_dns_pods: Arc<Block>,
    pub addresses: Addresses,
    /// Distinct `/health` listeners.
    pub health: Vec<Endpoint>,
    /// How long to go on answering after SIGTERM: the longest `lameduck` of any block.
    pub lameduck: Duration,
    /// Distinct `/ready` listeners.
    pub ready: Vec<Endpoint>,
    /// `monitor continuously`: `/ready` may fail again after it has once succeeded.
    pub ready_continuously: bool,
    /// Distinct `/metrics` listeners, from `prometheus` and from flags.
    pub metrics: Vec<Endpoint>,
    pub timeouts: Timeouts,
}

/// The addresses that the dataplane steers, and where their queries go without the daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Addresses {
    /// Addresses that exist only on this node, such as 169.254.20.10.
    pub local: Vec<IpAddr>,
    /// The kube-dns ClusterIPs that some block serves.
    pub cluster_ips: Vec<IpAddr>,
    /// Addresses of cluster DNS on port 53, best first. Without the daemon, a query to a local
    /// address goes to the first one of its family.
    pub fallback: Vec<IpAddr>,
    /// Cluster DNS's pods that listen on port 53. The fallback uses one when no Service address
    /// works.
    pub endpoints: Vec<IpAddr>,
    /// The host's own resolvers, without our addresses.
    pub host_resolvers: Vec<IpAddr>,
}

impl Addresses {
    pub fn steered(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.local.iter().chain(&self.cluster_ips).copied()
    }
}
