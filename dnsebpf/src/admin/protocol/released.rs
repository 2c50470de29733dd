//! The messages of the first release. They are public, so they never change, and every line that
//! they describe still works on the socket.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::status::Status;
pub use crate::observe::transaction::Outcome;

pub const VERSION: u32 = 1;
/// The shortest interval that `top` accepts.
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
    /// `top` or `trace` has started, and counts every query from here on.
    Watching,
    Top(TopFrame),
    Query(TracedQuery),
    /// How many queries `trace` had to leave out.
    Skipped(u64),
    Entry(CacheEntry),
    Flushed(Flushed),
    /// The last line of a complete reply. Without it, the reply was cut short.
    End,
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
    /// Absent for kernel hits, since timing one would add much to its cost.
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
    /// Hits since the entry was last put in the kernel. The count stops at 1,000.
    pub kernel_hits: u32,
    pub answers: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Flushed {
    pub flushed: usize,
}
