//! The table in plain memory, which nothing else uses meanwhile, as in tests and fuzzers.

use crate::reader::{self, BucketMemory, PageMemory, Word};
use crate::table::{EntryPointer, PAGE_WORDS, one_more_hit};
use crate::writer::{self, WritableTable};
use crate::{Bucket, Cursor, Key, Outcome, Page, Reply, Workspace};

/// Writes a table in plain memory. For a BPF map, use [`crate::shared::SharedTableWriter`].
pub struct TableWriter<'a> {
    /// The number of buckets must be a power of two.
    pub buckets: &'a mut [Bucket],
    /// The number of pages must be from [`crate::MIN_PAGES`] to [`crate::MAX_PAGES`].
    pub pages: &'a mut [Page],
    pub cursor: &'a mut Cursor,
    pub seed: u64,
}

impl TableWriter<'_> {
    /// Adds or replaces the key's entry. If the reply is too large or malformed, this removes the
    /// key's entry and returns false.
    pub fn publish(&mut self, key: &Key, reply: &Reply) -> bool {
        writer::publish(self, key, reply)
    }

    pub fn withdraw(&mut self, key: &Key) {
        writer::withdraw(self, key);
    }

    pub fn clear(&mut self) {
        writer::clear(self);
    }

    /// Returns how many queries the key's entry has answered, up to 1,000, if it has an entry.
    pub fn hits(&self, key: &Key) -> Option<u32> {
        writer::hits(self, key)
    }
}

/// Passes every entry of a table in plain memory through `copy`.
pub fn entries<'a, T>(
    buckets: &'a [Bucket],
    pages: &'a [Page],
    copy: impl Fn(Key, Reply) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    reader::entries(buckets, pages, copy)
}

impl Workspace {
    /// Replaces the query's message by its reply, and counts the hit. `bucket` is the one that the
    /// query's hash picks, and `page` looks up a page by its number.
    ///
    /// After an error, the parsed packet and the message's header are unchanged.
    #[inline(always)]
    pub fn answer<'a>(
        &mut self,
        bucket: &mut Bucket,
        page: impl FnOnce(u32) -> Option<&'a Page>,
        now_ns: u64,
    ) -> Result<(), Outcome> {
        let way = self.build_reply(bucket, page, now_ns)?;
        if let Some(hits) = one_more_hit(bucket.hits[way]) {
            bucket.hits[way] = hits;
        }
        Ok(())
    }
}

impl Word for u64 {
    #[inline(always)]
    fn read(&self) -> u64 {
        *self
    }
}

impl PageMemory for Page {
    type Word = u64;

    #[inline(always)]
    fn words(&self) -> &[u64; PAGE_WORDS] {
        bytemuck::must_cast_ref(self)
    }
}

impl BucketMemory for Bucket {
    #[inline(always)]
    fn pointer(&self, way: usize) -> EntryPointer {
        match self.pointers.get(way) {
            Some(&pointer) => EntryPointer(pointer),
            None => EntryPointer::EMPTY,
        }
    }

    fn hits(&self, way: usize) -> u16 {
        self.hits[way]
    }
}

impl WritableTable for TableWriter<'_> {
    fn buckets(&self) -> &[impl BucketMemory] {
        &*self.buckets
    }

    fn pages(&self) -> &[impl PageMemory] {
        &*self.pages
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn cursor(&mut self) -> &mut Cursor {
        self.cursor
    }

    fn set_pointer(&mut self, bucket: usize, way: usize, pointer: EntryPointer) {
        self.buckets[bucket].pointers[way] = pointer.0;
    }

    fn set_hits(&mut self, bucket: usize, way: usize, hits: u16) {
        self.buckets[bucket].hits[way] = hits;
    }

    fn write_words(&mut self, page: usize, first_word: usize, words: &[u64]) {
        let page: &mut [u64; PAGE_WORDS] = bytemuck::must_cast_mut(&mut self.pages[page]);
        page[first_word..][..words.len()].copy_from_slice(words);
    }
}
