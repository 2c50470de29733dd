//! `trace`

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::observe::transaction::Outcome;

/// How often the daemon sends the queries that it has seen.
pub const BATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub struct TraceRequest {
    pub pod: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// Other nodes are asked too, so it is no error if this one lacks the namespace.
    #[serde(default)]
    pub may_be_absent: bool,
    /// Empty for any.
    #[serde(default)]
    pub rcodes: Vec<u16>,
    pub slower_than: Option<Duration>,
    #[serde(default)]
    pub answers: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceReply {
    Query(Box<TracedQuery>),
    /// How many queries had to be left out.
    Skipped(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TracedQuery {
    /// Seconds since 1970.
    pub time: f64,
    pub pod: String,
    pub source: IpAddr,
    pub protocol: String,
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub rcode: String,
    pub outcome: Outcome,
    /// Absent for kernel hits, since timing one would add much to its cost.
    pub latency_us: Option<u64>,
    /// The query took the fallback, and `rcode` is that of a reply that was not sent.
    #[serde(default)]
    pub handed_back: bool,
    /// Why it failed, was refused or was slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Absent unless asked for, and for a kernel hit whose entry has gone since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Vec<String>>,
}
