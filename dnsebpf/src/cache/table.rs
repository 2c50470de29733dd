//! One block's entries of one kind.

use super::chore::{Chore, DueTimes, Tick};
use super::chunked_vec::ChunkedVec;
use super::eviction::{Class, Expendability, SAMPLES, Shares, UNUSED_IN_SCAN};
use super::map::IncrementalMap;
use super::{Entry, EntryMut, Owner, Projection, Question, Retention, Scopes};
use crate::wire::Name;

/// What an entry costs beside its name and body: its place in the table, its buckets, and the
/// allocator's headers and gaps.
const ENTRY_OVERHEAD: usize = size_of::<(u64, Question, Entry, DueTimes)>() + 64;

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
    /// One for each entry, at the same index.
    due: ChunkedVec<DueTimes>,
    shares: Shares,
    /// The state of the sequence that picks an eviction's samples.
    sampler: u32,
    /// Where the last eviction was, if it found a scan.
    scanned_at: Option<usize>,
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
        self.shares.add(entry.owner);
        self.due.push(DueTimes::default());
        self.entries.push(question, entry)
    }

    /// Removes an entry. The caller must overwrite or withdraw its copies in the kernel.
    pub fn take(&mut self, index: usize) -> Option<Entry> {
        let (question, entry) = self.entries.swap_remove(index)?;
        self.due.swap_remove(index);
        self.shares.remove(entry.owner);
        self.bytes -= cost(&question, &entry);
        Some(entry)
    }

    pub fn remove(&mut self, index: usize, context: EntryContext) {
        if let Some(mut cached) = self.entry_mut(index, context) {
            cached.withdraw(|_| true);
        }
        self.take(index);
    }

    /// Removes the most expendable of a few entries. Returns its owner, if that one is scanning.
    pub fn evict(&mut self, context: EntryContext, now: u64) -> Option<Owner> {
        let mut chosen: Option<(Expendability, usize, Owner)> = None;
        // A random sample costs a miss in the CPU's cache. So while a scan lasts, one sample confirms
        // it, and the first lies beside the last eviction.
        let mut unused_to_find = self.scanned_at.map_or(UNUSED_IN_SCAN, |_| 1);
        let mut neighbour = (self.scanned_at.take()).and_then(|last| last.checked_sub(1));
        for _ in 0..SAMPLES {
            let neighbour = neighbour.take().filter(|&index| index < self.len());
            let index = neighbour.unwrap_or_else(|| self.sample());
            self.entry_mut(index, context)?.absorb_kernel_hits(now);
            let len = self.len();
            let (_, entry) = self.entries.get_mut(index)?;
            let expendability = self.shares.expendability(entry, len, now);
            if chosen.is_none_or(|(most, ..)| expendability > most) {
                chosen = Some((expendability, index, entry.owner));
            }
            unused_to_find -= usize::from(expendability.0 == Class::UnusedOfDominant);
            if expendability.0 == Class::ExpiredOfDominant || unused_to_find == 0 {
                break;
            }
        }
        let (_, index, owner) = chosen?;
        self.remove(index, context);
        self.evictions += 1;
        self.scanned_at = (unused_to_find == 0).then_some(index);
        self.scanned_at.map(|_| owner)
    }

    /// Steps of the golden ratio spread any run of samples evenly over the table.
    fn sample(&mut self) -> usize {
        self.sampler = self.sampler.wrapping_add(0x9e37_79b9);
        ((u64::from(self.sampler) * self.len() as u64) >> 32) as usize
    }

    /// Searches a little way back from `end` for an entry that is due. Failing that, it says how far
    /// it came.
    pub fn last_due_before(&self, end: usize, chore: Chore, now: u64) -> Result<usize, usize> {
        let ((start, run), now) = (self.due.run_before(end), Tick::of(now));
        let found = run.iter().rposition(|due| due[chore as usize] <= now);
        found.map(|offset| start + offset).ok_or(start)
    }

    pub fn set_due(&mut self, index: usize, chore: Chore, due: Tick) {
        self.due[index][chore as usize] = due;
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
