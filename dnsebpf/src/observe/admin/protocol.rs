//! What crosses the socket: one line of JSON in, and lines of JSON out until it closes.
//!
//! The payloads are also what `--json` prints.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::status::Status;

pub const VERSION: u32 = 1;
/// Of `top`.
pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<T> {
    pub version: u32,
    pub request: T,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Top {
        interval: Duration,
        rows: usize,
    },
    Trace {
        pod: Option<String>,
        name: Option<String>,
    },
    CacheList(Selection),
    CacheFlush(Selection),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Selection {
    /// `None` selects everything.
    pub name: Option<String>,
    pub subdomains: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Error(String),
    Status(Box<Status>),
    /// From here on, no query escapes `top` or `trace` uncounted.
    Watching,
    Top(TopFrame),
    Query(TracedQuery),
    /// How many queries `trace` had to leave out.
    Skipped(u64),
    Entry(CacheEntry),
    Flushed(Flushed),
    /// Tells a whole list from one that was cut short.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    KernelHit,
    /// Answered from the daemon's cache.
    Hit,
    /// Answered by a directive such as `hosts`, with no upstream.
    Local,
    Miss,
    /// Turned away, because the client had more than its share of queries waiting.
    Shed,
}

impl Outcome {
    /// Of a response that the daemon made, by the directive that made it.
    pub fn of(plugin: &str) -> Self {
        match plugin {
            "cache" => Self::Hit,
            "forward" => Self::Miss,
            "admission" => Self::Shed,
            _ => Self::Local,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopFrame {
    pub seconds: f64,
    pub total: Counts,
    /// Kernel hits that came too fast to be attributed. They are not in `total`.
    pub unattributed: u64,
    pub pods: Vec<TopRow>,
    pub names: Vec<TopRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopRow {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub queries: u64,
    pub kernel_hits: u64,
    pub misses: u64,
    pub nxdomain: u64,
    /// Replies that were neither NOERROR nor NXDOMAIN.
    pub errors: u64,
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
    /// Kernel hits are not timed: that would cost a good part of what they do.
    pub latency_us: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CacheEntry {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
    pub rcode: String,
    /// Zero for an entry that is kept to be served stale.
    pub ttl: u32,
    pub in_kernel: bool,
    /// Since the entry was last put in the kernel, which counts to 1,000.
    pub kernel_hits: u32,
    pub answers: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Flushed {
    pub flushed: usize,
}
