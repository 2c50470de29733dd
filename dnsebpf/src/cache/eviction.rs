//! Which entry of a full table makes room.
//!
//! As in S3-FIFO, names that were asked only once go first, so a scan cannot flush the cache. Each
//! entry also has an owner, so that one client's scan does not evict another's new names either.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::Entry;
use crate::client::ClientId;

/// How many entries an eviction chooses among. Sampling needs no queue.
pub(super) const SAMPLES: usize = 16;
/// This many samples that are [`Class::UnusedOfDominant`] show a scan.
pub(super) const UNUSED_IN_SCAN: usize = 3;

/// The client whose miss first brought an entry in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner(u32);

impl Owner {
    /// Has what an earlier instance left, which was everyone's.
    pub(super) const DAEMON: Self = Self(0);
    /// Interfaces' indices never have this bit.
    const ADDRESS: u32 = 1 << 31;
    /// Addresses can be forged, so they are folded into a few owners.
    const ADDRESS_OWNERS: u64 = 64;

    pub fn of(client: ClientId) -> Self {
        match client {
            ClientId::Interface(index) => Self(index),
            ClientId::Address(address) => {
                let hash = FixedState::default().hash_one(address);
                Self(Self::ADDRESS | (hash % Self::ADDRESS_OWNERS) as u32)
            }
            ClientId::Daemon => Self::DAEMON,
        }
    }
}

/// Of two entries, the one of the later class is evicted. An owner *dominates* a table if it has over
/// half of it, and an entry is *unused* if it has never been hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Used,
    /// Those of larger owners go first.
    Unused {
        owned: u32,
    },
    UsedOfDominant,
    Expired,
    UnusedOfDominant,
    ExpiredOfDominant,
}

/// Within a class, the entry that was used longest ago is evicted.
pub(super) type Expendability = (Class, Reverse<u32>);

/// How many of a table's entries each client owns.
#[derive(Default)]
pub(super) struct Shares(HashMap<Owner, u32>);

impl Shares {
    pub fn add(&mut self, owner: Owner) {
        *self.0.entry(owner).or_default() += 1;
    }

    pub fn remove(&mut self, owner: Owner) {
        match self.0.get_mut(&owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(&owner)),
        }
    }

    /// The entry's kernel hits must have been absorbed.
    pub fn expendability(&self, entry: &Entry, table_len: usize, now: u64) -> Expendability {
        let owned = self.0.get(&entry.owner).copied().unwrap_or(0);
        let is_dominant = owned as usize * 2 > table_len && entry.owner != Owner::DAEMON;
        let class = match (entry.is_fresh(now), entry.usage.streak > 0, is_dominant) {
            (true, true, false) => Class::Used,
            (true, false, false) => Class::Unused { owned },
            (true, true, true) => Class::UsedOfDominant,
            (false, _, false) => Class::Expired,
            (true, false, true) => Class::UnusedOfDominant,
            (false, _, true) => Class::ExpiredOfDominant,
        };
        (class, Reverse(entry.last_used_s()))
    }
}
