//! When each query of a fixed-rate load is due.
//!
//! The load generators of the tests and of the benchmark include this file by its path, so it
//! must use only the standard library.

use std::time::{Duration, Instant};

/// Each time is computed from the start, so a late query does not delay the ones after it.
pub(crate) struct Schedule {
    start: Instant,
    per_second: u32,
    sent: u64,
}

impl Schedule {
    pub(crate) fn new(start: Instant, per_second: u32) -> Self {
        Self {
            start,
            per_second,
            sent: 0,
        }
    }

    pub(crate) fn next_due(&self) -> Instant {
        self.start + Duration::from_secs(self.sent) / self.per_second
    }

    /// Records that the query that was due has been sent.
    pub(crate) fn advance(&mut self) {
        self.sent += 1;
    }
}
