//! An answered query, as metrics, logs and traces see it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::wire::{Flags, Query, ResponseCode};

/// One query and its reply.
pub struct Transaction<'a> {
    pub client: &'a Client,
    pub query: &'a Query,
    pub query_len: usize,
    pub rcode: ResponseCode,
    pub reply_flags: Flags,
    pub reply_len: usize,
    pub duration: Duration,
}

/// Where an answer came from. It is part of the admin protocol.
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
