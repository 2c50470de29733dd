//! Map types and packet logic shared by the dnsebpf daemon and its eBPF programs.
//!
//! The product is the `dnsebpf` binary. This crate is one of its parts, and is not designed for
//! other users.
//!
//! Everything here is safe Rust, so the code that runs in the kernel also runs in tests and
//! fuzzers.
//!
//! - A packet is handled in a [`Workspace`], by these calls in order: `parse_headers`,
//!   `read_query`, `answer` and `turn_around`.
//! - `answer` reads the kernel's cache, a table of [`Bucket`]s and [`Page`]s that a [`TableWriter`]
//!   fills.
//! - [`Control`] and [`Interface`] hold the daemon's settings for the programs. Each hooked
//!   interface has a *slot*, which is its index in the array of [`Interface`]s.
//! - Those types are plain data, for memory that has one user. The daemon and the programs use
//!   the same maps at the same time, so they use the atomic forms in `shared`. That module is
//!   public only for their sake, and may change in any release.

#![no_std]

mod address;
mod answer;
pub mod bounded;
pub mod checksum;
mod control;
mod encode;
mod entry;
mod flow;
mod headers;
#[cfg(test)]
mod layout_tests;
#[doc(hidden)]
pub mod names;
mod outcome;
mod plain;
mod query;
mod reader;
mod released;
#[cfg(any(not(target_arch = "bpf"), feature = "bpf-atomics"))]
#[doc(hidden)]
pub mod shared;
mod statistics;
mod table;
mod turn_around;
mod workspace;
mod writer;

pub use address::{Address, CACHE_MAC, FRONT_MAC, Tag};
pub use control::{
    AddressKind, Audience, Control, FORWARDED_SLOT, HOST_SLOT, Interface, InterfaceKind,
    MAX_ADDRESSES, MAX_SLOTS, PodRole, Steered, UPLINK_MARK,
};
pub use entry::{CLUSTER_DNS_SCOPE, Key, MAX_REPLY_LEN, Reply};
pub use flow::{Connection, ConnectionKey, NeighbourKey, Translation, TranslationKey};
pub use headers::{Packet, Piece, protocol};
pub use outcome::Outcome;
pub use plain::{TableWriter, entries};
pub use query::Query;
#[doc(hidden)]
pub use released::*;
pub use statistics::{HitKey, HitTotals, SIZE_BOUNDS};
pub use table::{Bucket, MAX_PAGES, MIN_PAGES, Page};
pub use turn_around::Departure;
pub use workspace::{MAX_LOADED_LEN, PREEMPTIBLE_WORKSPACES, Transaction, Workspace};
pub use writer::Cursor;

/// The version of the pinned maps' layout. Two instances share them only if their versions are
/// equal.
///
/// It must change whenever a pinned map's key or value changes its layout or meaning. Tests compare
/// the layout with the files for this version in `dnsebpf-common/layout/`.
pub const LAYOUT_VERSION: u32 = 1;
