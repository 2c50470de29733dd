//! A table's contents, and how far each of its watches has got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::{Row, WatchState};
use crate::essential::Task;
use crate::kube::footprint::{allocation, tree_slot};
use crate::kube::ledger::{Fetch, Id, Ledger};
use crate::kube::object::Object;
use crate::kube::query::Query;
use crate::kube::resource::Resource;
use crate::kube::watch::Change;

pub(super) type Convert<T> = Box<dyn Fn(Object) -> Option<T> + Send>;

pub struct Rows<T> {
    /// By `namespace/watch/name`.
    rows: BTreeMap<Box<str>, T>,
    watches: BTreeMap<usize, Watch<T>>,
    pub(super) ledger: Ledger,
    pub(super) review_wanted: Arc<Notify>,
    changes: u64,
}

struct Watch<T> {
    query: Query,
    convert: Convert<T>,
    progress: Progress,
    _task: Option<Task>,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub state: WatchState,
    /// When the last whole list was asked for.
    pub listed_at: Option<Instant>,
    /// Whether the watch works, as far as we can tell.
    pub is_following: bool,
    /// When `is_following` last changed, or the watch began.
    pub since: Instant,
    /// Set while it fails because it is refused, even if it has been listed before.
    pub refused_since: Option<Instant>,
}

impl Progress {
    fn set_following(&mut self, is_following: bool) {
        if std::mem::replace(&mut self.is_following, is_following) != is_following {
            self.since = Instant::now();
        }
    }
}

impl<T> Rows<T> {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            rows: BTreeMap::new(),
            watches: BTreeMap::new(),
            ledger,
            review_wanted: Arc::default(),
            changes: 0,
        }
    }

    pub(super) fn free_index(&self) -> usize {
        let mut indexes = 0..self.watches.len();
        let gap = indexes.find(|index| !self.watches.contains_key(index));
        gap.unwrap_or(self.watches.len())
    }

    pub(super) fn add(
        &mut self,
        index: usize,
        query: Query,
        convert: Convert<T>,
        task: Option<Task>,
    ) {
        let progress = Progress {
            state: WatchState::Unknown,
            listed_at: None,
            is_following: false,
            since: Instant::now(),
            refused_since: None,
        };
        let watch = Watch {
            query,
            convert,
            progress,
            _task: task,
        };
        self.watches.insert(index, watch);
        self.ledger.add_watch(index);
    }

    /// Ends a watch, and drops its rows.
    pub fn remove(&mut self, index: usize) {
        if self.watches.remove(&index).is_some() {
            self.ledger.remove_watch(index);
            self.drop_what_is_not_held();
        }
    }

    /// Other namespaces' rows are then kept only while there is room to spare.
    pub fn want(&mut self, namespaces: &BTreeSet<Box<str>>) {
        if self.ledger.want(namespaces) {
            self.review_wanted.notify_one();
        }
    }

    /// The rows of each namespace are adjacent.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.rows.values()
    }

    pub fn entries(&self) -> impl Iterator<Item = (Id<'_>, &T)> {
        self.rows.iter().map(|(key, row)| (id_of(key), row))
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &T> {
        self.entries_within(namespace).map(|(_, row)| row)
    }

    pub fn entries_within(&self, namespace: &str) -> impl Iterator<Item = (Id<'_>, &T)> {
        let prefix = format!("{namespace}/");
        let from_here = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        let rows = self.rows.range::<str, _>(from_here);
        rows.take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(key, row)| (id_of(key), row))
    }

    /// For a table of one watch.
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.rows.get(&key(namespace, 0, name))
    }

    /// One watch's next row in a namespace, with its name. The name "" comes before the first.
    pub fn next_after(&self, namespace: &str, watch: usize, name: &str) -> Option<(&str, &T)> {
        let last = key(namespace, watch, name);
        let after = (Bound::Excluded(&*last), Bound::Unbounded);
        let (key, row) = self.rows.range::<str, _>(after).next()?;
        let id = id_of(key);
        ((id.namespace, id.watch) == (namespace, watch)).then_some((id.name, row))
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn watches(&self) -> impl Iterator<Item = (usize, &Query, Progress)> {
        let watches = self.watches.iter();
        watches.map(|(&index, watch)| (index, &watch.query, watch.progress))
    }

    pub fn query(&self, index: usize) -> Option<&Query> {
        self.watches.get(&index).map(|watch| &watch.query)
    }

    pub fn state(&self) -> WatchState {
        let states = self.watches().map(|(_, _, progress)| progress.state);
        states.min().unwrap_or(WatchState::Listed)
    }

    /// When the last whole list was asked for.
    pub fn listed_at(&self) -> Option<Instant> {
        let times = self.watches().map(|(_, _, progress)| progress.listed_at);
        times.min().flatten()
    }

    pub fn list_now(&self) {
        self.ledger.list_now();
    }

    /// Whether every watch works, as far as we can tell.
    pub fn is_following(&self) -> bool {
        self.watches().all(|(_, _, progress)| progress.is_following)
    }

    /// The rights for want of which a watch fails.
    pub fn missing_rights(&self) -> Vec<String> {
        let refused = self
            .watches()
            .filter(|(_, _, progress)| progress.refused_since.is_some());
        refused.map(|(_, query, _)| query.right()).collect()
    }

    /// A number that grows whenever a row changes, or what is complete does.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn is_wholly_complete(&self) -> bool {
        self.ledger.is_wholly_complete()
    }

    /// If not, some of the namespace's rows are missing or outdated.
    pub fn is_complete(&self, namespace: &str) -> bool {
        self.ledger.is_complete(namespace)
    }

    pub(super) fn start_fetch(&mut self) -> Option<Fetch> {
        let fetch = self.ledger.start_fetch()?;
        self.drop_what_is_not_held();
        Some(fetch)
    }

    /// Takes an object from a fetch, which runs beside the watch. The ledger knows which objects
    /// exist, and a row that is there already came from the watch since the fetch began.
    pub(super) fn fill_in(&mut self, index: usize, resource: &Resource, object: Object) {
        let key = key_of(index, &object);
        if let Some(watch) = self.watches.get(&index)
            && watch.query.resource == *resource
            && self.ledger.holds(id_of(&key))
            && !self.rows.contains_key(&key)
            && let Some(row) = (watch.convert)(object)
        {
            self.rows.insert(key, row);
        }
    }

    pub(super) fn end_fetch(&mut self, fetch: &Fetch, has_succeeded: bool) {
        self.ledger.end_fetch(fetch, has_succeeded);
        self.drop_what_is_not_held();
    }

    fn drop_what_is_not_held(&mut self) {
        self.rows.retain(|key, _| self.ledger.holds(id_of(key)));
        self.changes += 1;
    }
}

impl<T: Row> Rows<T> {
    /// Returns whether a reader could see a difference.
    pub(super) fn apply(&mut self, index: usize, change: Change) -> bool {
        let Some(watch) = self.watches.get_mut(&index) else {
            return false;
        };
        let progress = &mut watch.progress;
        progress.state = progress.state.after(&change);
        match change {
            Change::ListStarted => {
                self.ledger.start_list(index);
                return false;
            }
            Change::Put(object) => {
                let (key, row) = (key_of(index, &object), (watch.convert)(*object));
                return self.set(key, row);
            }
            Change::Remove(object) => return self.set(key_of(index, &object), None),
            Change::TooLarge(object) => {
                self.ledger.record_too_large(id_of(&key_of(index, &object)));
                self.evict();
                self.changes += 1;
            }
            Change::ListEnded => {
                self.ledger.end_list(index);
                self.drop_what_is_not_held();
            }
            Change::Following(listed_at) => {
                let was_following = progress.is_following;
                progress.set_following(true);
                progress.refused_since = None;
                return progress.listed_at.replace(listed_at) != Some(listed_at) || !was_following;
            }
            Change::Failed(failure) => {
                progress.set_following(false);
                let since = progress.refused_since.unwrap_or_else(Instant::now);
                progress.refused_since = failure.refused.then_some(since);
            }
        }
        true
    }

    fn set(&mut self, key: Box<str>, row: Option<T>) -> bool {
        let slot = allocation(key.len()) + tree_slot::<(Box<str>, T)>();
        let bytes = row.as_ref().map(|row| slot + row.heap_bytes());
        self.ledger.record(id_of(&key), bytes);
        self.evict();
        let row = row.filter(|_| self.ledger.holds(id_of(&key)));
        let is_changed = self.rows.get(&key) != row.as_ref();
        let is_changed = self.ledger.take_incomplete().is_some() || is_changed;
        self.changes += u64::from(is_changed);
        match row {
            Some(row) => self.rows.insert(key, row),
            None => self.rows.remove(&key),
        };
        is_changed
    }

    fn evict(&mut self) {
        if self.ledger.evict() {
            self.drop_what_is_not_held();
        }
    }
}

fn key(namespace: &str, watch: usize, name: &str) -> Box<str> {
    // Joining takes no more room than is needed.
    [namespace, &watch.to_string(), name].join("/").into()
}

fn key_of(watch: usize, object: &Object) -> Box<str> {
    key(object.namespace(), watch, object.name())
}

fn id_of(key: &str) -> Id<'_> {
    let (namespace, rest) = key.split_once('/').unwrap_or_default();
    let (watch, name) = rest.split_once('/').unwrap_or_default();
    Id {
        watch: watch.parse().unwrap_or_default(),
        namespace,
        name,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::kube::limits::Allowance;
    use crate::kube::resource::Kind;

    /// Two watches, whose rows are as long as their objects' `externalName`.
    fn rows(wanted: &[&str]) -> Rows<String> {
        let mut rows = Rows::new(Ledger::new("tests", Allowance::new(100_000, ""), 0));
        for index in 0..2 {
            let convert = Box::new(|object: Object| Some(object.spec.external_name));
            rows.add(index, Query::all(Kind::Service), convert, None);
        }
        want(&mut rows, wanted);
        rows
    }

    fn want(rows: &mut Rows<String>, namespaces: &[&str]) {
        rows.want(&namespaces.iter().map(|&name| name.into()).collect());
    }

    fn object(name: &str, len: usize) -> Box<Object> {
        let (namespace, name) = name.split_once('/').unwrap();
        let metadata = json!({ "namespace": namespace, "name": name });
        let spec = json!({ "externalName": "x".repeat(len) });
        from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    fn lengths(rows: &Rows<String>, namespace: &str) -> Vec<usize> {
        rows.within(namespace).map(String::len).collect()
    }

    #[test]
    fn namespaces_that_are_not_wanted_make_room_whichever_watch_fills_them() {
        let mut rows = rows(&["here"]);
        for number in 0..9 {
            rows.apply(0, Change::Put(object(&format!("far{number}/a"), 10_000)));
        }
        rows.apply(1, Change::Put(object("here/a", 60_000)));
        assert_eq!(lengths(&rows, "here"), [60_000]);
        assert!(rows.is_complete("here") && !rows.is_wholly_complete());
        assert!(rows.start_fetch().is_none());

        rows.remove(1);
        assert!(lengths(&rows, "here").is_empty());
        assert_eq!(rows.free_index(), 1);
    }

    #[test]
    fn a_fetch_undoes_nothing_that_the_watch_has_seen_meanwhile() {
        let mut rows = rows(&["old"]);
        let names = ["new/changed", "new/deleted", "new/same"];
        for name in names {
            rows.apply(1, Change::Put(object(name, 20_000)));
        }
        rows.apply(0, Change::Put(object("old/a", 50_000)));
        want(&mut rows, &["old", "new"]);
        assert!(rows.start_fetch().is_none(), "both do not fit");

        want(&mut rows, &["new"]);
        let fetch = rows.start_fetch().unwrap();
        rows.end_fetch(&fetch, false);
        assert!(!rows.is_complete("new"));

        let fetch = rows.start_fetch().unwrap();
        assert_eq!(fetch.watches, [1].into());
        rows.apply(1, Change::Put(object("new/changed", 7)));
        rows.apply(1, Change::Remove(object("new/deleted", 0)));
        for name in names {
            rows.fill_in(1, &Kind::Service.into(), *object(name, 20_000));
        }
        assert!(!rows.is_complete("new"));
        rows.end_fetch(&fetch, true);
        assert!(rows.is_complete("new") && !rows.is_complete("old"));
        assert_eq!(lengths(&rows, "new"), [7, 20_000]);
    }
}
