//! One block's entries of one kind, evicted by the CLOCK (second chance) algorithm.

use super::map::IncrementalMap;
use super::{Entry, EntryMut, Projection, Question, Retention, Scopes};
use crate::wire::Name;

/// What an entry costs beside its body: its place in the table, and the allocator's headers and gaps.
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
    pub retention: &'a Retention,
}

#[derive(Default)]
pub(super) struct EntryTable {
    entries: IncrementalMap<Question, Entry>,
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
        self.entries.index_of(question)
    }

    pub fn entry_mut<'a>(
        &'a mut self,
        index: usize,
        context: EntryContext<'a>,
    ) -> Option<EntryMut<'a>> {
        let (question, entry) = self.entries.get_mut(index)?;
        Some(EntryMut {
            question,
            entry,
            kernel: context.kernel,
            retention: context.retention,
            barred: Scopes::NONE,
        })
    }

    /// The question must not be in the table already.
    pub fn push(&mut self, question: Question, entry: Entry) -> usize {
        self.bytes += cost(&question, &entry);
        self.entries.push(question, entry)
    }

    /// Removes an entry. The caller must overwrite or withdraw its copies in the kernel.
    pub fn take(&mut self, index: usize) -> Option<Entry> {
        let (question, entry) = self.entries.swap_remove(index)?;
        self.bytes -= cost(&question, &entry);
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

    /// Gives out an entry if `keep` accepts it, and removes it if not.
    pub fn kept<'a>(
        &'a mut self,
        index: usize,
        context: EntryContext<'a>,
        keep: impl FnOnce(&mut EntryMut) -> bool,
    ) -> Option<EntryMut<'a>> {
        let mut cached = self.entry_mut(index, context)?;
        if !keep(&mut cached) {
            self.remove(index, context);
            return None;
        }
        let barred = cached.barred;
        let cached = self.entry_mut(index, context)?;
        Some(EntryMut { barred, ..cached })
    }
}
