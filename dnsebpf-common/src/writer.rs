//! Writing the table, whether it is in plain or in shared memory. A table has one writer.
//!
//! Entries are appended to a ring of pages, and the oldest page is evicted whole. Those of its entries
//! that are in use are appended again, so a flood of new names does not evict them.
//!
//! The pointers to a page are removed one page of writes before it is overwritten, so a reader meets
//! reused memory only after a long stall. `reader.rs` explains how the reader then notices.

use crate::encode::Encoded;
use crate::reader::{BucketMemory, EntryReader, PageMemory};
use crate::table::{EntryPointer, HEADER_WORDS, Hasher, Header, MAX_ENTRY_WORDS, PAGE_SPAN, WAYS};
use crate::{Key, Reply};

/// The entries that are appended again may fill this much of a page. The rest is for new ones.
const MAX_KEPT_BYTES: usize = PAGE_SPAN / 8 * 7;

type Buffer = [u64; MAX_ENTRY_WORDS + HEADER_WORDS];
const EMPTY_BUFFER: Buffer = [0; _];

/// The position in the ring at which the next entry is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// How many times the ring has wrapped around.
    generation: u16,
    page: usize,
    offset: usize,
    now_ns: u64,
}

impl Cursor {
    /// Tells the writer the time on `CLOCK_MONOTONIC`, so that it keeps no expired entry.
    #[doc(hidden)]
    pub fn set_time(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }
}

/// The operations that differ between plain and shared memory.
pub(crate) trait WritableTable {
    fn buckets(&self) -> &[impl BucketMemory];
    fn pages(&self) -> &[impl PageMemory];
    fn seed(&self) -> u64;
    fn cursor(&mut self) -> &mut Cursor;
    /// A reader that sees the pointer must also see everything that was written before it.
    fn set_pointer(&mut self, bucket: usize, way: usize, pointer: EntryPointer);
    fn set_hits(&mut self, bucket: usize, way: usize, hits: u16);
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
    let mut words = EMPTY_BUFFER;
    encoded.write(bytemuck::cast_slice_mut(&mut words));
    let hash = key.hash(table.seed());
    let pointer = append(table, hash, &words, encoded.len());

    let bucket = bucket_index(table, hash);
    let now_ns = table.cursor().now_ns;
    let way = choose_way(table, bucket, hash, now_ns);
    table.set_hits(bucket, way, 0);
    table.set_pointer(bucket, way, pointer);
    true
}

/// Writes the entry of `len` bytes that `words` starts with.
fn append(table: &mut impl WritableTable, hash: u64, words: &Buffer, len: usize) -> EntryPointer {
    let Cursor {
        generation,
        page,
        offset,
        ..
    } = *table.cursor();
    // A header of zeros follows the entry, to mark the end of the page's entries.
    table.write_words(page, offset / 8, &words[..len / 8 + HEADER_WORDS]);
    table.cursor().offset += len;
    EntryPointer::new(hash, generation, page, offset)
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
fn choose_way(table: &impl WritableTable, bucket: usize, hash: u64, now_ns: u64) -> usize {
    let bucket = &table.buckets()[bucket];
    // A reader tries only the first way that matches its hash, so that way must be the one.
    if let Some((way, _)) = bucket.find(hash) {
        return way;
    }
    if let Some(way) = (0..WAYS).find(|&way| bucket.pointer(way) == EntryPointer::EMPTY) {
        return way;
    }
    let worth = |&way: &usize| {
        let header = EntryReader::at(table.pages(), bucket.pointer(way))?.header();
        Some((
            is_in_use(&header, bucket.hits(way), now_ns),
            header.expires_ns,
        ))
    };
    (0..WAYS).min_by_key(worth).unwrap_or_default()
}

fn is_in_use(header: &Header, hits: u16, now_ns: u64) -> bool {
    hits > 0 && header.expires_ns > now_ns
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

/// Removes every pointer into the page, or turns it to a new copy of its entry.
fn evict(table: &mut impl WritableTable, page: usize) {
    let mut offset = 0;
    while let Some((hash, header)) = hash_and_header(table, page, offset) {
        let (bucket, len) = (bucket_index(table, hash), header.entry_len());
        let leads_here = |&way: &usize| {
            let pointer = table.buckets()[bucket].pointer(way);
            pointer.may_hold(hash) && (pointer.page(), pointer.offset()) == (page, offset)
        };
        if let Some(way) = (0..WAYS).find(leads_here) {
            let (hits, cursor) = (table.buckets()[bucket].hits(way), *table.cursor());
            let mut pointer = EntryPointer::EMPTY;
            if is_in_use(&header, hits, cursor.now_ns)
                && cursor.offset + len <= MAX_KEPT_BYTES
                && let Some(words) = copy(table, page, offset, len)
            {
                pointer = append(table, hash, &words, len);
                // So an entry that is no longer asked for makes room after a few turns of the ring.
                table.set_hits(bucket, way, hits / 2);
            }
            table.set_pointer(bucket, way, pointer);
        }
        offset += len;
    }
}

fn copy(table: &impl WritableTable, page: usize, offset: usize, len: usize) -> Option<Buffer> {
    let mut words = EMPTY_BUFFER;
    EntryReader::new(&table.pages()[page], offset)?.copy_to(words.get_mut(..len / 8)?);
    Some(words)
}

/// Returns the key's hash and the header of the entry at `offset`, or `None` past the page's last.
fn hash_and_header(
    table: &impl WritableTable,
    page: usize,
    offset: usize,
) -> Option<(u64, Header)> {
    if offset >= PAGE_SPAN {
        return None;
    }
    let mut entry = EntryReader::new(&table.pages()[page], offset)?;
    let header = entry.header();
    if header.name_len() == 0 {
        return None;
    }
    let hash = Hasher::of_key(table.seed(), header.selector, entry.name(&header));
    Some((hash, header))
}
