//! Which of a block's names go to cluster DNS.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::facts::Facts;
use super::{Block, Upstream, UpstreamOrigin, Zone};

pub(super) struct Destinations {
    /// The addresses by which a Corefile may name cluster DNS.
    cluster_dns: BTreeSet<IpAddr>,
}

impl Destinations {
    pub fn new(facts: &Facts) -> Self {
        let mut cluster_dns = BTreeSet::from_iter(facts.cluster_ips());
        cluster_dns.extend(&facts.cluster.service_ips);
        cluster_dns.extend(facts.cluster_dns().iter().map(|server| server.ip()));
        Self { cluster_dns }
    }

    /// The position of the `forward` that takes `name`, if it leads to cluster DNS.
    pub fn forward_to_cluster_dns(&self, block: &Block, name: &Zone) -> Option<usize> {
        let name = name.wire();
        if (block.kubernetes.as_ref()).is_some_and(|it| it.zones.contains(name)) {
            return None;
        }
        let position = block.forward.iter().position(|it| it.takes(name))?;
        let forward = &block.forward[position];
        let is_cluster_dns = |to: &Upstream| {
            to.origin == UpstreamOrigin::ClusterDns || self.cluster_dns.contains(&to.address.ip())
        };
        // The variable stands for no upstream until cluster DNS is known.
        let awaits_cluster_dns = forward.to.is_empty() && self.cluster_dns.is_empty();
        (awaits_cluster_dns || forward.to.iter().any(is_cluster_dns)).then_some(position)
    }

    pub fn is_cluster_dns(&self, block: &Block, name: &Zone) -> bool {
        self.forward_to_cluster_dns(block, name).is_some()
    }

    pub fn is_cluster_dns_throughout(&self, block: &Block, zone: &Zone) -> bool {
        let inner = boundaries(block).filter(|inner| zone.contains(inner.wire()));
        inner.chain([zone]).all(|it| self.is_cluster_dns(block, it))
    }
}

/// The zones whose names the block may send elsewhere than those of the zone above.
pub(super) fn boundaries(block: &Block) -> impl Iterator<Item = &Zone> {
    let forwarded = block.forward.iter().flat_map(|it| [&it.from, &it.except]);
    let served = block.kubernetes.iter().map(|it| &it.zones);
    forwarded.chain(served).flat_map(|zones| &zones.0)
}
