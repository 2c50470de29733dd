//! What `dnsebpf status` reports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::config::LeftToClusterDns;
use crate::dataplane::{HostStatus, Mode};
use crate::kube::{Policy, Ruling, Selection};
use crate::resolve::forward::{FullUpstream, UpstreamStatus};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status<Upstream = UpstreamStatus> {
    pub version: String,
    pub uptime_seconds: u64,
    pub state: State,
    /// The addresses that are steered.
    pub addresses: Vec<IpAddr>,
    pub queries: Queries,
    pub cache: CacheUse,
    pub interfaces: Vec<Interface>,
    pub upstreams: Vec<Upstream>,
    pub sources: Vec<Source>,
    /// Absent with the dataplane off.
    pub network_policy: Option<Policy>,
    pub problems: Vec<Problem>,
}

/// [`Status`] with the fields that a release did not have. An earlier daemon sends none of them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FullStatus {
    #[serde(flatten)]
    pub base: Status<FullUpstream>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub left_to_cluster_dns: Vec<LeftToClusterDns>,
    /// When the version in use of each source came into force, in RFC 3339. Besides `sources`, it
    /// has what those refer to, such as imported files.
    #[serde(default)]
    pub source_times: BTreeMap<String, String>,
    /// Absent with the dataplane off.
    #[serde(default)]
    pub host: Option<HostStatus>,
    /// Absent where none is in use.
    #[serde(default)]
    pub socket_balancer: Option<SocketBalancer>,
    #[serde(default)]
    pub pods: Vec<PodStatus>,
    /// Whether policy lets us serve the host at the ClusterIP. Absent with the dataplane off.
    #[serde(default)]
    pub host_verdict: Option<VerdictStatus>,
    #[serde(default)]
    pub cnis: Vec<DetectedCni>,
    #[serde(default)]
    pub selection: Selection,
    #[serde(default)]
    pub missing_rights: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PodStatus {
    pub interface: String,
    pub pod: Option<String>,
    #[serde(flatten)]
    pub verdict: VerdictStatus,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct VerdictStatus {
    pub served: bool,
    #[serde(flatten)]
    pub ruling: Ruling,
}

impl From<Ruling> for VerdictStatus {
    fn from(ruling: Ruling) -> Self {
        Self {
            served: ruling.reason.is_served(),
            ruling,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DetectedCni {
    pub name: String,
    pub shown_by: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SocketBalancer {
    /// Whose sockets it translates, in words.
    pub sockets: String,
    /// How many addresses of cluster DNS's pods count as its ClusterIP, and how many did not fit.
    pub endpoints: usize,
    pub endpoints_left_out: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Serving,
    Stopping,
    /// Misses for the ClusterIPs are left to cluster DNS for as long as it fails our probes.
    WaitingForClusterDns,
    /// Some pods' queries do not reach the cache.
    Bypassed,
    DataplaneOff,
}

/// Counts since the daemon started.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Queries {
    pub kernel_hits: u64,
    pub userspace_hits: u64,
    pub misses: u64,
}

impl Queries {
    /// It saturates, since the counts may come from a node that is not to be trusted.
    pub(crate) fn total(&self) -> u64 {
        let hits = self.kernel_hits.saturating_add(self.userspace_hits);
        hits.saturating_add(self.misses)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CacheUse {
    pub entries: usize,
    pub bytes: usize,
    pub budget_bytes: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub pod: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub hooked: bool,
    /// Whether its queries are answered here. A hooked pod may be left to the CNI.
    pub served: bool,
    pub xdp: bool,
    /// Why it is not hooked, or not served as other pods are.
    pub reason: Option<String>,
    /// DNS packets to a steered address.
    pub packets: u64,
    /// Where it sends DNS instead of to us, if it is taken to be bypassing the cache.
    pub bypassing_to: Option<IpAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    /// A word for scripts to match.
    pub kind: String,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(kind: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            message: message.into(),
            remedy: remedy.into(),
        }
    }
}
