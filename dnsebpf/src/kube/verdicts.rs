//! Which of this node's pods may be served ahead of the CNI, in the form that the first release
//! made public and saves. It is derived from `findings`.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cni::Cni;
use crate::dataplane::PodRole;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    pub policy: Policy,
    /// A CNI whose policies cannot be read. Every pod but cluster DNS is left to it.
    pub cni: Option<Cni>,
    pub pods: Vec<PodVerdict>,
}

/// How NetworkPolicies are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    Respected,
    /// The operator has passed `--network-policy ignore`.
    Ignored,
    /// Policies are not applied, because we may not read Pods or NetworkPolicies.
    Bypassed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodVerdict {
    /// `namespace/name`
    pub name: String,
    pub ips: Vec<IpAddr>,
    pub verdict: Verdict,
}

/// Whether a pod is served. The variants are ordered from least to most cautious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Served,
    /// A pod of cluster DNS. It is served from the host's resolvers, so that its queries never loop
    /// back to it.
    ClusterDns,
    UnknownPod,
    OtherPolicies(Cni),
    DeniedByPolicy,
}

impl Verdict {
    pub(crate) fn role(self) -> PodRole {
        match self {
            Self::Served => PodRole::Served,
            Self::ClusterDns => PodRole::ClusterDns,
            Self::UnknownPod | Self::OtherPolicies(_) | Self::DeniedByPolicy => PodRole::LeftToCni,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Served => write!(f, "served"),
            Self::ClusterDns => write!(f, "cluster DNS, served from the host's resolvers"),
            Self::UnknownPod => write!(f, "left to the CNI: its Pod is not known yet"),
            Self::OtherPolicies(cni) => write!(f, "left to {cni}, whose policies are not read"),
            Self::DeniedByPolicy => write!(f, "left to the CNI: no NetworkPolicy lets it ask DNS"),
        }
    }
}

impl Verdicts {
    pub fn for_unknown_pod(&self) -> Verdict {
        match (self.cni, self.policy) {
            (Some(cni), _) => Verdict::OtherPolicies(cni),
            (None, Policy::Respected) => Verdict::UnknownPod,
            (None, Policy::Ignored | Policy::Bypassed) => Verdict::Served,
        }
    }

    /// The pod that has this address. While an address passes from one pod to another both may list
    /// it, and then the one with the more cautious verdict is returned.
    pub fn pod_at(&self, ip: IpAddr) -> Option<&PodVerdict> {
        let holders = self.pods.iter().filter(|pod| pod.ips.contains(&ip));
        holders.max_by_key(|pod| pod.verdict)
    }

    pub fn for_address(&self, ip: IpAddr) -> Verdict {
        match (self.pod_at(ip).map(|pod| pod.verdict), self.cni) {
            (None, _) | (Some(Verdict::Served), Some(_)) => self.for_unknown_pod(),
            (Some(verdict), _) => verdict,
        }
    }
}
