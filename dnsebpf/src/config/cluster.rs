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

impl Fragment {
    /// Every node holds every import, so without limits one large ConfigMap could end them all.
    pub const MAX_IMPORTS: usize = 1000;
    pub const MAX_IMPORTED_BYTES: usize = 2 << 20;

    pub(super) fn why_dropped(&self) -> Option<&'static str> {
        (self.kind == FragmentKind::ExcessImport)
            .then_some("imports would add up to more than the limit of 1,000 keys or 2 MiB")
    }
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
    /// An import that came past the limits on all of them, and whose text was therefore dropped.
    ExcessImport,
}
