//! The kernel's projection of the cache. Writing to it takes no system call.

use std::path::Path;

use anyhow::Result;
use aya::maps::MapData;
use dnsebpf_common::{Bucket, Cursor, Key, Page, Reply, Store};
use parking_lot::Mutex;

use super::programs::{BUCKETS, Loaded, PAGES};
use super::shared_memory::SharedMemory;
use crate::clock::now_ns;

/// Bounded: the oldest entries make room for new ones, so one may be gone before it expires.
pub struct KernelCache {
    table: Mutex<Table>,
    seed: u64,
}

struct Table {
    buckets: SharedMemory<Bucket>,
    pages: SharedMemory<Page>,
    cursor: Cursor,
}

impl KernelCache {
    pub(super) fn new(loaded: &mut Loaded) -> Result<Self> {
        let table = Table {
            buckets: SharedMemory::map(loaded.take_array(BUCKETS)?)?,
            pages: SharedMemory::map(loaded.take_array(PAGES)?)?,
            cursor: Cursor::default(),
        };
        Ok(Self {
            table: Mutex::new(table),
            seed: rand::random(),
        })
    }

    /// The hash's seed and the bucket mask.
    pub(super) fn addressing(&self) -> (u64, u32) {
        (self.seed, self.table.lock().buckets.len() as u32 - 1)
    }

    fn with<T>(&self, access: impl FnOnce(&mut Store) -> T) -> T {
        let Table {
            buckets,
            pages,
            cursor,
        } = &mut *self.table.lock();
        access(&mut Store {
            buckets,
            pages,
            cursor,
            seed: self.seed,
        })
    }

    /// False, with any older entry withdrawn, if the reply is too large or malformed.
    pub fn publish(&self, key: &Key, reply: &Reply) -> bool {
        self.with(|store| store.publish(key, reply))
    }

    pub fn withdraw(&self, key: &Key) {
        self.with(|store| store.withdraw(key));
    }

    /// Kernel hits since the entry was published, up to 1,000. `None` if it is not there.
    pub fn hits(&self, key: &Key) -> Option<u32> {
        self.with(|store| store.hits(key))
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

pub(super) fn inherit(directory: &Path) -> Result<Vec<Inherited>> {
    let buckets = SharedMemory::map(MapData::from_pin(directory.join(BUCKETS))?)?;
    let pages = SharedMemory::map(MapData::from_pin(directory.join(PAGES))?)?;
    let now = now_ns();
    let copies = dnsebpf_common::entries(&buckets, &pages, |key, reply| {
        (reply.expires_ns > now).then(|| Inherited {
            name: key.name.into(),
            body: reply.body.into(),
            key: Key { name: &[], ..key },
            reply: Reply { body: &[], ..reply },
        })
    });
    Ok(copies.flatten().collect())
}
