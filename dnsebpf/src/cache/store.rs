//! Every block's entries, under one budget of bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::table::{EntryContext, EntryTable, cost};
use super::{
    Chore, Entry, EntryMut, Kind, Owner, Projection, Publication, Question, Rule, Scopes, nanos,
};
use crate::config::{self, Prefetch};

/// Finding the largest table takes a visit to each partition. So with many of them, that table
/// gives up enough entries to spare the next misses the search.
const PARTITIONS_PER_EVICTION: usize = 32;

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
    /// When the entry can no longer be served, even stale.
    pub(super) fn keeps_until(&self, entry: &Entry) -> u64 {
        let stale_ns = if entry.may_go_stale() {
            self.stale_ns
        } else {
            0
        };
        entry.expires_ns + stale_ns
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
    /// Its block is gone, and it goes too once it is empty.
    is_closed: bool,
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
            retention: &self.retention,
        };
        (&mut self.tables, context)
    }
}

struct Room {
    /// The client whose scan gave the room up, if one did.
    scanner: Option<Owner>,
}

/// How far a walk of the store has come. The store may change between its steps.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    partition: PartitionId,
    kind: usize,
    /// The table's entries below this index are still to be visited. `None` stands for all of them.
    unvisited: Option<usize>,
    /// If set, only the entries for which this chore is due at this time are visited.
    chore: Option<(Chore, u64)>,
    is_finished: bool,
}

impl Cursor {
    pub fn for_chore(chore: Chore, now: u64) -> Self {
        Self {
            chore: Some((chore, now)),
            ..Self::default()
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn next_table(&mut self) {
        self.unvisited = None;
        self.kind = (self.kind + 1) % Kind::ALL.len();
        if self.kind == 0 {
            (self.partition.0, self.is_finished) = self.partition.0.overflowing_add(1);
        }
    }
}

/// A question has at most one entry in a partition, so a denial never hides a newer answer.
/// Whatever leaves the store leaves the kernel too.
pub struct Store {
    /// Boxed, since the map's nodes are often half empty.
    partitions: BTreeMap<PartitionId, Box<Partition>>,
    budget: usize,
    /// Not less than [`Self::bytes`], which visits every partition.
    bytes_at_most: usize,
    kernel: Option<Arc<dyn Projection>>,
    rules: Vec<Arc<Rule>>,
}

impl Store {
    pub fn new(budget: usize, kernel: Option<Arc<dyn Projection>>) -> Self {
        Self {
            partitions: BTreeMap::new(),
            budget,
            bytes_at_most: 0,
            kernel,
            rules: Vec::new(),
        }
    }

    /// Makes these the only partitions. Those that were there before keep their entries.
    pub fn set_partitions(&mut self, wanted: &BTreeMap<PartitionId, Retention>) {
        self.open_partitions(wanted);
        self.retain(|id, _| wanted.contains_key(&id));
    }

    /// Like [`Self::set_partitions`], but each other partition stays until a walk has emptied it.
    pub(crate) fn open_partitions(&mut self, wanted: &BTreeMap<PartitionId, Retention>) {
        for (id, partition) in &mut self.partitions {
            partition.is_closed = !wanted.contains_key(id);
        }
        for (&id, &retention) in wanted {
            let partition = self.partitions.entry(id).or_insert_with(|| {
                Box::new(Partition {
                    retention,
                    tables: Default::default(),
                    is_closed: false,
                })
            });
            partition.retention = retention;
        }
    }

    pub(crate) fn add_rule(&mut self, rule: Arc<Rule>) {
        self.rules.push(rule);
    }

    pub(crate) fn remove_rule(&mut self, rule: &Arc<Rule>) {
        self.rules.retain(|other| !Arc::ptr_eq(other, rule));
    }

    /// Finds an entry that is fresh, or stale and still allowed to be served.
    pub fn get(&mut self, id: PartitionId, question: &Question, now: u64) -> Option<EntryMut<'_>> {
        let partition = self.partitions.get_mut(&id)?;
        let (kind, index) = partition.locate(question)?;
        let (tables, context) = partition.split(&self.kernel);
        let cached = tables[kind].kept(index, context, |cached| apply(&self.rules, id, cached));
        cached.filter(|cached| cached.is_servable(now))
    }

    pub(crate) fn has_kernel_cache(&self) -> bool {
        self.kernel.is_some()
    }

    /// Replaces any entry for the question, and writes the new one through to the kernel: in the
    /// publication's scope, and in each scope that held the old one. With no publication, the
    /// kernel is left with no copy.
    ///
    /// A client whose new names only evict each other would turn the kernel's cache over for nothing.
    /// So each of those waits to be asked again, when a hit publishes it.
    pub(crate) fn put(
        &mut self,
        id: PartitionId,
        question: Question,
        entry: Entry,
        publication: Option<Publication>,
        now: u64,
    ) {
        self.replace(id, question, entry, now, |cached, old_scopes, is_scan| {
            if let Some(publication) = publication.filter(|_| !is_scan) {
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
        entry: Entry,
        now: u64,
        publish: impl FnOnce(&mut EntryMut, Scopes),
    ) {
        self.replace(id, question, entry, now, |cached, old_scopes, _| {
            publish(cached, old_scopes);
        });
    }

    /// `publish` is also told whether the entry is a part of its owner's scan.
    fn replace(
        &mut self,
        id: PartitionId,
        question: Question,
        mut entry: Entry,
        now: u64,
        publish: impl FnOnce(&mut EntryMut, Scopes, bool),
    ) {
        // Overwriting in place leaves the kernel with no moment in which a hot name misses.
        let old = self.take(id, &question);
        let old_scopes = old.as_ref().map_or(Scopes::NONE, |old| old.scopes);
        if let Some(old) = &old {
            if old.owner != Owner::DAEMON {
                entry.owner = old.owner;
            }
            entry.usage = old.usage;
            entry.usage.hit_since_stored = false;
        }
        let mut overwritten = Scopes::NONE;
        if let Some(room) = self.make_room(id, entry.kind, cost(&question, &entry), now)
            && let Some(partition) = self.partitions.get_mut(&id)
        {
            let (tables, context) = partition.split(&self.kernel);
            let table = &mut tables[entry.kind as usize];
            let is_scan = old.is_none() && room.scanner == Some(entry.owner);
            let index = table.push(question.clone(), entry);
            let apply_rules = |cached: &mut EntryMut| apply(&self.rules, id, cached);
            if let Some(mut cached) = table.kept(index, context, apply_rules) {
                publish(&mut cached, old_scopes, is_scan);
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
        let entry = partition.tables[kind].take(index)?;
        self.bytes_at_most -= cost(question, &entry);
        Some(entry)
    }

    fn make_room(&mut self, id: PartitionId, kind: Kind, needed: usize, now: u64) -> Option<Room> {
        let partition = self.partitions.get_mut(&id)?;
        let capacity = partition.retention.capacity[kind as usize];
        if capacity == 0 || needed > self.budget {
            return None;
        }
        let mut scanner = None;
        let (tables, context) = partition.split(&self.kernel);
        while tables[kind as usize].len() >= capacity {
            scanner = tables[kind as usize].evict(context, now);
        }
        if self.bytes_at_most + needed > self.budget {
            scanner = self.shrink_to(self.budget - needed, now).or(scanner);
        }
        self.bytes_at_most += needed;
        Some(Room { scanner })
    }

    /// The largest table gives up entries, so that a flood in one zone leaves the others warm.
    fn shrink_to(&mut self, limit: usize, now: u64) -> Option<Owner> {
        let mut scanner = None;
        let batch = 1 + self.partitions.len() / PARTITIONS_PER_EVICTION;
        self.bytes_at_most = self.bytes();
        while self.bytes_at_most > limit {
            let tables = self.partitions.values_mut().flat_map(|partition| {
                let (tables, context) = partition.split(&self.kernel);
                tables.iter_mut().map(move |table| (table, context))
            });
            if let Some((table, context)) = tables.max_by_key(|(table, _)| table.bytes()) {
                let before = table.bytes();
                for _ in 0..batch {
                    scanner = table.evict(context, now);
                }
                self.bytes_at_most -= before - table.bytes();
            }
        }
        scanner
    }

    pub fn remove(&mut self, id: PartitionId, question: &Question) {
        if let Some(partition) = self.partitions.get_mut(&id)
            && let Some((kind, index)) = partition.locate(question)
        {
            let (tables, context) = partition.split(&self.kernel);
            tables[kind].remove(index, context);
        }
    }

    /// Takes a walk up to `steps` further, and removes the entries that `keep` refuses. A step is one
    /// entry, a run of entries that are not due, or the end of a table.
    pub(crate) fn advance(
        &mut self,
        cursor: &mut Cursor,
        mut steps: usize,
        mut keep: impl FnMut(PartitionId, &mut EntryMut) -> bool,
    ) {
        while steps > 0 && !cursor.is_finished {
            let Some((&id, partition)) = self.partitions.range_mut(cursor.partition..).next()
            else {
                cursor.is_finished = true;
                return;
            };
            if id != cursor.partition {
                (cursor.partition, cursor.kind, cursor.unvisited) = (id, 0, None);
            }
            let is_skipped = matches!(cursor.chore, Some((Chore::Prefetch, _)))
                && partition.retention.prefetch.is_none();
            let (tables, context) = partition.split(&self.kernel);
            let table = &mut tables[cursor.kind];
            let len = if is_skipped { 0 } else { table.len() };
            let end = cursor.unvisited.map_or(len, |unvisited| unvisited.min(len));
            let Range { start, end } = match cursor.chore {
                None => end.saturating_sub(steps)..end,
                Some((chore, now)) => match table.last_due_before(end, chore, now) {
                    Ok(due) => due..due + 1,
                    Err(searched) => searched..searched,
                },
            };
            // Backwards, because a removal moves the last entry into the gap. So no entry that is
            // still to be visited ever moves behind the cursor.
            for index in (start..end).rev() {
                if let Some(cached) = table.kept(index, context, |cached| keep(id, cached))
                    && let Some((chore, now)) = cursor.chore
                {
                    let due = chore.next_due(&cached, now);
                    table.set_due(index, chore, due);
                }
            }
            steps -= (end - start).max(1);
            cursor.unvisited = Some(start);
            if start == 0 {
                cursor.next_table();
            }
            if partition.is_closed && partition.tables.iter().all(|table| table.len() == 0) {
                self.partitions.remove(&id);
            }
        }
    }

    /// Visits every entry at one go, and returns how many it removed.
    pub fn retain(&mut self, keep: impl FnMut(PartitionId, &mut EntryMut) -> bool) -> usize {
        let before = self.entries();
        self.advance(&mut Cursor::default(), usize::MAX, keep);
        before - self.entries()
    }

    /// Frees the entries that can no longer be served, at one go.
    pub fn sweep(&mut self, now: u64) {
        self.retain(|_, cached| cached.is_servable(now));
    }

    /// The popular entries that are about to expire, found at one go.
    pub fn due_for_prefetch(&mut self, now: u64) -> Vec<(PartitionId, Question)> {
        let mut due = Vec::new();
        self.retain(|id, cached| {
            if cached.is_due_for_prefetch(now) {
                due.push((id, cached.question.clone()));
            }
            true
        });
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

/// False if one of the rules removes the entry.
fn apply(rules: &[Arc<Rule>], id: PartitionId, cached: &mut EntryMut) -> bool {
    rules.iter().all(|rule| rule.apply(id, cached))
}
