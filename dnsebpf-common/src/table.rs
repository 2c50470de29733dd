//! The layout of the kernel's cache: buckets of pointers to entries in a ring of pages.
//!
//! An entry is a [`Header`], the name padded to whole words, the offset of each record's TTL, and
//! the records. An entry never changes while a bucket points to it.
//!
//! The table is two BPF arrays, not a BPF hash map. The daemon maps the arrays into its memory and
//! writes them with no system call, and an entry takes only the room that it needs. A hash map's
//! values all have the largest size, and the kernel may reuse one while a program is reading it.

use bytemuck::{Pod, Zeroable};

use crate::MAX_REPLY_LEN;

/// How many pointers a bucket has. As in a CPU's cache, each of their positions is called a way.
pub(crate) const WAYS: usize = 6;
/// Entries start below this offset in a page.
pub(crate) const PAGE_SPAN: usize = 1 << 16;
/// How many words from an entry's start a reader may look at. Every entry is shorter.
pub(crate) const ENTRY_WORDS: usize = 288;
pub(crate) const PAGE_WORDS: usize = PAGE_SPAN / 8 + ENTRY_WORDS;
pub(crate) const HEADER_LEN: usize = size_of::<Header>();
pub(crate) const HEADER_WORDS: usize = HEADER_LEN / 8;
/// The shortest record, with the root as its owner and no data, takes 11 bytes.
pub(crate) const MAX_RECORDS: usize = MAX_REPLY_LEN / 11;
/// No entry is longer. The padding takes less room than the DNS header and the question's type and
/// class, which an entry leaves out.
pub(crate) const MAX_ENTRY_WORDS: usize = (HEADER_LEN + MAX_REPLY_LEN + MAX_RECORDS * 2) / 8;
/// The length of a record's compressed owner, type, class, TTL and data length.
pub(crate) const RECORD_PREFIX_LEN: usize = 12;
/// Counting stops here, so that CPUs stop contending for a popular entry's cache line.
const MAX_HITS: u16 = 1000;

/// One page is always kept empty and one is being filled, so a third is needed to hold entries.
pub const MIN_PAGES: usize = 3;
pub const MAX_PAGES: usize = 1 << 11;

/// The pointers to the entries whose hashes pick this bucket. It fills one cache line.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bucket {
    pub(crate) pointers: [u64; WAYS],
    /// The programs count each way's hits here. Two are spare, so that `way & 7` is in bounds.
    pub(crate) hits: [u16; 8],
}

const _: () = assert!(size_of::<Bucket>() == 64);

/// Returns the count to store after a hit, or `None` if counting has stopped.
#[inline(always)]
pub(crate) fn one_more_hit(hits: u16) -> Option<u16> {
    if hits < MAX_HITS {
        Some(hits + 1)
    } else {
        None
    }
}

/// Entries, one after another. A header of zeros follows the last.
#[repr(C, align(8))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page([u8; PAGE_WORDS * 8]);

/// Says where an entry is. From the top, its bits are: 24 of the key's hash, 16 of the ring's
/// generation, 11 of the page's number, and 13 of the offset in words.
///
/// Thanks to the generation, a value comes back only after the ring has wrapped 65,536 times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct EntryPointer(pub u64);

impl EntryPointer {
    pub const EMPTY: Self = Self(0);

    pub fn new(hash: u64, generation: u16, page: usize, offset: usize) -> Self {
        let position = (page << 13 | (offset / 8)) as u64;
        Self(Self::hash_bits(hash) << 40 | u64::from(generation) << 24 | position)
    }

    /// The result is never zero, so that no hash matches an empty pointer.
    #[inline(always)]
    fn hash_bits(hash: u64) -> u64 {
        hash >> 40 | 1
    }

    /// Whether the entry's key may have this hash.
    #[inline(always)]
    pub fn may_hold(self, hash: u64) -> bool {
        self.0 >> 40 == Self::hash_bits(hash)
    }

    #[inline(always)]
    pub fn page(self) -> usize {
        (self.0 >> 13) as usize % MAX_PAGES
    }

    /// Returns the offset in the page, in bytes.
    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as usize % (PAGE_SPAN / 8) * 8
    }
}

// These are the bits of `Header::options`. Each stands for the field of `Reply` with its name.
pub(crate) const KEEP_TTLS: u8 = 1;
pub(crate) const LOG: u8 = 2;
pub(crate) const ROTATE: u8 = 4;

/// The start of an entry. [`crate::Reply`] describes the fields that it has too.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Header {
    /// See [`selector`].
    pub selector: u64,
    pub expires_ns: u64,
    pub origin: u64,
    /// The four section counts of the DNS header, as they are on the wire.
    pub counts: u64,
    pub label: u32,
    pub flags: u16,
    pub udp_size_cap: u16,
    pub body_len: u16,
    /// The offset in the body of the run of address records that is rotated.
    pub run_at: u16,
    /// How many records the run has.
    pub run_count: u8,
    /// The length of each of the run's records.
    pub run_stride: u8,
    /// How many records the body has.
    pub records: u8,
    pub options: u8,
}

impl Header {
    #[inline(always)]
    pub fn name_len(&self) -> usize {
        usize::from(self.selector as u8)
    }

    #[inline(always)]
    pub fn ttl_offsets_at(&self) -> usize {
        // Unlike `next_multiple_of`, this compiles to no branch.
        HEADER_LEN + ((self.name_len() + 7) & !7)
    }

    #[inline(always)]
    pub fn body_at(&self) -> usize {
        self.ttl_offsets_at() + usize::from(self.records) * 2
    }

    pub fn entry_len(&self) -> usize {
        (self.body_at() + usize::from(self.body_len)).next_multiple_of(8)
    }
}

/// Packs the name's length and all other parts of a key into one word, which is compared at once.
#[inline(always)]
pub(crate) fn selector(
    name_len: usize,
    qtype: u16,
    dnssec_ok: bool,
    checking_disabled: bool,
    scope: u8,
) -> u64 {
    name_len as u64
        | u64::from(scope) << 8
        | u64::from(qtype) << 16
        | u64::from(dnssec_ok) << 32
        | u64::from(checking_disabled) << 33
}

/// A fast hash that takes a word at a time. It need not resist collisions: whole keys are
/// compared, and a full bucket costs a miss at worst.
pub(crate) struct Hasher(pub u64);

impl Hasher {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

    pub fn of_key(seed: u64, selector: u64, name_words: impl Iterator<Item = u64>) -> u64 {
        let mut hasher = Self::new(seed, selector);
        name_words.for_each(|word| hasher.add(word));
        hasher.finish()
    }

    #[inline(always)]
    pub fn new(seed: u64, selector: u64) -> Self {
        let mut hasher = Self(seed);
        hasher.add(selector);
        hasher
    }

    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        let mixed = (self.0 ^ word).wrapping_mul(Self::MULTIPLIER);
        self.0 = mixed ^ mixed >> 32;
    }

    #[inline(always)]
    pub fn finish(mut self) -> u64 {
        self.add(0);
        self.0
    }
}
