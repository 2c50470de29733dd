//! What the Kubernetes API contributes to the configuration.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// The cluster DNS Service's ClusterIPs.
    pub service_ips: Vec<IpAddr>,
    /// Its ready endpoints.
    pub endpoints: Vec<SocketAddr>,
    /// In merge order: of two that conflict, the earlier wins.
    pub fragments: Vec<Fragment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    /// Unique, and the same from one version of the text to the next.
    pub name: String,
    pub kind: FragmentKind,
    pub text: String,
}

/// All but `Corefile` are kept from the node's files and environment, and open no listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FragmentKind {
    /// Replaces the built-in Corefile.
    Corefile,
    StubDomains,
    UpstreamNameservers,
    /// Server blocks.
    Servers,
    /// Directives for the root, cluster and reverse zones' blocks.
    Override,
    /// The lines of a hosts file.
    Hosts,
    /// `Servers` or `Hosts`, whichever the text is.
    Import,
}
