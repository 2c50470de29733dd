//! Keeps watched objects of any kind within a limit on memory.
//!
//! A [`Ledger`] records each object's size, and its owner stores only the objects that it
//! [holds](Ledger::holds). Past the limit it evicts whole namespaces, the largest first, so that a
//! tenant who fills the API hurts only itself. Such a namespace is *incomplete*, and nothing may be
//! concluded from the objects that it has or lacks. Its sizes are still recorded, so the ledger
//! knows when it would fit, and only then has the objects listed again.
//!
//! An owner may say which namespaces it [wants](Ledger::want). The others are then held only while
//! there is room to spare, and a wanted one is [fetched](Ledger::start_fetch) by itself.
//!
//! Objects outside any namespace count as the namespace "". If that is incomplete, all are.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::limits::{Allowance, LimitReport};
use super::relist::{self, Relists, Round};
use super::split::{MAX_OBJECT_BYTES, MAX_OBJECT_VALUES};

/// How often the owner calls [`Ledger::review`].
pub const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// The ledger's own memory, which counts against the limit too.
const BYTES_PER_ENTRY: usize = 32;
const BYTES_PER_NAMESPACE: usize = 384;
/// Eviction frees this much more than it must, so that the walks that it takes stay rare.
const EVICT_TO_PERCENT: usize = 90;
/// Unless all fit, namespaces are taken back only up to this, so that none keeps coming and going.
const READMIT_TO_PERCENT: usize = 80;
const MAX_NAMES_IN_MESSAGE: usize = 5;

/// Names an object. `watch` is an index among the watches that share the ledger.
#[derive(Clone, Copy, Hash)]
pub struct Id<'a> {
    pub watch: usize,
    pub namespace: &'a str,
    pub name: &'a str,
}

pub struct Ledger {
    allowance: Allowance,
    /// This ledger's part of what the allowance counts as used.
    bytes: usize,
    namespaces: BTreeMap<Box<str>, Namespace>,
    /// `None` wants them all.
    wanted: Option<BTreeSet<Box<str>>>,
    /// If there were too many objects even to record, how many there were then.
    overflowed_at: Option<usize>,
    /// No namespace is complete until this round of lists has ended.
    needs_round: Round,
    completeness_changed: bool,
    /// The allowance's count of departures when this ledger last looked for room.
    departures_seen: usize,
    hasher: RandomState,
    relists: Relists,
    report: LimitReport,
}

#[derive(Default)]
struct Namespace {
    /// By the hash of each object's [`Id`].
    entries: HashMap<u64, Entry>,
    /// What the objects take, or would if the namespace were not evicted.
    object_bytes: usize,
    /// How many entries are of objects that are too large to read.
    too_large: usize,
    last_too_large: Box<str>,
    is_evicted: bool,
    is_being_fetched: bool,
    /// After an eviction, the round of lists that brings the objects back.
    needs_round: Round,
}

/// A namespace that has room again, and whose objects the owner must fetch.
pub struct Fetch {
    pub namespace: Box<str>,
    /// The watches that have objects there.
    pub watches: BTreeSet<usize>,
    pub objects: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    bytes: u32,
    watch: u8,
    /// False from the start of a list until the object comes.
    is_seen: bool,
    is_too_large: bool,
}

impl Namespace {
    fn charge(&self) -> usize {
        let objects = if self.is_evicted {
            0
        } else {
            self.object_bytes
        };
        match self.entries.len() {
            0 => 0,
            entries => BYTES_PER_NAMESPACE + entries * BYTES_PER_ENTRY + objects,
        }
    }

    fn set(&mut self, hash: u64, new: Option<Entry>) {
        if let Some(old) = self.entries.remove(&hash) {
            self.object_bytes -= old.bytes as usize;
            self.too_large -= usize::from(old.is_too_large);
        }
        if let Some(new) = new {
            self.object_bytes += new.bytes as usize;
            self.too_large += usize::from(new.is_too_large);
            self.entries.insert(hash, new);
        }
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
    }

    fn lacks_room(&self, relists: &Relists) -> bool {
        self.is_evicted || self.is_being_fetched || !relists.has_ended(self.needs_round)
    }

    fn is_complete(&self, relists: &Relists) -> bool {
        !self.lacks_room(relists) && self.too_large == 0
    }
}

impl Ledger {
    /// `resource` names the objects in messages and metrics.
    pub fn new(resource: &str, allowance: Allowance, watches: usize) -> Self {
        Self {
            departures_seen: allowance.departures(),
            allowance,
            bytes: 0,
            namespaces: BTreeMap::new(),
            wanted: None,
            overflowed_at: None,
            needs_round: 0,
            completeness_changed: false,
            hasher: RandomState::new(),
            relists: Relists::new(watches),
            report: LimitReport::new(resource),
        }
    }

    pub fn relist_requests(&self) -> relist::Requests {
        self.relists.subscribe()
    }

    /// `watch` must be below 256.
    pub fn add_watch(&mut self, watch: usize) {
        self.relists.add(watch);
    }

    /// Forgets the watch's objects. The owner must then drop what is no longer held.
    pub fn remove_watch(&mut self, watch: usize) {
        self.start_list(watch);
        self.end_list(watch);
        self.relists.remove(watch);
    }

    /// Returns whether that is a change.
    pub fn want(&mut self, namespaces: &BTreeSet<Box<str>>) -> bool {
        let is_changed = self.wanted.as_ref() != Some(namespaces);
        if is_changed {
            self.wanted = Some(namespaces.clone());
        }
        is_changed
    }

    /// Takes back the smallest wanted namespace that is evicted, if it fits in place of unwanted
    /// ones. The owner must then drop what is no longer held, and call [`Self::end_fetch`] in time.
    pub fn start_fetch(&mut self) -> Option<Fetch> {
        let wanted = self.wanted.iter().flatten();
        let known = wanted.filter_map(|name| self.namespaces.get_key_value(name));
        let evicted = known.filter(|(_, namespace)| namespace.is_evicted);
        let (name, namespace) = evicted.min_by_key(|(_, namespace)| namespace.object_bytes)?;
        let (entries, bytes) = (namespace.entries.values(), namespace.object_bytes);
        let fetch = Fetch {
            namespace: name.clone(),
            objects: entries.len(),
            watches: entries.map(|entry| entry.watch.into()).collect(),
        };
        let mut spare = self.held_by_priority();
        spare.retain(|name| !self.is_wanted(name));
        let sizes = spare.iter().map(|name| self.namespaces[name].object_bytes);
        let kept = self.allowance.used() - sizes.sum::<usize>();
        if kept + bytes > self.allowance.limit / 100 * EVICT_TO_PERCENT {
            return None;
        }
        while !self.has_room_for(bytes, EVICT_TO_PERCENT)
            && let Some(name) = spare.pop()
        {
            self.update(&name, |namespace| namespace.is_evicted = true);
        }
        self.update(&fetch.namespace, |namespace| {
            (namespace.is_evicted, namespace.is_being_fetched) = (false, true);
        });
        Some(fetch)
    }

    /// After a failure the owner must drop what is no longer held.
    pub fn end_fetch(&mut self, fetch: &Fetch, has_succeeded: bool) {
        self.update(&fetch.namespace, |namespace| {
            namespace.is_evicted |= namespace.is_being_fetched && !has_succeeded;
            namespace.is_being_fetched = false;
        });
    }

    pub fn list_now(&self) {
        self.relists.request_now();
    }

    /// Records the size of an object, or with `None`, that there is nothing of it to keep.
    pub fn record(&mut self, id: Id, bytes: Option<usize>) {
        let entry = bytes.map(|bytes| Entry {
            bytes: bytes.try_into().unwrap_or(u32::MAX),
            watch: id.watch as u8,
            is_seen: true,
            is_too_large: false,
        });
        let hash = self.hasher.hash_one(id);
        self.update(id.namespace, |namespace| namespace.set(hash, entry));
    }

    /// Records an object that cannot be read. Its earlier version may stay stored.
    pub fn record_too_large(&mut self, id: Id) {
        let hash = self.hasher.hash_one(id);
        self.update(id.namespace, |namespace| {
            let entry = Entry {
                bytes: namespace.entries.get(&hash).map_or(0, |old| old.bytes),
                watch: id.watch as u8,
                is_seen: true,
                is_too_large: true,
            };
            namespace.set(hash, Some(entry));
            namespace.last_too_large = id.name.into();
        });
    }

    pub fn start_list(&mut self, watch: usize) {
        self.relists.note_start(watch);
        let namespaces = self.namespaces.values_mut();
        for entry in namespaces.flat_map(|namespace| namespace.entries.values_mut()) {
            entry.is_seen &= usize::from(entry.watch) != watch;
        }
    }

    /// Forgets the objects that the list lacked. The owner must then drop what is no longer held.
    pub fn end_list(&mut self, watch: usize) {
        let is_gone = |entry: &Entry| usize::from(entry.watch) == watch && !entry.is_seen;
        for name in self.names_where(|_| true) {
            self.update(&name, |namespace| {
                let gone = namespace.entries.iter().filter(|(_, entry)| is_gone(entry));
                let gone: Vec<u64> = gone.map(|(hash, _)| *hash).collect();
                gone.into_iter().for_each(|hash| namespace.set(hash, None));
            });
        }
        self.relists.note_end(watch);
        self.completeness_changed = true;
    }

    /// Gets back within the limit. If it returns true, the owner must drop what is no longer held.
    #[must_use]
    pub fn evict(&mut self) -> bool {
        if self.has_room_for(0, 100) || self.bytes == 0 {
            return false;
        }
        let mut held = self.held_by_priority();
        while !self.has_room_for(0, EVICT_TO_PERCENT) {
            let Some(largest) = held.pop() else {
                self.overflowed_at = Some(self.objects());
                self.namespaces.clear();
                self.charge(self.bytes, 0);
                break;
            };
            self.update(&largest, |namespace| namespace.is_evicted = true);
        }
        self.completeness_changed = true;
        true
    }

    /// The last is the first to be evicted.
    fn held_by_priority(&self) -> Vec<Box<str>> {
        let mut held = self.names_where(|namespace| !namespace.is_evicted);
        held.sort_by_cached_key(|name| (!self.is_wanted(name), self.namespaces[name].object_bytes));
        held
    }

    fn is_wanted(&self, name: &str) -> bool {
        name.is_empty() || self.wanted.as_ref().is_none_or(|all| all.contains(name))
    }

    pub fn holds(&self, id: Id) -> bool {
        self.namespaces.get(id.namespace).is_some_and(|namespace| {
            !namespace.is_evicted && namespace.entries.contains_key(&self.hasher.hash_one(id))
        })
    }

    /// Whether every object that can concern this namespace is held.
    pub fn is_complete(&self, namespace: &str) -> bool {
        let is_complete = |name| {
            let namespace = self.namespaces.get(name);
            namespace.is_none_or(|namespace| namespace.is_complete(&self.relists))
        };
        !self.has_overflowed() && is_complete("") && is_complete(namespace)
    }

    pub fn is_wholly_complete(&self) -> bool {
        let mut namespaces = self.namespaces.values();
        !self.has_overflowed() && namespaces.all(|namespace| namespace.is_complete(&self.relists))
    }

    /// The incomplete namespaces, if they may have changed since the last call.
    pub fn take_incomplete(&mut self) -> Option<Vec<Box<str>>> {
        if !std::mem::take(&mut self.completeness_changed) {
            None
        } else if self.has_overflowed() {
            Some(vec!["".into()])
        } else {
            Some(self.names_where(|namespace| !namespace.is_complete(&self.relists)))
        }
    }

    /// Asks for the objects that there is room for again, and reports the others.
    pub fn review(&mut self) {
        if self.relists.is_idle() {
            self.readmit();
        }
        self.report.set(self.bytes, self.problem());
    }

    fn readmit(&mut self) {
        // Room that another ledger leaves, as in a reload, is taken with the shortest wait. Its
        // objects were in use a moment ago, and their names fail until they are listed.
        let departures = self.allowance.departures();
        let is_urgent = std::mem::replace(&mut self.departures_seen, departures) != departures;
        let to_spread = |objects| if is_urgent { 0 } else { objects };
        if let Some(objects) = self.overflowed_at {
            // Their size is unknown, so only a list can tell whether they fit now.
            if self.has_room_for(0, READMIT_TO_PERCENT) {
                self.overflowed_at = None;
                self.needs_round = self.relists.request(to_spread(objects));
            }
            return;
        }
        let mut evicted = self.names_where(|namespace| namespace.is_evicted);
        let size = |name: &str| self.namespaces[name].object_bytes;
        if !self.has_room_for(evicted.iter().map(|name| size(name)).sum(), 100) {
            evicted.sort_by_cached_key(|name| size(name));
            let mut total = 0;
            evicted.retain(|name| {
                total += size(name);
                self.has_room_for(total, READMIT_TO_PERCENT)
            });
        }
        if evicted.is_empty() {
            return;
        }
        let round = self.relists.request(to_spread(self.objects()));
        for name in evicted {
            self.update(&name, |namespace| {
                namespace.is_evicted = false;
                namespace.needs_round = round;
            });
        }
    }

    fn problem(&self) -> Option<String> {
        let mut causes = Vec::new();
        let limit = format!("{:.1} MiB", self.allowance.limit as f64 / 1_048_576.0);
        let mut without_room = self.names_where(|namespace| namespace.lacks_room(&self.relists));
        without_room.retain(|name| self.is_wanted(name));
        // A cluster-wide object can concern any namespace.
        if self.has_overflowed() || without_room.first().is_some_and(|name| name.is_empty()) {
            causes.push(format!("the limit of {limit} leaves out every namespace"));
        } else if !without_room.is_empty() {
            let names = abridged(&without_room);
            causes.push(format!("the limit of {limit} leaves out namespace {names}"));
        }
        let mut wanted = (self.namespaces.iter()).filter(|(name, _)| self.is_wanted(name));
        if let Some((name, namespace)) = wanted.find(|(_, namespace)| namespace.too_large > 0) {
            let place = match &**name {
                "" => "the cluster".to_owned(),
                name => format!("namespace {name}"),
            };
            causes.push(format!(
                "{place} has an object over {} MiB or {MAX_OBJECT_VALUES} values of JSON \
                 (last seen: {})",
                MAX_OBJECT_BYTES >> 20,
                namespace.last_too_large,
            ));
        }
        let consequence = self.allowance.consequence;
        (!causes.is_empty()).then(|| format!("{}. {consequence}", causes.join(", and ")))
    }

    /// Changes one namespace's record, and keeps the totals right.
    fn update(&mut self, name: &str, change: impl FnOnce(&mut Namespace)) {
        if self.overflowed_at.is_some() {
            return;
        }
        let namespace = self.namespaces.entry(name.into()).or_default();
        let (before, was_complete) = (namespace.charge(), namespace.is_complete(&self.relists));
        change(namespace);
        let (after, mut is_complete) = (namespace.charge(), namespace.is_complete(&self.relists));
        if namespace.entries.is_empty() {
            self.namespaces.remove(name);
            is_complete = true;
        }
        self.completeness_changed |= is_complete != was_complete;
        self.charge(before, after);
    }

    fn charge(&mut self, old: usize, new: usize) {
        self.bytes = self.bytes - old + new;
        self.allowance.replace(old, new);
    }

    fn has_room_for(&self, bytes: usize, percent: usize) -> bool {
        self.allowance.used() + bytes <= self.allowance.limit / 100 * percent
    }

    fn has_overflowed(&self) -> bool {
        self.overflowed_at.is_some() || !self.relists.has_ended(self.needs_round)
    }

    fn objects(&self) -> usize {
        let namespaces = self.namespaces.values();
        namespaces.map(|namespace| namespace.entries.len()).sum()
    }

    fn names_where(&self, matches: impl Fn(&Namespace) -> bool) -> Vec<Box<str>> {
        let namespaces = self.namespaces.iter();
        let matching = namespaces.filter(|(_, namespace)| matches(namespace));
        matching.map(|(name, _)| name.clone()).collect()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.charge(self.bytes, 0);
        self.allowance.note_departure();
    }
}

fn abridged(names: &[Box<str>]) -> String {
    let (shown, rest) = names.split_at(names.len().min(MAX_NAMES_IN_MESSAGE));
    match rest.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
