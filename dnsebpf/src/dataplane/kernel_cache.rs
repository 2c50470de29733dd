//! The copy of the cache that the programs answer from. Writing to it takes no system call.

use std::path::Path;

use anyhow::Result;
use aya::maps::MapData;
use dnsebpf_common::shared::{self, SharedBucket, SharedPage, SharedTableWriter};
use dnsebpf_common::{Cursor, Key, Reply};
use parking_lot::Mutex;

use super::programs::{BUCKETS, LoadedObject, PAGES};
use super::shared_memory::SharedMemory;
use crate::clock::now_ns;

/// The kernel's cache, which has a fixed size. The oldest entries that have had no hit make room for
/// new ones, so one may go before it expires.
pub struct KernelCache {
    buckets: SharedMemory<SharedBucket>,
    pages: SharedMemory<SharedPage>,
    /// Whoever holds this lock is the table's one writer.
    cursor: Mutex<Cursor>,
    seed: u64,
}

impl KernelCache {
    pub(super) fn new(object: &mut LoadedObject) -> Result<Self> {
        Ok(Self {
            buckets: SharedMemory::map(object.take_array(BUCKETS)?)?,
            pages: SharedMemory::map(object.take_array(PAGES)?)?,
            cursor: Mutex::default(),
            seed: rand::random(),
        })
    }

    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    pub(super) fn bucket_mask(&self) -> u32 {
        self.buckets.len() as u32 - 1
    }

    fn with_writer<T>(&self, access: impl FnOnce(&mut SharedTableWriter) -> T) -> T {
        access(&mut SharedTableWriter {
            buckets: &self.buckets,
            pages: &self.pages,
            cursor: &mut self.cursor.lock(),
            seed: self.seed,
        })
    }

    /// Adds or replaces the key's entry. If the reply is too large or malformed, this removes the
    /// key's entry and returns false.
    pub fn publish(&self, key: &Key, reply: &Reply) -> bool {
        self.with_writer(|writer| {
            writer.cursor.set_time(now_ns());
            writer.publish(key, reply)
        })
    }

    pub fn withdraw(&self, key: &Key) {
        self.with_writer(|writer| writer.withdraw(key));
    }

    /// Returns the kernel's hits since the entry was published, up to 1,000, if it is still there.
    /// Each turn of the ring halves the count.
    pub fn hits(&self, key: &Key) -> Option<u32> {
        self.with_writer(|writer| writer.hits(key))
    }
}

/// An entry of an earlier instance. Its scope and label are that instance's.
pub struct Inherited {
    name: Box<[u8]>,
    body: Box<[u8]>,
    key: Key<'static>,
    reply: Reply<'static>,
}

impl Inherited {
    pub fn key(&self) -> Key<'_> {
        Key {
            name: &self.name,
            ..self.key
        }
    }

    pub fn reply(&self) -> Reply<'_> {
        Reply {
            body: &self.body,
            ..self.reply
        }
    }
}

/// Copies the unexpired entries from the maps that are pinned in `directory`.
pub(super) fn inherit(directory: &Path) -> Result<Vec<Inherited>> {
    let buckets = SharedMemory::map(MapData::from_pin(directory.join(BUCKETS))?)?;
    let pages = SharedMemory::map(MapData::from_pin(directory.join(PAGES))?)?;
    let now = now_ns();
    let copies = shared::entries(&buckets, &pages, |key, reply| {
        (reply.expires_ns > now).then(|| Inherited {
            name: key.name.into(),
            body: reply.body.into(),
            key: Key { name: &[], ..key },
            reply: Reply { body: &[], ..reply },
        })
    });
    Ok(copies.flatten().collect())
}
