//! Whether a `forward` line's upstreams can be reached, for deciding when to use the fallback.

use std::time::Duration;

use tokio::time::Instant;

use super::Forwarder;
use crate::config::UpstreamOrigin;
use crate::resolve::Block;
use crate::wire::Name;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    /// The primary upstreams are cluster DNS, which the fallback leads to as well.
    pub is_cluster_dns: bool,
    /// How long ago an upstream last replied, to anything. Cluster DNS's backups do not count.
    pub silent_for: Duration,
    /// Every primary upstream has failed its latest probe.
    pub primaries_fail: bool,
    /// So has every backup upstream, if there is any.
    pub all_fail: bool,
    /// They have all failed so many that they count as down.
    pub all_are_down: bool,
}

impl Block {
    /// `None` if no `forward` line takes the name.
    pub(crate) fn reach(&self, name: &Name) -> Option<Reach> {
        Some(self.forwarder_for(name)?.reach())
    }

    pub(in crate::resolve) fn forwarder_for(&self, name: &Name) -> Option<&Forwarder> {
        let mut forwarders = self.chain().forwarders();
        forwarders.find(|forwarder| forwarder.takes(name))
    }
}

impl Forwarder {
    fn reach(&self) -> Reach {
        let primaries = || self.primaries.iter().map(|to| &to.upstream.health);
        let all = || self.all_targets().map(|to| &to.upstream.health);
        let is_cluster_dns = self.is_cluster_dns();
        // The fallback beats a backup only if it leads to the primary upstreams.
        let backups = self.backups.iter().filter(|_| !is_cluster_dns);
        let replies = backups.map(|to| to.upstream.liveness.last_reply());
        let last_reply = replies.fold(self.last_reply(), Option::max);
        Reach {
            is_cluster_dns,
            silent_for: last_reply.map_or(Duration::MAX, |at| at.elapsed()),
            primaries_fail: primaries().all(|health| health.failed_probes() > 0),
            all_fail: all().all(|health| health.failed_probes() > 0),
            all_are_down: all().all(|health| health.is_down()),
        }
    }

    pub(super) fn is_cluster_dns_silent_since(&self, time: Instant) -> bool {
        self.last_reply() < Some(time) && self.is_cluster_dns()
    }

    /// When a primary upstream last replied, to anything.
    pub(super) fn last_reply(&self) -> Option<Instant> {
        let primaries = self.primaries.iter();
        let replies = primaries.filter_map(|to| to.upstream.liveness.last_reply());
        replies.max()
    }

    pub(super) fn is_cluster_dns(&self) -> bool {
        // An empty list does not say where it came from. With backups, it is the built-in Corefile's.
        let has_any = self.all_targets().next().is_some();
        has_any && (self.options.to.iter()).all(|to| to.origin == UpstreamOrigin::ClusterDns)
    }
}
