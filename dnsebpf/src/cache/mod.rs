//! The cache that all server blocks share, and the copy of it that the kernel answers from.
//!
//! The [`Store`] has one partition for each server block. A partition maps a [`Question`] to an
//! [`Entry`], and [`judge`] decides whether an answer becomes one. The store writes entries through
//! to the kernel's cache, which it knows as a [`Projection`], and withdraws them when they leave.
//!
//! Nothing here does I/O or reads a clock: times are nanoseconds on `CLOCK_MONOTONIC`, passed in.

mod chore;
mod chunked_vec;
mod entry;
mod eviction;
mod map;
mod policy;
pub(crate) mod projection;
mod question;
mod rule;
pub(crate) mod store;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use chore::Chore;
pub use entry::{Entry, Kind, Source};
pub(crate) use eviction::Owner;
pub use policy::{FALLBACK_TTL, Verdict, judge};
pub(crate) use projection::{EntryMut, Publication};
pub use projection::{Presentation, Projection, Scopes};
pub use question::Question;
pub(crate) use rule::{Outdated, Rule};
pub(crate) use store::{Cursor, TableStats};
pub use store::{PartitionId, Retention, Store};

#[doc(hidden)]
pub use crate::released::cache::*;

pub const SECOND: u64 = 1_000_000_000;

/// A duration in nanoseconds, capped so that adding it to a time cannot overflow.
pub fn nanos(duration: std::time::Duration) -> u64 {
    duration.as_nanos().min(u128::from(u64::MAX / 4)) as u64
}
