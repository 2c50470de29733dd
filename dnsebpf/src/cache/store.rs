//! Every block's entries, under one budget of bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::table::{EntryContext, EntryTable, cost};
use super::{Entry, EntryMut, Kind, Projection, Publication, Question, Scopes, Source, nanos};
use crate::config::{self, Prefetch};

/// How many passes of [`Store::due_for_prefetch`] it takes to read every entry's kernel hits.
const SAMPLING_PASSES: usize = 64;

/// Names one block's part of the store. It is the block's fingerprint, or the next free number if an
/// earlier block has the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub u64);

/// What a block keeps.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The most entries of each [`Kind`].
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
pub struct TableStats {
    pub entries: usize,
    /// Evictions since the statistics were last taken.
    pub evictions: u64,
}

struct Partition {
    retention: Retention,
    tables: [EntryTable; 2],
}

impl Partition {
    fn locate(&self, question: &Question) -> Option<(usize, usize)> {
        let mut tables = self.tables.iter().enumerate();
        tables.find_map(|(kind, table)| Some((kind, table.find(question)?)))
    }

    fn split<'a>(
        &'a mut self,
        kernel: &'a Option<Arc<dyn Projection>>,
    ) -> (&'a mut [EntryTable; 2], EntryContext<'a>) {
        let context = EntryContext {
            kernel: kernel.as_deref(),
            prefetch: self.retention.prefetch.as_ref(),
        };
        (&mut self.tables, context)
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
            let tables = Default::default();
            let partition = Partition { retention, tables };
            self.partitions.entry(id).or_insert(partition).retention = retention;
        }
    }

    /// Finds an entry that is fresh, or stale and still allowed to be served.
    pub fn get(&mut self, id: PartitionId, question: &Question, now: u64) -> Option<EntryMut<'_>> {
        let partition = self.partitions.get_mut(&id)?;
        let (kind, index) = partition.locate(question)?;
        let retention = partition.retention;
        let (tables, context) = partition.split(&self.kernel);
        let cached = tables[kind].entry_mut(index, context)?;
        retention.keeps(cached.entry, now).then_some(cached)
    }

    pub(crate) fn has_kernel_cache(&self) -> bool {
        self.kernel.is_some()
    }

    /// Replaces any entry for the question, and writes the new one through to the kernel: in the
    /// publication's scope, and in each scope that held the old one. With no publication, the
    /// kernel is left with no copy.
    pub(crate) fn put(
        &mut self,
        id: PartitionId,
        question: Question,
        entry: Entry,
        publication: Option<Publication>,
        now: u64,
    ) {
        self.insert(id, question, entry, now, |cached, old_scopes| {
            if let Some(publication) = publication {
                for scope in old_scopes.with(publication.scope).iter() {
                    cached.publish(scope, &publication.presentation);
                }
            }
        });
    }

    /// Replaces any entry for the question. `publish` is given the new entry and the scopes that
    /// held the old one, and the old copies that it does not overwrite are withdrawn.
    pub fn insert(
        &mut self,
        id: PartitionId,
        question: Question,
        mut entry: Entry,
        now: u64,
        publish: impl FnOnce(&mut EntryMut, Scopes),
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
            let (tables, context) = partition.split(&self.kernel);
            let table = &mut tables[entry.kind as usize];
            let index = table.push(question.clone(), entry);
            if let Some(mut cached) = table.entry_mut(index, context) {
                publish(&mut cached, old_scopes);
                overwritten = cached.entry.scopes;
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
        partition.tables[kind].take(index)
    }

    fn make_room(&mut self, id: PartitionId, kind: Kind, needed: usize, now: u64) -> bool {
        let Some(partition) = self.partitions.get_mut(&id) else {
            return false;
        };
        let capacity = partition.retention.capacity[kind as usize];
        if capacity == 0 || needed > self.budget {
            return false;
        }
        let (tables, context) = partition.split(&self.kernel);
        while tables[kind as usize].len() >= capacity {
            tables[kind as usize].evict(context, now);
        }
        // The largest table gives up an entry, so that a flood in one zone leaves the others warm.
        while self.bytes() + needed > self.budget {
            let tables = self.partitions.values_mut().flat_map(|partition| {
                let (tables, context) = partition.split(&self.kernel);
                tables.iter_mut().map(move |table| (table, context))
            });
            if let Some((table, context)) = tables.max_by_key(|(table, _)| table.bytes()) {
                table.evict(context, now);
            }
        }
        true
    }

    pub fn remove(&mut self, id: PartitionId, question: &Question) {
        if let Some(partition) = self.partitions.get_mut(&id)
            && let Some((kind, index)) = partition.locate(question)
        {
            let (tables, context) = partition.split(&self.kernel);
            tables[kind].remove(index, context);
        }
    }

    /// Visits every entry, and returns how many it removed.
    pub fn retain(&mut self, mut keep: impl FnMut(PartitionId, &mut EntryMut) -> bool) -> usize {
        let mut removed = 0;
        for (&id, partition) in &mut self.partitions {
            let (tables, context) = partition.split(&self.kernel);
            for table in tables {
                removed += table.retain(context, |cached| keep(id, cached));
            }
        }
        removed
    }

    /// Frees the entries that can no longer be served.
    pub fn sweep(&mut self, now: u64) {
        for partition in self.partitions.values_mut() {
            let retention = partition.retention;
            let (tables, context) = partition.split(&self.kernel);
            for table in tables {
                table.retain(context, |cached| retention.keeps(cached.entry, now));
            }
        }
    }

    /// The popular entries that are about to expire. Call it a few times a second.
    pub fn due_for_prefetch(&mut self, now: u64) -> Vec<(PartitionId, Question)> {
        self.prefetch_passes += 1;
        let mut turn = self.prefetch_passes;
        let mut due = Vec::new();
        for (&id, partition) in &mut self.partitions {
            let (tables, context) = partition.split(&self.kernel);
            let Some(prefetch) = context.prefetch else {
                continue;
            };
            let mut visit = |cached: &mut EntryMut| {
                let expiring = cached.entry.is_expiring(prefetch, now);
                turn += 1;
                if expiring || turn.is_multiple_of(SAMPLING_PASSES) {
                    cached.absorb_kernel_hits(now);
                }
                let entry = &cached.entry;
                let refreshable = entry.source == Source::Cache && entry.may_refresh(now);
                if expiring && refreshable && entry.is_popular(prefetch, now) {
                    due.push((id, cached.question.clone()));
                }
                true
            };
            for table in tables {
                table.retain(context, &mut visit);
            }
        }
        due
    }

    /// One for each [`Kind`]. It resets the counts of evictions.
    pub fn take_stats(&mut self, id: PartitionId) -> [TableStats; 2] {
        let stats = |table: &mut EntryTable| TableStats {
            entries: table.len(),
            evictions: std::mem::take(&mut table.evictions),
        };
        let partition = self.partitions.get_mut(&id);
        partition.map_or_else(Default::default, |found| found.tables.each_mut().map(stats))
    }

    fn tables(&self) -> impl Iterator<Item = &EntryTable> {
        self.partitions.values().flat_map(|found| &found.tables)
    }

    pub fn entries(&self) -> usize {
        self.tables().map(EntryTable::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.tables().map(EntryTable::bytes).sum()
    }

    pub fn budget(&self) -> usize {
        self.budget
    }
}
