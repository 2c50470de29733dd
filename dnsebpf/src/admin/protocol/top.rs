//! `top`

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::released::SHORTEST_INTERVAL;

#[derive(Debug, Serialize, Deserialize)]
pub struct TopRequest {
    pub interval: Duration,
    pub rows: usize,
    pub sort: Option<Sort>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    /// Other nodes are asked too, so it is no error if this one lacks the namespace.
    #[serde(default)]
    pub may_be_absent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    /// The most queries
    #[default]
    Queries,
    /// The most failed and refused queries
    #[value(alias = "errors")]
    Failures,
    /// The longest mean time, of the queries that the kernel did not answer
    Latency,
    /// The most names that do not exist
    Nxdomain,
}

impl Sort {
    /// The greatest comes first.
    pub fn key(self, counts: &Counts) -> (u64, u64) {
        let first = match self {
            Self::Queries => counts.queries,
            Self::Failures => counts.errors,
            Self::Latency => counts.mean_latency_us(),
            Self::Nxdomain => counts.nxdomain,
        };
        (first, counts.queries)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TopReply {
    Top(TopFrame),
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopRow {
    /// Among the names, `*.PARENT` stands for many.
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
    /// Queries that failed, were refused or were handed back.
    pub errors: u64,
    // The first release's daemon sends none of these.
    #[serde(default)]
    pub slow: u64,
    #[serde(default)]
    pub total_latency_us: u64,
    #[serde(default)]
    pub slowest_us: u64,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.queries, other.queries),
            (&mut self.kernel_hits, other.kernel_hits),
            (&mut self.misses, other.misses),
            (&mut self.nxdomain, other.nxdomain),
            (&mut self.errors, other.errors),
            (&mut self.slow, other.slow),
            (&mut self.total_latency_us, other.total_latency_us),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.slowest_us = self.slowest_us.max(other.slowest_us);
    }

    /// Kernel hits are not timed, and so are left out.
    pub fn mean_latency_us(&self) -> u64 {
        self.total_latency_us / self.queries.saturating_sub(self.kernel_hits).max(1)
    }
}
