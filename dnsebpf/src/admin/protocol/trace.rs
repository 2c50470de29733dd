//! `trace`

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::observe::transaction::Outcome;

#[derive(Debug, Serialize, Deserialize)]
pub struct TraceRequest {
    pub pod: Option<String>,
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceReply {
    Query(TracedQuery),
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
}
