//! One block's entries of one kind.

use indexmap::IndexMap;

use super::{Entry, Projection, Question, Slot};
use crate::config::Prefetch;
use crate::wire::Name;

/// What an entry costs beside its body: its bucket, the table's spare room and the allocator's headers.
const ENTRY_OVERHEAD: usize = 2 * size_of::<(u64, Question, Entry)>() + 32;

/// How many entries that are in use an eviction passes over before it takes one anyway.
const MAX_REPRIEVES: usize = 16;

pub(super) fn cost(question: &Question, entry: &Entry) -> usize {
    let aliases = entry.aliases.iter();
    let aliases: usize = aliases
        .map(|name| size_of::<Name>() + name.as_wire().len())
        .sum();
    ENTRY_OVERHEAD + question.name_len() + entry.body.len() + aliases
}

/// What a slot needs from the store around its shelf.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    pub kernel: Option<&'a dyn Projection>,
    pub prefetch: Option<&'a Prefetch>,
}

#[derive(Default)]
pub(super) struct Shelf {
    entries: IndexMap<Question, Entry>,
    bytes: usize,
    /// Where the search for a victim goes on.
    hand: usize,
    pub evictions: u64,
}

impl Shelf {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn find(&self, question: &Question) -> Option<usize> {
        self.entries.get_index_of(question)
    }

    pub fn slot<'a>(&'a mut self, index: usize, around: Surroundings<'a>) -> Option<Slot<'a>> {
        let (question, entry) = self.entries.get_index_mut(index)?;
        Some(Slot {
            question,
            entry,
            kernel: around.kernel,
            prefetch: around.prefetch,
        })
    }

    /// The question must not be on the shelf.
    pub fn push(&mut self, question: Question, entry: Entry) -> usize {
        self.bytes += cost(&question, &entry);
        self.entries.insert_full(question, entry).0
    }

    /// Leaves the entry's kernel copies to the caller.
    pub fn take(&mut self, index: usize) -> Option<Entry> {
        let (question, entry) = self.entries.swap_remove_index(index)?;
        self.bytes -= cost(&question, &entry);
        if self.entries.capacity() / 3 > self.entries.len() + 16 {
            self.entries.shrink_to(self.entries.len() * 3 / 2);
        }
        Some(entry)
    }

    pub fn remove(&mut self, index: usize, around: Surroundings) {
        if let Some(mut slot) = self.slot(index, around) {
            slot.withdraw(|_| true);
        }
        self.take(index);
    }

    /// Removes one entry, passing over those that were hit since it last looked, here or in the
    /// kernel. So a flood of names that are asked once pushes out only its own.
    pub fn evict(&mut self, around: Surroundings, now: u64) {
        for reprieves in 0..=MAX_REPRIEVES {
            self.hand = (self.hand + 1) % self.len().max(1);
            let hand = self.hand;
            let Some(mut slot) = self.slot(hand, around) else {
                return;
            };
            slot.absorb_kernel_hits(now);
            let in_use = std::mem::take(&mut slot.entry.usage.referenced);
            if !in_use || !slot.entry.is_fresh(now) || reprieves == MAX_REPRIEVES {
                self.remove(hand, around);
                self.evictions += 1;
                return;
            }
        }
    }

    /// Returns how many entries it removed.
    pub fn retain(
        &mut self,
        around: Surroundings,
        mut keep: impl FnMut(&mut Slot) -> bool,
    ) -> usize {
        let before = self.len();
        // Backwards, because a removal moves the last entry into the gap.
        for index in (0..before).rev() {
            if self
                .slot(index, around)
                .is_some_and(|mut slot| !keep(&mut slot))
            {
                self.remove(index, around);
            }
        }
        before - self.len()
    }
}
