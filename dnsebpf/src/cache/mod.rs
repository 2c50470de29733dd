//! The cache that all server blocks share, and its projection into the kernel.
//!
//! Nothing here does I/O or reads a clock: times are nanoseconds on `CLOCK_MONOTONIC`, passed in.

mod entry;
mod policy;
mod projection;
mod question;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

pub use entry::{Entry, Kind, Source};
pub use policy::{FALLBACK_TTL, Verdict, judge};
pub use projection::{Presentation, Projection, Scopes, Slot};
pub use question::Question;
pub use store::{PartitionId, Retention, ShelfStats, Store};

pub const SECOND: u64 = 1_000_000_000;

pub fn nanos(duration: std::time::Duration) -> u64 {
    // Far enough for any setting, and safe to add to a time.
    duration.as_nanos().min(u128::from(u64::MAX / 4)) as u64
}
