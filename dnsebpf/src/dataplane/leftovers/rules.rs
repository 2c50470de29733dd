//! node-cache's iptables rules. They are worked around, and never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::{fmt, io};

use crate::dataplane::firewall::{Rule, commented_rules};
use crate::dataplane::{AddressKind, Steering};

const NOTRACK_COMMENT: &str = "NodeLocal DNS Cache: skip conntrack";
const ACCEPT_COMMENT: &str = "NodeLocal DNS Cache: allow DNS traffic";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    notrack: Vec<Rule>,
    accept: Vec<Rule>,
}

impl Rules {
    pub fn find() -> io::Result<Self> {
        let notrack = commented_rules("raw", NOTRACK_COMMENT)?;
        // The filter table can be megabytes long, so it is read only if there are harmful rules.
        let accept = if notrack.is_empty() {
            Vec::new()
        } else {
            commented_rules("filter", ACCEPT_COMMENT)?
        };
        Ok(Self { notrack, accept })
    }

    pub fn is_empty(&self) -> bool {
        self.notrack.is_empty()
    }

    fn is_untracked(&self, ip: IpAddr) -> bool {
        self.notrack.iter().any(|rule| rule.address == Some(ip))
    }

    /// Replaces each fallback that a NOTRACK rule breaks by the first address in `cluster_dns` that
    /// has no such rule. Returns the steered addresses that are left without a fallback.
    pub fn work_around(&self, steering: &mut Steering, cluster_dns: &[IpAddr]) -> Vec<IpAddr> {
        let mut without_fallback = Vec::new();
        for steered in &mut steering.addresses {
            let left_to_proxy = (steered.kind == AddressKind::ClusterIp).then_some(steered.ip);
            let destination = steered.fallback.or(left_to_proxy);
            if !destination.is_some_and(|ip| self.is_untracked(ip)) {
                continue;
            }
            let works =
                |ip: &IpAddr| ip.is_ipv4() == steered.ip.is_ipv4() && !self.is_untracked(*ip);
            steered.fallback = cluster_dns.iter().copied().find(works);
            if steered.fallback.is_none() {
                without_fallback.push(steered.ip);
            }
        }
        without_fallback
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let addresses: BTreeSet<_> = self
            .notrack
            .iter()
            .filter_map(|rule| rule.address)
            .collect();
        let addresses: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
        write!(f, "rules for {}:", addresses.join(", "))?;
        for (comment, rules) in [
            (NOTRACK_COMMENT, &self.notrack),
            (ACCEPT_COMMENT, &self.accept),
        ] {
            let mut counts = BTreeMap::new();
            for rule in rules {
                *counts.entry(&rule.chain).or_insert(0) += 1;
            }
            let chains: Vec<_> = counts
                .iter()
                .map(|(chain, n)| format!("{n} in {chain}"))
                .collect();
            if !chains.is_empty() {
                write!(f, " `{comment}` ({})", chains.join(", "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataplane::SteeredAddress;
    use crate::dataplane::firewall::{Backend, Chain, Family};

    #[test]
    fn only_fallbacks_that_would_be_black_holed_change() {
        let [local, service, ipv6, endpoint] =
            ["169.254.20.10", "10.96.0.10", "fd00::a", "10.244.1.5"].map(|ip| ip.parse().unwrap());
        let (table, name) = ("raw".into(), "PREROUTING".into());
        let chain = Chain {
            backend: Backend::Legacy,
            family: Family::V4,
            table,
            name,
        };
        let rule = |address| Rule {
            chain: chain.clone(),
            address: Some(address),
        };
        let rules = Rules {
            notrack: vec![rule(local), rule(service)],
            accept: Vec::new(),
        };
        let outcome = |cluster_dns: &[IpAddr]| {
            let steered = |ip, kind, fallback| SteeredAddress {
                ip,
                kind,
                scope: 0,
                fallback,
            };
            let addresses = vec![
                steered(local, AddressKind::Local, Some(service)),
                steered(service, AddressKind::ClusterIp, None),
                steered(ipv6, AddressKind::ClusterIp, None),
            ];
            let mut steering = Steering {
                addresses,
                host_resolvers: Vec::new(),
            };
            let without_fallback = rules.work_around(&mut steering, cluster_dns);
            (
                steering
                    .addresses
                    .iter()
                    .map(|a| a.fallback)
                    .collect::<Vec<_>>(),
                without_fallback,
            )
        };
        let detoured = vec![Some(endpoint), Some(endpoint), None];
        assert_eq!(outcome(&[service, ipv6, endpoint]), (detoured, vec![]));
        assert_eq!(outcome(&[service]), (vec![None; 3], vec![local, service]));
    }
}
