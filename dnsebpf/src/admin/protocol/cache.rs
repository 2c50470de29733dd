//! `cache list` and `cache flush`

use serde::{Deserialize, Serialize};

pub use super::released::{CacheEntry, Flushed, Selection};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListReply {
    Entry(CacheEntry),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlushReply {
    Flushed(Flushed),
}
