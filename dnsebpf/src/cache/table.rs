//! One block's entries of one kind, evicted by the CLOCK (second chance) algorithm.

use indexmap::IndexMap;

use super::{Entry, EntryMut, Projection, Question};
use crate::config::Prefetch;
use crate::wire::Name;

/// What an entry costs beside its body: its bucket, the table's spare room and the allocator's headers.
const ENTRY_OVERHEAD: usize = 2 * size_of::<(u64, Question, Entry)>() + 32;

/// How many entries that are in use an eviction passes over before it takes one anyway.
const MAX_SECOND_CHANCES: usize = 16;

pub(super) fn cost(question: &Question, entry: &Entry) -> usize {
    let aliases = entry.aliases.iter();
    let aliases: usize = aliases
        .map(|name| size_of::<Name>() + name.as_wire().len())
        .sum();
    ENTRY_OVERHEAD + question.name_len() + entry.body.len() + aliases
}

/// The parts of the store that an [`EntryMut`] needs beside its entry.
#[derive(Clone, Copy)]
pub(super) struct EntryContext<'a> {
    pub kernel: Option<&'a dyn Projection>,
    pub prefetch: Option<&'a Prefetch>,
}

#[derive(Default)]
pub(super) struct EntryTable {
    entries: IndexMap<Question, Entry>,
    bytes: usize,
    /// The index at which the last eviction stopped.
    hand: usize,
    pub evictions: u64,
}

impl EntryTable {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn find(&self, question: &Question) -> Option<usize> {
        self.entries.get_index_of(question)
    }

    pub fn entry_mut<'a>(
        &'a mut self,
        index: usize,
        context: EntryContext<'a>,
    ) -> Option<EntryMut<'a>> {
        let (question, entry) = self.entries.get_index_mut(index)?;
        Some(EntryMut {
            question,
            entry,
            kernel: context.kernel,
            prefetch: context.prefetch,
        })
    }

    /// The question must not be in the table already.
    pub fn push(&mut self, question: Question, entry: Entry) -> usize {
        self.bytes += cost(&question, &entry);
        self.entries.insert_full(question, entry).0
    }

    /// Removes an entry. The caller must overwrite or withdraw its copies in the kernel.
    pub fn take(&mut self, index: usize) -> Option<Entry> {
        let (question, entry) = self.entries.swap_remove_index(index)?;
        self.bytes -= cost(&question, &entry);
        if self.entries.capacity() / 3 > self.entries.len() + 16 {
            self.entries.shrink_to(self.entries.len() * 3 / 2);
        }
        Some(entry)
    }

    pub fn remove(&mut self, index: usize, context: EntryContext) {
        if let Some(mut cached) = self.entry_mut(index, context) {
            cached.withdraw(|_| true);
        }
        self.take(index);
    }

    /// Removes one entry, passing over those that were hit since it last looked, here or in the
    /// kernel. So a flood of names that are asked once evicts only its own entries.
    pub fn evict(&mut self, context: EntryContext, now: u64) {
        for second_chances in 0..=MAX_SECOND_CHANCES {
            self.hand = (self.hand + 1) % self.len().max(1);
            let hand = self.hand;
            let Some(mut cached) = self.entry_mut(hand, context) else {
                return;
            };
            cached.absorb_kernel_hits(now);
            let in_use = std::mem::take(&mut cached.entry.usage.referenced);
            if !in_use || !cached.entry.is_fresh(now) || second_chances == MAX_SECOND_CHANCES {
                self.remove(hand, context);
                self.evictions += 1;
                return;
            }
        }
    }

    /// Returns how many entries it removed.
    pub fn retain(
        &mut self,
        context: EntryContext,
        mut keep: impl FnMut(&mut EntryMut) -> bool,
    ) -> usize {
        let before = self.len();
        // Backwards, because a removal moves the last entry into the gap.
        for index in (0..before).rev() {
            if let Some(mut cached) = self.entry_mut(index, context)
                && !keep(&mut cached)
            {
                self.remove(index, context);
            }
        }
        before - self.len()
    }
}
