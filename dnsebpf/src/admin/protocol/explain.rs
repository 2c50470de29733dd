//! `explain`

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::compare::Summary;
use crate::config::Citation;

#[derive(Debug, Serialize, Deserialize)]
pub struct ExplainRequest {
    /// As an application would give it, so it is short unless it ends with a dot.
    pub name: String,
    pub qtype: u16,
    pub pod: Option<String>,
    /// The namespace to assume without `pod`.
    pub namespace: Option<String>,
    /// The address that the pod asks.
    pub server: Option<IpAddr>,
    pub libc: Libc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Libc {
    Glibc,
    Musl,
}

/// The asker comes first, and then each look-up as it ends.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExplainReply {
    Asker(Asker),
    Lookup(Box<Lookup>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asker {
    /// Absent if none was named.
    pub pod: Option<String>,
    pub server: IpAddr,
    pub answered_by: Answerer,
    /// Whether it is served and why, as a clause.
    pub verdict: String,
    pub search: Vec<String>,
    pub ndots: usize,
    /// What was assumed, and what else bears on the answer.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answerer {
    Dnsebpf,
    ClusterDns,
    /// A server of the pod's own choice, which is not asked.
    OtherServer,
}

/// One name of the search list.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub steps: Vec<Step>,
    /// What dnsebpf answers, or would if it served the pod.
    pub answer: Summary,
    /// The least of its TTLs.
    pub ttl: Option<u32>,
    /// Why it failed here, as opposed to upstream.
    pub error: Option<String>,
    pub cluster_dns: ClusterDnsAnswer,
    /// Absent if cluster DNS did not reply.
    pub differs: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterDnsAnswer {
    Reply {
        answer: Summary,
        server: SocketAddr,
        latency_us: u64,
    },
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    /// A directive's name, or `block` for the choice of a server block.
    pub directive: String,
    /// How many look-ups it is nested in, as when a CNAME is followed.
    pub depth: u8,
    pub effect: String,
    pub lines: Vec<Citation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<UpstreamExchange>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CacheState {
    pub in_daemon: bool,
    pub in_kernel: bool,
    pub stale: bool,
    /// The seconds that it has left.
    pub ttl: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpstreamExchange {
    /// Absent if none replied.
    pub address: Option<SocketAddr>,
    pub latency_us: u64,
}

impl ClusterDnsAnswer {
    pub fn answer(&self) -> Option<&Summary> {
        match self {
            Self::Reply { answer, .. } => Some(answer),
            Self::Error(_) => None,
        }
    }
}

impl Lookup {
    /// The answer that the pod gets, if cluster DNS is not needed for it or has replied.
    pub fn answer_from(&self, answerer: Answerer) -> Option<&Summary> {
        match answerer {
            Answerer::ClusterDns => self.cluster_dns.answer(),
            Answerer::Dnsebpf | Answerer::OtherServer => Some(&self.answer),
        }
    }
}
