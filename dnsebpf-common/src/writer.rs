//! Writing the table, whether it is in plain or in shared memory. A table has one writer.
//!
//! Entries are appended to a ring of pages, and the oldest page is evicted whole. The pointers to
//! a page are removed one page of writes before it is overwritten, so a reader meets reused memory
//! only after a long stall. `reader.rs` explains how the reader then notices.

use crate::encode::Encoded;
use crate::reader::{BucketMemory, EntryReader, PageMemory};
use crate::table::{EntryPointer, HEADER_WORDS, Hasher, MAX_ENTRY_WORDS, PAGE_SPAN, WAYS};
use crate::{Key, Reply};

/// The position in the ring at which the next entry is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// How many times the ring has wrapped around.
    generation: u16,
    page: usize,
    offset: usize,
}

/// The operations that differ between plain and shared memory.
pub(crate) trait WritableTable {
    fn buckets(&self) -> &[impl BucketMemory];
    fn pages(&self) -> &[impl PageMemory];
    fn seed(&self) -> u64;
    fn cursor(&mut self) -> &mut Cursor;
    /// A reader that sees the pointer must also see everything that was written before it.
    fn set_pointer(&mut self, bucket: usize, way: usize, pointer: EntryPointer);
    fn reset_hits(&mut self, bucket: usize, way: usize);
    /// A reader that sees any of the words must also see every pointer that was set before them.
    fn write_words(&mut self, page: usize, first_word: usize, words: &[u64]);
}

pub(crate) fn publish(table: &mut impl WritableTable, key: &Key, reply: &Reply) -> bool {
    let Some(encoded) = Encoded::new(key, reply) else {
        withdraw(table, key);
        return false;
    };
    if table.cursor().offset >= PAGE_SPAN {
        start_next_page(table);
    }
    let Cursor {
        generation,
        page,
        offset,
    } = *table.cursor();
    let mut words = [0; MAX_ENTRY_WORDS + HEADER_WORDS];
    encoded.write(bytemuck::cast_slice_mut(&mut words));
    // A header of zeros follows the entry, to mark the end of the page's entries.
    table.write_words(page, offset / 8, &words[..encoded.len() / 8 + HEADER_WORDS]);
    table.cursor().offset += encoded.len();

    let hash = key.hash(table.seed());
    let bucket = bucket_index(table, hash);
    let way = choose_way(table, bucket, hash);
    table.reset_hits(bucket, way);
    table.set_pointer(
        bucket,
        way,
        EntryPointer::new(hash, generation, page, offset),
    );
    true
}

pub(crate) fn withdraw(table: &mut impl WritableTable, key: &Key) {
    if let Some((bucket, way)) = find(table, key) {
        table.set_pointer(bucket, way, EntryPointer::EMPTY);
    }
}

pub(crate) fn clear(table: &mut impl WritableTable) {
    for bucket in 0..table.buckets().len() {
        for way in 0..WAYS {
            table.set_pointer(bucket, way, EntryPointer::EMPTY);
        }
    }
}

pub(crate) fn hits(table: &impl WritableTable, key: &Key) -> Option<u32> {
    let (bucket, way) = find(table, key)?;
    Some(table.buckets()[bucket].hits(way).into())
}

fn bucket_index(table: &impl WritableTable, hash: u64) -> usize {
    hash as usize & (table.buckets().len() - 1)
}

/// Returns the bucket and the way that point to the key's entry.
fn find(table: &impl WritableTable, key: &Key) -> Option<(usize, usize)> {
    let hash = key.hash(table.seed());
    let bucket = bucket_index(table, hash);
    let (way, pointer) = table.buckets()[bucket].find(hash)?;
    let mut entry = EntryReader::at(table.pages(), pointer)?;
    let header = entry.header();
    let has_key = header.selector == key.selector() && entry.name(&header).eq(key.name_words());
    has_key.then_some((bucket, way))
}

/// Chooses the way of `bucket` that will point to a new entry.
fn choose_way(table: &impl WritableTable, bucket: usize, hash: u64) -> usize {
    let bucket = &table.buckets()[bucket];
    // A reader tries only the first way that matches its hash, so that way must be the one.
    if let Some((way, _)) = bucket.find(hash) {
        return way;
    }
    if let Some(way) = (0..WAYS).find(|&way| bucket.pointer(way) == EntryPointer::EMPTY) {
        return way;
    }
    let expiry = |&way: &usize| {
        let mut entry = EntryReader::at(table.pages(), bucket.pointer(way))?;
        Some(entry.header().expires_ns)
    };
    (0..WAYS).min_by_key(expiry).unwrap_or_default()
}

/// Moves the cursor to the next page, and evicts the page after that.
fn start_next_page(table: &mut impl WritableTable) {
    let page_count = table.pages().len();
    let cursor = table.cursor();
    cursor.page = (cursor.page + 1) % page_count;
    cursor.offset = 0;
    if cursor.page == 0 {
        cursor.generation = cursor.generation.wrapping_add(1);
    }
    let oldest_page = (cursor.page + 1) % page_count;
    evict(table, oldest_page);
}

/// Removes every pointer into the page.
fn evict(table: &mut impl WritableTable, page: usize) {
    let mut offset = 0;
    while let Some((hash, len)) = hash_and_len(table, page, offset) {
        let bucket = bucket_index(table, hash);
        for way in 0..WAYS {
            if table.buckets()[bucket].pointer(way).page() == page {
                table.set_pointer(bucket, way, EntryPointer::EMPTY);
            }
        }
        offset += len;
    }
}

/// Returns the key's hash and the length of the entry at `offset`, or `None` past the page's last.
fn hash_and_len(table: &impl WritableTable, page: usize, offset: usize) -> Option<(u64, usize)> {
    if offset >= PAGE_SPAN {
        return None;
    }
    let mut entry = EntryReader::new(&table.pages()[page], offset)?;
    let header = entry.header();
    if header.name_len() == 0 {
        return None;
    }
    let hash = Hasher::of_key(table.seed(), header.selector, entry.name(&header));
    Some((hash, header.entry_len()))
}
