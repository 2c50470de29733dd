//! `top`

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::released::SHORTEST_INTERVAL;

#[derive(Debug, Serialize, Deserialize)]
pub struct TopRequest {
    pub interval: Duration,
    pub rows: usize,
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
