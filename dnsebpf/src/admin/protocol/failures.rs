//! `failures`. Times are in seconds since 1970.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::observe::Trouble;

#[derive(Debug, Serialize, Deserialize)]
pub struct FailuresRequest {
    pub since: Since,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Since {
    /// By the node's clock, which may differ from the user's.
    Ago(Duration),
    Time(f64),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailuresReply {
    History(Coverage),
    Failure(FailureGroup),
}

/// How much of the time that was asked for a node's history covers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Coverage {
    pub since: f64,
    /// When the daemon started, and the history with it.
    pub begins: f64,
    /// How many of any pod's queries since `since` had to be forgotten, and the time of the latest.
    pub dropped: u64,
    pub dropped_until: Option<f64>,
    /// Since the start. Those that were of a cached failure are missing from the history.
    pub lost_kernel_hits: u64,
    /// How many of the chosen pods the daemon does not answer now.
    pub unserved_pods: usize,
    /// Whether the pod or namespace that was asked for is on the node or in its history.
    pub knows_selection: bool,
}

/// The queries of one pod, for one name, that went wrong in one way.
#[derive(Debug, Serialize, Deserialize)]
pub struct FailureGroup {
    /// `namespace/name`, or failing that an address.
    pub pod: String,
    pub namespace: Option<String>,
    /// `*.PARENT` stands for many names.
    pub name: String,
    pub types: Vec<String>,
    pub kind: Trouble,
    /// Absent for a slow query, and if the pod got no reply from the daemon.
    pub rcode: Option<String>,
    pub handed_back: bool,
    pub cause: String,
    /// Whether the failure was itself a cache hit.
    pub cached: bool,
    pub count: u64,
    /// The trouble was under way at `since`, so `count` is an estimate and `first` is `since`.
    pub approximate: bool,
    pub first: f64,
    pub last: f64,
    pub slowest_us: u64,
}
