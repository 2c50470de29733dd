//! What has been found so far. These types are part of the admin protocol.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::compare::Summary;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Estimate {
    pub queries: u64,
    /// Those from clients that would be served.
    pub served: u64,
    /// Those that would be answered without waiting for an upstream.
    pub hits: u64,
    /// Those that cluster DNS would not get, less the prefetches that it would.
    pub spared: u64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.queries += other.queries;
        self.served += other.served;
        self.hits += other.hits;
        self.spared += other.spared;
    }
}

/// A question is a name and a type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sampling {
    /// The most comparisons that a node starts in a second.
    pub rate: u32,
    /// The questions that are remembered, and how many of them have been compared.
    pub questions: u64,
    pub compared: u64,
    /// Those whose answers have differed, but not yet for long enough.
    pub undecided: u64,
    /// Comparisons that were put off, because cluster DNS did not reply.
    pub unanswered: u64,
    /// Questions that were dropped for want of room, which makes the estimate too low.
    pub forgotten: u64,
    /// Differences for which the list has no room.
    pub unlisted: u64,
}

impl AddAssign for Sampling {
    fn add_assign(&mut self, other: Self) {
        self.rate = self.rate.max(other.rate);
        self.questions += other.questions;
        self.compared += other.compared;
        self.undecided += other.undecided;
        self.unanswered += other.unanswered;
        self.forgotten += other.forgotten;
        self.unlisted += other.unlisted;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub dnsebpf: Summary,
    /// The directive that answered, and the cause if it failed.
    pub answered_by: String,
    pub error: Option<String>,
    pub cluster_dns: Summary,
}
