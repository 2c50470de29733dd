//! The layout of the kernel's cache: buckets of slots that point at entries in a ring of pages.
//!
//! An entry is a [`Header`], the name in whole words, the offset of each TTL, and the records. It
//! never changes while a slot points at it, and a slot's value is never used again soon. So a
//! reader that finds its slot unchanged after copying has copied one whole entry.

use bytemuck::{Pod, Zeroable};

use crate::MAX_REPLY_LEN;

pub(crate) const WAYS: usize = 6;
/// Entries start below this offset in a page.
pub(crate) const PAGE_SPAN: usize = 1 << 16;
/// How far past its start a reader may look: more than any entry's length.
pub(crate) const ENTRY_WINDOW: usize = 2304;
pub(crate) const HEADER_LEN: usize = size_of::<Header>();
/// The shortest record has a root owner and no data.
pub(crate) const MAX_RECORDS: usize = MAX_REPLY_LEN / 11;
/// A record's compressed owner, type, class, TTL and data length.
pub(crate) const RECORD_PREFIX_LEN: usize = 12;
/// Past this a hot entry's cache line is no longer written to.
pub(crate) const MAX_HITS: u16 = 1000;

/// One page is always kept empty, and one is being filled.
pub const MIN_PAGES: usize = 3;
pub const MAX_PAGES: usize = 1 << 11;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bucket {
    pub(crate) slots: [u64; WAYS],
    /// Written by the programs. Two are spare, so that any masked way is in bounds.
    pub(crate) hits: [u16; 8],
}

const _: () = assert!(size_of::<Bucket>() == 64);

#[repr(C, align(8))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page(pub(crate) [u8; PAGE_SPAN + ENTRY_WINDOW]);

/// From the top: 24 bits of the key's hash, 16 of the ring's lap, 11 of page and 13 of word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(pub u64);

impl Slot {
    pub const EMPTY: Self = Self(0);

    pub fn new(hash: u64, lap: u16, page: usize, offset: usize) -> Self {
        Self(Self::mark_of(hash) << 40 | u64::from(lap) << 24 | (page << 13 | (offset / 8)) as u64)
    }

    /// Never zero, so that it matches no empty slot.
    #[inline(always)]
    fn mark_of(hash: u64) -> u64 {
        hash >> 40 | 1
    }

    #[inline(always)]
    pub fn may_hold(self, hash: u64) -> bool {
        self.0 >> 40 == Self::mark_of(hash)
    }

    #[inline(always)]
    pub fn page(self) -> usize {
        (self.0 >> 13) as usize % MAX_PAGES
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as usize % (PAGE_SPAN / 8) * 8
    }
}

pub(crate) const KEEP_TTLS: u8 = 1;
pub(crate) const LOG: u8 = 2;
pub(crate) const ROTATE: u8 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Header {
    pub selector: u64,
    pub expires_ns: u64,
    pub origin: u64,
    /// As on the wire: one question, and the records of each section.
    pub counts: u64,
    pub label: u32,
    pub flags: u16,
    pub udp_size_cap: u16,
    pub body_len: u16,
    /// Where in the body a run of like address records starts, how many it has, and their length.
    pub run_at: u16,
    pub run_count: u8,
    pub run_stride: u8,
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
        HEADER_LEN + self.name_len().next_multiple_of(8)
    }

    #[inline(always)]
    pub fn body_at(&self) -> usize {
        self.ttl_offsets_at() + usize::from(self.records) * 2
    }

    pub fn entry_len(&self) -> usize {
        (self.body_at() + usize::from(self.body_len)).next_multiple_of(8)
    }
}

/// All of a key but its name, in one word.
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

/// Only picks a bucket: whole keys are compared, and a full bucket costs a miss at worst.
pub(crate) struct Hasher(pub u64);

impl Hasher {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

    #[inline(always)]
    pub fn new(seed: u64, selector: u64) -> Self {
        let mut hasher = Self(seed);
        hasher.add(selector);
        hasher
    }

    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        let mixed = (self.0 ^ word).wrapping_mul(Self::ODD);
        self.0 = mixed ^ mixed >> 32;
    }

    #[inline(always)]
    pub fn finish(mut self) -> u64 {
        self.add(0);
        self.0
    }
}
