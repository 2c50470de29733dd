//! What the Kubernetes API contributes to the configuration.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

pub(super) const CLUSTER_DNS_UNKNOWN: &str = "cluster DNS is not known yet: cluster names fail \
    until --cluster-dns, -upstreamsvc or the Kubernetes API gives it";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// The cluster DNS Service's ClusterIPs.
    pub service_ips: Vec<IpAddr>,
    /// The endpoints of that Service that this node forwards to.
    pub endpoints: Vec<SocketAddr>,
    /// In the order in which they are merged. When two conflict, the earlier wins.
    pub fragments: Vec<Fragment>,
}

/// What else the API says, that decides which fragments apply on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ApiFacts {
    /// Cluster DNS's own Corefile, from the `coredns` ConfigMap.
    pub coredns_corefile: String,
    /// The resources of the `kubernetes` directive that we may not list and watch.
    pub forbidden: Vec<String>,
}

/// A piece of configuration from one key of a ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    /// Identifies the fragment, and stays the same when its text changes.
    pub name: String,
    pub kind: FragmentKind,
    pub text: String,
}

impl Fragment {
    /// Every node keeps every import in memory, so without these limits one large ConfigMap could
    /// make all of them run out of memory.
    pub const MAX_IMPORTS: usize = 2000;
    pub const MAX_IMPORTED_BYTES: usize = 2 << 20;

    /// Why the text was discarded before it reached the loader, if it was.
    pub(super) fn why_dropped(&self) -> Option<&'static str> {
        if self.kind == FragmentKind::ExcessImport {
            Some("imports would add up to more than the limit of 2,000 keys or 2 MiB")
        } else {
            None
        }
    }
}

/// How a fragment's text is read. Only `Corefile` may read the node's files and environment, or
/// open listeners.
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
    /// An import that did not fit within the limits on all imports together. Its text is empty.
    ExcessImport,
}
