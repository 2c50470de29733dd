//! One client's part of the history.

use std::net::IpAddr;
use std::sync::Arc;

use super::timeline::{Millis, Span, Timeline};
use crate::observe::cause::Fault;
use crate::observe::directory::Identity;
use crate::observe::label::QueryTypes;
use crate::observe::name_table::{Merge, NameTable, RARE, is_service};
use crate::wire::Name;

/// As many as fit in a hash table of 64 buckets.
const MAX_ROWS: usize = 56;
/// A log with so few rows is dropped, not made coarser.
const MIN_ROWS: usize = 8;
/// Rows are weighed by their queries in this long, so that old trouble does not crowd out new.
const RECENT: Millis = 3_600_000;
/// What the allocator and the indexes add to each row, and to each log.
const ROW_OVERHEAD: usize = 48;
const LOG_OVERHEAD: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub timeline: Timeline,
    pub types: QueryTypes,
}

impl Merge for Row {
    fn merge(&mut self, other: Self) {
        self.timeline.merge(other.timeline);
        self.types.extend(other.types);
    }
}

#[derive(Clone)]
pub(crate) struct ClientLog {
    /// As the directory last knew it.
    pub identity: Option<Arc<Identity>>,
    pub source: IpAddr,
    pub(super) began: Millis,
    pub(super) last: Millis,
    table: NameTable<Fault, Row>,
    /// What the rows hold outside the table.
    heap_bytes: usize,
}

fn is_rare(name: &Name, row: &Row) -> bool {
    row.timeline.count() <= RARE && !is_service(name)
}

fn key_bytes(name: &Name, fault: &Fault) -> usize {
    name.heap_bytes() + fault.heap_bytes()
}

impl ClientLog {
    pub(super) fn new(source: IpAddr, now: Millis) -> Self {
        Self {
            identity: None,
            source,
            began: now,
            last: now,
            table: NameTable::default(),
            heap_bytes: 0,
        }
    }

    /// Rows that have to go are added to `dropped`.
    pub(super) fn add(
        &mut self,
        (name, fault): (Name, Fault),
        span: Span,
        types: QueryTypes,
        dropped: &mut Timeline,
    ) {
        self.last = self.last.max(span.last);
        let key_bytes = key_bytes(&name, &fault);
        let row = self.table.row(name, fault);
        let before = row.timeline.heap_bytes();
        row.timeline.add(span);
        row.types.extend(types);
        self.heap_bytes += row.timeline.heap_bytes() - before;
        if before == 0 {
            self.heap_bytes += key_bytes;
        }
        if self.table.rows.len() >= MAX_ROWS {
            self.shrink(dropped);
        }
    }

    pub(super) fn absorb(&mut self, other: Self, dropped: &mut Timeline) {
        for (key, row) in other.table.rows {
            for span in row.timeline.into_spans() {
                self.add(key.clone(), span, row.types, dropped);
            }
        }
    }

    /// Frees a quarter of the rows: by folding names if it can, and else by dropping the oldest.
    fn shrink(&mut self, dropped: &mut Timeline) {
        let (enough, recently) = (
            self.table.rows.len() * 3 / 4,
            self.last.saturating_sub(RECENT),
        );
        self.table.shrink(is_rare, |_, Row { timeline, .. }| {
            let recent = timeline.since(recently).map_or(0, |it| it.span.count);
            (recent, timeline.last())
        });
        let rows = &mut self.table.rows;
        if let excess @ 1.. = rows.len().saturating_sub(enough) {
            rows.sort_by_cached_key(|_, row| row.timeline.last());
            (rows.drain(..excess)).for_each(|(_, row)| dropped.merge(row.timeline));
        }
        let bytes = |((name, fault), row): (&(Name, Fault), &Row)| {
            key_bytes(name, fault) + row.timeline.heap_bytes()
        };
        self.heap_bytes = rows.iter().map(bytes).sum();
    }

    /// Gives memory back at the cost of detail. False if there is too little detail left.
    pub(super) fn coarsen(&mut self, dropped: &mut Timeline) -> bool {
        let may_shrink = self.table.rows.len() > MIN_ROWS;
        if may_shrink {
            self.shrink(dropped);
        }
        let capacity = self.table.rows.capacity();
        self.table.rows.shrink_to_fit();
        may_shrink || self.table.rows.capacity() < capacity
    }

    pub(super) fn bytes(&self) -> usize {
        let row_bytes = size_of::<(Name, Fault, Row)>() + ROW_OVERHEAD;
        let addresses = self
            .identity
            .as_ref()
            .map_or(0, |it| size_of_val(&*it.addresses));
        LOG_OVERHEAD + addresses + self.table.rows.capacity() * row_bytes + self.heap_bytes
    }

    pub(super) fn drop_into(self, dropped: &mut Timeline) {
        (self.table.rows.into_values()).for_each(|row| dropped.merge(row.timeline));
    }

    /// The rows since `time` that `is_wanted` picks, with random names under their parents.
    pub fn into_rows(
        mut self,
        time: Millis,
        is_wanted: impl Fn(&Name) -> bool,
    ) -> impl Iterator<Item = ((Name, Fault), Row)> {
        (self.table.rows).retain(|(name, _), row| row.timeline.last() >= time && is_wanted(name));
        self.table.fold_random(is_rare);
        self.table.rows.into_iter()
    }
}
