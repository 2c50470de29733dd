//! Every block's entries, under one budget of bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shelf::{Shelf, Surroundings, cost};
use super::{Entry, Kind, Projection, Question, Scopes, Slot, Source, nanos};
use crate::config::{self, Prefetch};

/// How many passes of [`Store::due_for_prefetch`] it takes to read every entry's kernel hits.
const SAMPLING_PASSES: usize = 64;

/// Names one block's part of the store. It stays the same for as long as the block's meaning does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub u64);

/// What a block keeps.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Entries, by [`Kind`].
    pub capacity: [usize; 2],
    /// How long an entry stays after it expires.
    pub stale_ns: u64,
    pub prefetch: Option<Prefetch>,
}

impl From<&config::Cache> for Retention {
    fn from(settings: &config::Cache) -> Self {
        Self {
            capacity: [settings.success.capacity, settings.denial.capacity],
            stale_ns: settings.serve_stale.map_or(0, |stale| nanos(stale.age)),
            prefetch: settings.prefetch,
        }
    }
}

impl Retention {
    fn keeps(&self, entry: &Entry, now: u64) -> bool {
        let stale_ns = if entry.may_go_stale() {
            self.stale_ns
        } else {
            0
        };
        now < entry.expires_ns + stale_ns
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShelfStats {
    pub entries: usize,
    /// Since the statistics were last taken.
    pub evictions: u64,
}

struct Partition {
    retention: Retention,
    shelves: [Shelf; 2],
}

impl Partition {
    fn locate(&self, question: &Question) -> Option<(usize, usize)> {
        let mut shelves = self.shelves.iter().enumerate();
        shelves.find_map(|(kind, shelf)| Some((kind, shelf.find(question)?)))
    }

    fn split<'a>(
        &'a mut self,
        kernel: &'a Option<Arc<dyn Projection>>,
    ) -> (&'a mut [Shelf; 2], Surroundings<'a>) {
        let around = Surroundings {
            kernel: kernel.as_deref(),
            prefetch: self.retention.prefetch.as_ref(),
        };
        (&mut self.shelves, around)
    }
}

/// A question has at most one entry in a partition, so a denial never hides a newer answer.
/// Whatever leaves the store leaves the kernel too.
pub struct Store {
    partitions: BTreeMap<PartitionId, Partition>,
    budget: usize,
    kernel: Option<Arc<dyn Projection>>,
    prefetch_passes: usize,
}

impl Store {
    pub fn new(budget: usize, kernel: Option<Arc<dyn Projection>>) -> Self {
        Self {
            partitions: BTreeMap::new(),
            budget,
            kernel,
            prefetch_passes: 0,
        }
    }

    /// Makes these the only partitions. Those that were there before keep their entries.
    pub fn set_partitions(&mut self, wanted: &BTreeMap<PartitionId, Retention>) {
        self.retain(|id, _| wanted.contains_key(&id));
        self.partitions.retain(|id, _| wanted.contains_key(id));
        for (&id, &retention) in wanted {
            let shelves = Default::default();
            let partition = Partition { retention, shelves };
            self.partitions.entry(id).or_insert(partition).retention = retention;
        }
    }

    /// The entry, fresh or stale.
    pub fn get(&mut self, id: PartitionId, question: &Question, now: u64) -> Option<Slot<'_>> {
        let partition = self.partitions.get_mut(&id)?;
        let (kind, index) = partition.locate(question)?;
        let retention = partition.retention;
        let (shelves, around) = partition.split(&self.kernel);
        let slot = shelves[kind].slot(index, around)?;
        retention.keeps(slot.entry, now).then_some(slot)
    }

    /// Replaces any entry for the question, and has `publish` offer the new one to the kernel, given
    /// the scopes that held the old. Copies that it does not overwrite are withdrawn.
    pub fn insert(
        &mut self,
        id: PartitionId,
        question: Question,
        mut entry: Entry,
        now: u64,
        publish: impl FnOnce(&mut Slot, Scopes),
    ) {
        // Overwriting in place leaves the kernel with no moment in which a hot name misses.
        let old = self.take(id, &question);
        let old_scopes = old.as_ref().map_or(Scopes::NONE, |old| old.scopes);
        if let Some(old) = old {
            entry.usage = old.usage;
            entry.usage.hit_since_stored = false;
        }
        let mut overwritten = Scopes::NONE;
        if self.make_room(id, entry.kind, cost(&question, &entry), now)
            && let Some(partition) = self.partitions.get_mut(&id)
        {
            let (shelves, around) = partition.split(&self.kernel);
            let shelf = &mut shelves[entry.kind as usize];
            let index = shelf.push(question.clone(), entry);
            if let Some(mut slot) = shelf.slot(index, around) {
                publish(&mut slot, old_scopes);
                overwritten = slot.entry.scopes;
            }
        }
        if let Some(kernel) = &self.kernel {
            for scope in old_scopes.without(overwritten).iter() {
                kernel.withdraw(&question.key(scope));
            }
        }
    }

    fn take(&mut self, id: PartitionId, question: &Question) -> Option<Entry> {
        let partition = self.partitions.get_mut(&id)?;
        let (kind, index) = partition.locate(question)?;
        partition.shelves[kind].take(index)
    }

    fn make_room(&mut self, id: PartitionId, kind: Kind, needed: usize, now: u64) -> bool {
        let Some(partition) = self.partitions.get_mut(&id) else {
            return false;
        };
        let capacity = partition.retention.capacity[kind as usize];
        if capacity == 0 || needed > self.budget {
            return false;
        }
        let (shelves, around) = partition.split(&self.kernel);
        while shelves[kind as usize].len() >= capacity {
            shelves[kind as usize].evict(around, now);
        }
        // The largest shelf pays, so that a flood in one zone leaves the others warm.
        while self.bytes() + needed > self.budget {
            let shelves = self.partitions.values_mut().flat_map(|partition| {
                let (shelves, around) = partition.split(&self.kernel);
                shelves.iter_mut().map(move |shelf| (shelf, around))
            });
            if let Some((shelf, around)) = shelves.max_by_key(|(shelf, _)| shelf.bytes()) {
                shelf.evict(around, now);
            }
        }
        true
    }

    pub fn remove(&mut self, id: PartitionId, question: &Question) {
        if let Some(partition) = self.partitions.get_mut(&id)
            && let Some((kind, index)) = partition.locate(question)
        {
            let (shelves, around) = partition.split(&self.kernel);
            shelves[kind].remove(index, around);
        }
    }

    /// Visits every entry, and returns how many it removed.
    pub fn retain(&mut self, mut keep: impl FnMut(PartitionId, &mut Slot) -> bool) -> usize {
        let mut removed = 0;
        for (&id, partition) in &mut self.partitions {
            let (shelves, around) = partition.split(&self.kernel);
            for shelf in shelves {
                removed += shelf.retain(around, |slot| keep(id, slot));
            }
        }
        removed
    }

    /// Frees the entries that can no longer be served.
    pub fn sweep(&mut self, now: u64) {
        for partition in self.partitions.values_mut() {
            let retention = partition.retention;
            let (shelves, around) = partition.split(&self.kernel);
            for shelf in shelves {
                shelf.retain(around, |slot| retention.keeps(slot.entry, now));
            }
        }
    }

    /// The popular entries that are about to expire. Call it a few times a second.
    pub fn due_for_prefetch(&mut self, now: u64) -> Vec<(PartitionId, Question)> {
        self.prefetch_passes += 1;
        let mut turn = self.prefetch_passes;
        let mut due = Vec::new();
        for (&id, partition) in &mut self.partitions {
            let (shelves, around) = partition.split(&self.kernel);
            let Some(prefetch) = around.prefetch else {
                continue;
            };
            let mut visit = |slot: &mut Slot| {
                let expiring = slot.entry.is_expiring(prefetch, now);
                turn += 1;
                if expiring || turn.is_multiple_of(SAMPLING_PASSES) {
                    slot.absorb_kernel_hits(now);
                }
                let entry = &slot.entry;
                let refreshable = entry.source == Source::Cache && entry.may_refresh(now);
                if expiring && refreshable && entry.is_popular(prefetch, now) {
                    due.push((id, slot.question.clone()));
                }
                true
            };
            for shelf in shelves {
                shelf.retain(around, &mut visit);
            }
        }
        due
    }

    /// By [`Kind`].
    pub fn take_stats(&mut self, id: PartitionId) -> [ShelfStats; 2] {
        let stats = |shelf: &mut Shelf| ShelfStats {
            entries: shelf.len(),
            evictions: std::mem::take(&mut shelf.evictions),
        };
        let partition = self.partitions.get_mut(&id);
        partition.map_or_else(Default::default, |found| {
            found.shelves.each_mut().map(stats)
        })
    }

    fn shelves(&self) -> impl Iterator<Item = &Shelf> {
        self.partitions.values().flat_map(|found| &found.shelves)
    }

    pub fn entries(&self) -> usize {
        self.shelves().map(Shelf::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.shelves().map(Shelf::bytes).sum()
    }

    pub fn budget(&self) -> usize {
        self.budget
    }
}
