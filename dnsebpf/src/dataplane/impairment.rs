//! What can keep a running daemon from answering, and the words for it in logs and `status`.

/// Why the daemon sends queries to the fallback while it is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impairment {
    /// The cluster zone's upstreams do not answer it.
    ClusterDns,
    /// Nor do any of those for outside names.
    Upstreams,
    /// It cannot open a socket.
    Sockets,
    /// It does not get to run often enough to keep up.
    Cpu,
}

impl Impairment {
    pub const ALL: [Self; 4] = [Self::ClusterDns, Self::Upstreams, Self::Sockets, Self::Cpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterDns => "cluster_dns",
            Self::Upstreams => "upstreams",
            Self::Sockets => "sockets",
            Self::Cpu => "cpu",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::ClusterDns => "the daemon gets no answer for the cluster's zone",
            Self::Upstreams => "the daemon cannot reach the upstreams for outside names",
            Self::Sockets => "the daemon cannot open a socket",
            Self::Cpu => "the daemon is short of CPU",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::ClusterDns => {
                "Check that cluster DNS runs and that the node can reach it. A NetworkPolicy on \
                 its pods has to admit the nodes' addresses. Check --cluster-domain too."
            }
            Self::Upstreams => "Check the node's routes and firewall, and its resolv.conf.",
            Self::Sockets => "Raise the limit on open files, for the container or for the node.",
            Self::Cpu => "Raise the pod's CPU request, and remove any CPU limit.",
        }
    }
}
