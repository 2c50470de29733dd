//! Reading the table, whether it is in plain or in shared memory.
//!
//! # Reading an entry that may be overwritten
//!
//! The writer never waits for readers. As with a sequence lock, a reader loads an entry's pointer,
//! copies the entry, and loads the pointer again. If the pointer is unchanged, the copy is whole.
//! That takes four orderings:
//!
//! 1. The writer stores an entry before its pointer, with a release store.
//! 2. The writer removes a pointer before it overwrites the entry, with a release fence.
//! 3. The reader loads the pointer before the entry.
//! 4. The reader loads the entry before it loads the pointer again.
//!
//! In userspace, 3 and 4 are acquire fences. BPF on Linux 5.10 has no fence and no acquiring load,
//! and its arm64 JIT lacks the atomic exchanges that could stand in for them. x86-64 keeps loads in
//! order anyway. arm64 does so only if the later load's address is computed from the earlier load's
//! value; a branch between them is not enough. Ordering 3 has such a dependency by nature, and
//! [`zero_after`] adds one for ordering 4.
//!
//! The processor guarantees those dependencies, and the kernel's JIT keeps them. Rust's memory
//! model does not know of them, so in BPF they hold only while the compiler cannot see through
//! `black_box`.

use core::hint::black_box;

use crate::bounded::masked;
use crate::encode::decode;
use crate::table::{ENTRY_WORDS, EntryPointer, HEADER_WORDS, Header, PAGE_SPAN, PAGE_WORDS, WAYS};
use crate::{Key, Reply};

/// Eight bytes of a page.
pub(crate) trait Word {
    fn read(&self) -> u64;
}

pub(crate) trait PageMemory {
    type Word: Word;

    fn words(&self) -> &[Self::Word; PAGE_WORDS];
}

pub(crate) trait BucketMemory {
    /// Returns an empty pointer for a way that does not exist.
    fn pointer(&self, way: usize) -> EntryPointer;

    fn hits(&self, way: usize) -> u16;

    /// Returns the first way whose pointer may lead to a key with this hash, and that pointer.
    #[inline(always)]
    fn find(&self, hash: u64) -> Option<(usize, EntryPointer)> {
        for way in 0..WAYS {
            let pointer = self.pointer(way);
            if pointer.may_hold(hash) {
                return Some((way, pointer));
            }
        }
        None
    }
}

/// Returns zero. A load whose address has this zero added to it happens after the loads that
/// `loaded` was computed from.
#[inline(always)]
pub(crate) fn zero_after(loaded: u64) -> usize {
    acquire_fence();
    (loaded & black_box(0)) as usize
}

/// BPF has no fence. There, the callers rely on address dependencies alone.
#[inline(always)]
fn acquire_fence() {
    #[cfg(not(target_arch = "bpf"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
}

/// Reads one entry. It loads only whole, aligned words, since only those can be loaded atomically.
pub(crate) struct EntryReader<'a, W> {
    words: &'a [W; ENTRY_WORDS],
    /// The XOR of all words read so far. Its value means nothing, but it depends on every load.
    loaded: u64,
}

impl<'a, W: Word> EntryReader<'a, W> {
    /// `offset` is in bytes, and below [`PAGE_SPAN`].
    #[inline(always)]
    pub fn new(page: &'a impl PageMemory<Word = W>, offset: usize) -> Option<Self> {
        acquire_fence();
        let first_word = masked::<{ PAGE_SPAN / 8 - 1 }>(offset / 8);
        let words = page.words()[first_word..].first_chunk()?;
        Some(Self { words, loaded: 0 })
    }

    pub fn at(pages: &'a [impl PageMemory<Word = W>], pointer: EntryPointer) -> Option<Self> {
        Self::new(pages.get(pointer.page())?, pointer.offset())
    }

    #[inline(always)]
    pub fn word(&mut self, index: usize) -> u64 {
        let word = self.words[index].read();
        self.loaded ^= word;
        word
    }

    /// Returns the eight bytes at any byte offset, as a little-endian word.
    #[inline(always)]
    pub fn unaligned_word(&mut self, offset: usize) -> u64 {
        let index = masked::<255>(offset / 8);
        let skipped_bits = offset % 8 * 8;
        let low = self.word(index) >> skipped_bits;
        // This shifts in two steps because a shift by 64 would overflow.
        let high = self.word(index + 1) << 1 << (63 - skipped_bits);
        low | high
    }

    #[inline(always)]
    pub fn header(&mut self) -> Header {
        let mut words = [0; HEADER_WORDS];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(index);
        }
        bytemuck::must_cast(words)
    }

    /// Returns the words of the name, the last of them padded with zeros.
    pub fn name(&mut self, header: &Header) -> impl Iterator<Item = u64> {
        (0..header.name_len().div_ceil(8)).map(|index| self.word(HEADER_WORDS + index))
    }

    /// Fills `words` from the entry's start.
    pub fn copy_to(&mut self, words: &mut [u64]) {
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(index);
        }
    }

    /// Whether `way` still holds `pointer`. If so, all that was read belongs to one whole entry.
    #[inline(always)]
    pub fn is_still_at(
        &self,
        bucket: &impl BucketMemory,
        way: usize,
        pointer: EntryPointer,
    ) -> bool {
        bucket.pointer((way + zero_after(self.loaded)) & 7) == pointer
    }
}

/// Passes every entry of a table through `copy`, except those that are replaced while being read.
pub(crate) fn entries<'a, T>(
    buckets: &'a [impl BucketMemory],
    pages: &'a [impl PageMemory],
    copy: impl Fn(Key, Reply) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    let ways = buckets
        .iter()
        .flat_map(|bucket| (0..WAYS).map(move |way| (bucket, way)));
    let mut buffer = [0; ENTRY_WORDS];
    ways.filter_map(move |(bucket, way)| {
        let pointer = bucket.pointer(way);
        if pointer == EntryPointer::EMPTY {
            return None;
        }
        let mut entry = EntryReader::at(pages, pointer)?;
        let words = buffer.get_mut(..entry.header().entry_len() / 8)?;
        entry.copy_to(words);
        if !entry.is_still_at(bucket, way, pointer) {
            return None;
        }
        let (key, reply) = decode(bytemuck::cast_slice(words))?;
        Some(copy(key, reply))
    })
}
