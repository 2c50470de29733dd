//! The table in shared memory. `reader.rs` explains the orderings.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64, fence};

use crate::reader::{self, BucketMemory, PageMemory, Word};
use crate::table::{EntryPointer, PAGE_WORDS, WAYS, one_more_hit};
use crate::writer::{self, WritableTable};
use crate::{Cursor, Key, Outcome, Reply, Workspace};

/// The shared form of [`crate::Bucket`].
#[repr(C)]
#[derive(Default)]
pub struct SharedBucket {
    pub(crate) pointers: [AtomicU64; WAYS],
    pub(crate) hits: [AtomicU16; 8],
}

/// The shared form of [`crate::Page`].
#[repr(C)]
pub struct SharedPage([AtomicU64; PAGE_WORDS]);

impl Default for SharedPage {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; PAGE_WORDS])
    }
}

/// Writes a table that others read meanwhile. Its fields and methods are those of
/// [`crate::TableWriter`]. A table must have one writer at a time, and always the same cursor.
pub struct SharedTableWriter<'a> {
    pub buckets: &'a [SharedBucket],
    pub pages: &'a [SharedPage],
    pub cursor: &'a mut Cursor,
    pub seed: u64,
}

impl SharedTableWriter<'_> {
    pub fn publish(&mut self, key: &Key, reply: &Reply) -> bool {
        writer::publish(self, key, reply)
    }

    pub fn withdraw(&mut self, key: &Key) {
        writer::withdraw(self, key);
    }

    pub fn hits(&self, key: &Key) -> Option<u32> {
        writer::hits(self, key)
    }
}

/// Passes every entry of a table through `copy`, while another process may be writing the table.
/// An entry that is replaced while it is being read is left out.
pub fn entries<'a, T>(
    buckets: &'a [SharedBucket],
    pages: &'a [SharedPage],
    copy: impl Fn(Key, Reply) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    reader::entries(buckets, pages, copy)
}

impl Workspace {
    /// As [`Self::answer`], from a table that the daemon may be writing.
    #[doc(hidden)]
    #[inline(always)]
    pub fn answer_shared<'a>(
        &mut self,
        bucket: &SharedBucket,
        page: impl FnOnce(u32) -> Option<&'a SharedPage>,
        now_ns: u64,
    ) -> Result<(), Outcome> {
        let way = self.build_reply(bucket, page, now_ns)?;
        // Two CPUs may count at once and lose a hit. The count only has to show popularity.
        if let Some(hits) = one_more_hit(bucket.hits(way)) {
            bucket.hits[way].store(hits, Relaxed);
        }
        Ok(())
    }
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn read(&self) -> u64 {
        self.load(Relaxed)
    }
}

impl PageMemory for SharedPage {
    type Word = AtomicU64;

    #[inline(always)]
    fn words(&self) -> &[AtomicU64; PAGE_WORDS] {
        &self.0
    }
}

impl BucketMemory for SharedBucket {
    #[inline(always)]
    fn pointer(&self, way: usize) -> EntryPointer {
        match self.pointers.get(way) {
            Some(pointer) => EntryPointer(pointer.load(Relaxed)),
            None => EntryPointer::EMPTY,
        }
    }

    #[inline(always)]
    fn hits(&self, way: usize) -> u16 {
        self.hits[way].load(Relaxed)
    }
}

impl WritableTable for SharedTableWriter<'_> {
    fn buckets(&self) -> &[impl BucketMemory] {
        self.buckets
    }

    fn pages(&self) -> &[impl PageMemory] {
        self.pages
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn cursor(&mut self) -> &mut Cursor {
        self.cursor
    }

    fn set_pointer(&mut self, bucket: usize, way: usize, pointer: EntryPointer) {
        self.buckets[bucket].pointers[way].store(pointer.0, Release);
    }

    fn set_hits(&mut self, bucket: usize, way: usize, hits: u16) {
        self.buckets[bucket].hits[way].store(hits, Relaxed);
    }

    fn write_words(&mut self, page: usize, first_word: usize, words: &[u64]) {
        fence(Release);
        let space = &self.pages[page].0[first_word..][..words.len()];
        for (shared, &word) in space.iter().zip(words) {
            shared.store(word, Relaxed);
        }
    }
}
