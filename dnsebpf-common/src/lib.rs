//! Map types and packet logic shared by the daemon and the eBPF programs.
//!
//! Everything here is safe Rust over plain memory, so the code that runs in the kernel also runs
//! in tests and fuzzers. A query goes through a [`Workspace`]: `parse_headers`, `read_query`,
//! `answer`, `turn_around`. A [`Store`] writes the table that `answer` reads.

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
mod outcome;
mod query;
mod statistics;
mod store;
mod table;
mod turn_around;
mod workspace;

pub use address::{Address, CACHE_MAC, FRONT_MAC, Tag};
pub use control::{
    AddressKind, Audience, Control, FORWARDED_SLOT, HOST_SLOT, Interface, MAX_ADDRESSES, MAX_SLOTS,
    PodRole, Steered, UPLINK_MARK,
};
pub use entry::{CLUSTER_DNS_SCOPE, Key, MAX_REPLY_LEN, Reply};
pub use flow::{Connection, ConnectionKey, NeighbourKey, Translation, TranslationKey};
pub use headers::{Packet, Piece, protocol};
pub use outcome::Outcome;
pub use query::Query;
pub use statistics::{HitKey, HitTotals, SIZE_BOUNDS};
pub use store::{Cursor, Store, entries};
pub use table::{Bucket, MAX_PAGES, MIN_PAGES, Page};
pub use turn_around::Departure;
pub use workspace::{Exchange, MAX_LOADED_LEN, Workspace};

/// Changes whenever a pinned map's key or value changes its layout or meaning.
pub const LAYOUT_VERSION: u32 = 1;
