//! What the caller knows of the cluster. `None` always means "not known".

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::vendors::cilium;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub dns: ClusterDns,
    pub cnis: Cnis,
    pub node_labels: Option<Labels>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub namespace_labels: Option<Labels>,
    pub labels: Labels,
    pub service_account: Option<String>,
    pub service_account_labels: Option<Labels>,
    /// Empty until the pod's status has them.
    pub ips: Vec<IpAddr>,
}

/// The Service of cluster DNS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterDns {
    pub namespace: String,
    pub namespace_labels: Option<Labels>,
    pub name: String,
    pub labels: Option<Labels>,
    /// Its `spec.selector`: the labels that a backend has even if its Pod is not known.
    pub selector: Labels,
    pub cluster_ips: Vec<IpAddr>,
    /// The `targetPort` of UDP port 53, if that is a number. It stands in while there is no backend.
    pub target_port: Option<u16>,
    /// One for each address that a query could be sent to.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub ip: IpAddr,
    /// Where the Service sends UDP port 53.
    pub port: u16,
    /// The names that the Pod's containers give that UDP port.
    pub port_names: Option<Vec<String>>,
    pub pod: Option<Pod>,
    pub is_on_host_network: bool,
}

/// The CNIs that were detected on this node. The others need no detection: their objects say all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cnis {
    pub cilium: Option<Cilium>,
    pub calico: bool,
    pub antrea: bool,
    /// AWS's network policy agent. The VPC CNI alone enforces nothing.
    pub aws: Option<Aws>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cilium {
    /// The entries of cilium-config that [`Self::is_setting`] picks. Empty means the defaults.
    pub settings: Option<Labels>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aws {
    /// Whether aws-node's `NETWORK_POLICY_ENFORCING_MODE` is `strict`.
    pub is_strict: Option<bool>,
}

impl Cilium {
    /// Whether a key of cilium-config bears on policy.
    pub fn is_setting(key: &str) -> bool {
        cilium::is_setting(key)
    }
}
