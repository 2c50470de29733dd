//! Hosts entries: how they are read, stored and looked up.
//!
//! `builder` turns lines into `entries`, which are a few flat arrays. A `table` is all that one
//! `hosts` directive answers from: its own lines and its file, or else every hosts fragment
//! (`fragments`). `listing` asks a block's tables about a name. Blocks share equal entries and
//! tables, so a file takes its memory once, however many blocks name it. `numbered` adds the line
//! that each entry was written on.

mod builder;
mod entries;
mod fragments;
mod listing;
mod numbered;
mod released;
mod table;

pub(super) use self::builder::EntriesBuilder;
pub(super) use self::fragments::HostFragments;
pub(crate) use self::listing::Listing;
pub(super) use self::numbered::{HostsKey, NumberedEntries};
pub use self::released::HostsAnswer;
pub use self::table::HostTable;

/// About as many records as one reply can hold.
const MAX_ADDRESSES: usize = 2000;
/// Block lists give one address thousands of names, which no reverse look-up needs.
const MAX_REVERSE_NAMES: usize = 100;

pub(super) fn forget_unused() {
    entries::SHARED.forget_unused();
    table::SHARED.forget_unused();
}
