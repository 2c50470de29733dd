//! How a routing answers for the cluster's zone, address by address.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::join_all;

use super::probe::{Probe, ProbeOutcome};
use super::{Routing, View};
use crate::cache::PartitionId;
use crate::config::Zone;
use crate::wire::Query;

/// A place where queries arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listener {
    Steered(IpAddr),
    Host(SocketAddr),
}

impl std::fmt::Display for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Steered(ip) => ip.fmt(f),
            Self::Host(address) => address.fmt(f),
        }
    }
}

pub(crate) type Coverage = BTreeMap<Listener, ProbeOutcome>;

pub(crate) fn first_failure(coverage: &Coverage) -> Option<String> {
    coverage.values().find_map(|outcome| match outcome {
        ProbeOutcome::Failed(cause) => Some(cause.clone()),
        _ => None,
    })
}

/// Where Services' names are. It is probed too, if it has a block of its own.
pub(crate) fn services_zone(domain: &Zone) -> Zone {
    format!("svc.{domain}").parse().unwrap_or(domain.clone())
}

impl Routing {
    /// Whether a pod that asked a steered address for a name in `domain` would get an answer,
    /// NOERROR or NXDOMAIN. Neither the cache nor a backup upstream counts. It takes a second at
    /// most.
    pub async fn can_answer(&self, domain: &Zone) -> bool {
        self.failure_to_answer(domain).await.is_none()
    }

    /// The cause, if [`Self::can_answer`] is false.
    pub(crate) async fn failure_to_answer(&self, domain: &Zone) -> Option<String> {
        first_failure(&self.steered_coverage(domain).await)
    }

    pub(crate) async fn steered_coverage(&self, domain: &Zone) -> Coverage {
        self.probe(self.steered_listeners(), domain).await
    }

    /// Probes `domain` at the steered addresses and at the host's sockets.
    pub(crate) async fn coverage(&self, domain: &Zone) -> Coverage {
        let host = self.host.iter();
        let host = host.map(|(address, view)| (Listener::Host(*address), view));
        self.probe(self.steered_listeners().chain(host), domain)
            .await
    }

    fn steered_listeners(&self) -> impl Iterator<Item = (Listener, &Arc<View>)> {
        let steered = self.steered.iter();
        steered.map(|(ip, view)| (Listener::Steered(*ip), view))
    }

    /// Probes each block once, however many listeners lead to it.
    async fn probe(
        &self,
        listeners: impl Iterator<Item = (Listener, &Arc<View>)>,
        domain: &Zone,
    ) -> Coverage {
        let listeners: Vec<_> = listeners.collect();
        let services = services_zone(domain);
        let questions = [domain, &services].map(Probe::question);
        let mut probes = BTreeMap::new();
        for question in &questions {
            for &(_, view) in &listeners {
                if let Some(block) = block_for(view, question) {
                    probes.entry(block).or_insert_with(|| {
                        let probe = Probe {
                            own_addresses: self.addresses_leading_to(block, question),
                            ..Probe::default()
                        };
                        probe.run(view.clone(), question.clone())
                    });
                }
            }
        }
        let (blocks, probes): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
        let outcomes: BTreeMap<_, _> = blocks.into_iter().zip(join_all(probes).await).collect();

        let mut coverage = Coverage::new();
        for (listener, view) in listeners {
            let [apex, services] = questions
                .each_ref()
                .map(|question| block_for(view, question).map(|block| &outcomes[&block]));
            let outcome = match (apex, services) {
                (_, Some(failed @ ProbeOutcome::Failed(_))) => failed.clone(),
                (Some(outcome), _) | (None, Some(outcome)) => outcome.clone(),
                (None, None) if self.is_cluster_dns(listener) => {
                    ProbeOutcome::Failed("no server block takes it".to_owned())
                }
                (None, None) => ProbeOutcome::NotServed,
            };
            coverage.insert(listener, outcome);
        }
        coverage
    }

    /// Whether cluster DNS would answer at this address without us. Its ClusterIP is the first of
    /// its family. Any others come from `bind`, and may be meant for other zones.
    fn is_cluster_dns(&self, listener: Listener) -> bool {
        let Listener::Steered(ip) = listener else {
            return false;
        };
        let mut cluster_ips = self.config.addresses.cluster_ips.iter();
        cluster_ips.find(|first| first.is_ipv4() == ip.is_ipv4()) == Some(&ip)
    }

    /// Where a query that the daemon sent would come back to `block`. ClusterIPs are not among
    /// them, since the daemon's own queries to those go to kube-proxy.
    fn addresses_leading_to(&self, block: PartitionId, question: &Query) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for (ip, view) in &self.steered {
            if let Some(route) = view.route(question)
                && route.block.partition == block
                && self.config.addresses.local.contains(ip)
            {
                let keys = route.block.config.keys.iter();
                addresses.extend(keys.map(|key| SocketAddr::new(*ip, key.port)));
            }
        }
        for (address, view) in &self.host {
            if block_for(view, question) == Some(block) {
                addresses.push(*address);
            }
        }
        addresses
    }
}

fn block_for(view: &View, question: &Query) -> Option<PartitionId> {
    Some(view.route(question)?.block.partition)
}
