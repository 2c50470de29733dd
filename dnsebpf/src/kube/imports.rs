//! The labelled ConfigMaps, of which only the oldest are imported, up to the limits on imports.
//!
//! Some keys and texts beyond those limits are kept as spares, for when an earlier import goes. If
//! the spares do not suffice, the ConfigMaps are listed again.

use std::collections::{BTreeMap, HashSet};

use ::kube::api::ObjectMeta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::object::Object;
use super::relist::{self, Relists};
use super::table::WatchState;
use super::watch::Change;
use crate::config::{Fragment, FragmentKind};

/// Only the first key over the limit is reported, because each report costs a metric series and an
/// Event.
const REPORTED_KEYS: usize = Fragment::MAX_IMPORTS + 1;
const MAX_KEPT_KEYS: usize = 3 * Fragment::MAX_IMPORTS;
const KEYS_AFTER_TRIMMING: usize = 2 * Fragment::MAX_IMPORTS;
const MAX_KEPT_BYTES: usize = 2 * Fragment::MAX_IMPORTED_BYTES;
/// Stands for the keys of a ConfigMap that has always been too large to read.
const UNKNOWN_KEY: &str = "*";

pub struct Imports {
    maps: BTreeMap<Rank, Map>,
    /// If set, the ConfigMaps after this one are not kept.
    last_kept: Option<Rank>,
    keys: usize,
    text_bytes: usize,
    states: Vec<WatchState>,
    relists: Relists,
}

/// The order of merging. Within a namespace's watch it is oldest first, so that a newer ConfigMap
/// loses a conflict on every node, however long the node has run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    watch: usize,
    created: Option<Time>,
    namespace: String,
    name: String,
}

struct Map {
    uid: Option<String>,
    keys: Vec<Key>,
    /// False from the start of a list until the ConfigMap comes.
    is_seen: bool,
}

struct Key {
    name: String,
    len: usize,
    text: Option<String>,
}

/// How much of the limits on imports is used.
#[derive(Default)]
struct Admission {
    keys: usize,
    bytes: usize,
}

impl Admission {
    /// Counts the next key against the limits, and returns whether it fits.
    fn admits(&mut self, key: &Key) -> bool {
        self.keys += 1;
        let fits = self.keys <= Fragment::MAX_IMPORTS
            && key.len <= Fragment::MAX_IMPORTED_BYTES - self.bytes;
        if fits {
            self.bytes += key.len;
        }
        fits
    }
}

impl Rank {
    fn of(watch: usize, map: &Object) -> Self {
        Self {
            watch,
            created: map.metadata.creation_timestamp.clone(),
            namespace: map.namespace().to_owned(),
            name: map.name().to_owned(),
        }
    }
}

impl Map {
    fn text_bytes(&self) -> usize {
        let texts = self.keys.iter().flat_map(|key| &key.text);
        texts.map(String::len).sum()
    }
}

impl Imports {
    pub fn new(watches: usize) -> Self {
        Self {
            maps: BTreeMap::new(),
            last_kept: None,
            keys: 0,
            text_bytes: 0,
            states: vec![WatchState::Unknown; watches],
            relists: Relists::new(watches),
        }
    }

    pub fn relist_requests(&self) -> relist::Requests {
        self.relists.subscribe()
    }

    pub fn state(&self) -> WatchState {
        let states = self.states.iter().copied();
        states.min().unwrap_or(WatchState::Listed)
    }

    pub fn apply(&mut self, watch: usize, change: Change) {
        self.states[watch] = self.states[watch].after(&change);
        match change {
            Change::ListStarted => {
                self.relists.note_start(watch);
                for (rank, map) in &mut self.maps {
                    map.is_seen &= rank.watch != watch;
                }
            }
            Change::Put(mut map) => {
                let texts = std::mem::take(&mut map.data).into_iter();
                let keys = texts.take(REPORTED_KEYS).map(|(name, text)| Key {
                    name,
                    len: text.len(),
                    text: Some(text),
                });
                self.set(watch, &map, keys.collect());
            }
            Change::TooLarge(map) => {
                // The earlier keys stay, so that their last good versions do.
                let names = match self.maps.get(&Rank::of(watch, &map)) {
                    Some(earlier) => earlier.keys.iter().map(|key| key.name.clone()).collect(),
                    None => vec![UNKNOWN_KEY.to_owned()],
                };
                let keys = names.into_iter().map(|name| Key {
                    name,
                    len: usize::MAX,
                    text: None,
                });
                self.set(watch, &map, keys.collect());
            }
            Change::Remove(map) => self.set(watch, &map, Vec::new()),
            Change::ListEnded => {
                let is_gone = |rank: &Rank, map: &Map| rank.watch == watch && !map.is_seen;
                self.maps.retain(|rank, map| !is_gone(rank, map));
                self.recount();
                self.relists.note_end(watch);
            }
            // A namespace that we may not read must not hold up the others' next list.
            Change::Failed(failure) if failure.refused => {
                self.relists.note_start(watch);
                self.relists.note_end(watch);
            }
            Change::Following(_) | Change::Failed(_) => {}
        }
    }

    fn set(&mut self, watch: usize, map: &Object, keys: Vec<Key>) {
        let rank = Rank::of(watch, map);
        if let Some(old) = self.maps.remove(&rank) {
            self.keys -= old.keys.len();
            self.text_bytes -= old.text_bytes();
        }
        if keys.is_empty() || self.last_kept.as_ref().is_some_and(|last| rank > *last) {
            return;
        }
        let map = Map {
            uid: map.metadata.uid.clone(),
            keys,
            is_seen: true,
        };
        self.keys += map.keys.len();
        self.text_bytes += map.text_bytes();
        self.maps.insert(rank, map);
        if self.keys > MAX_KEPT_KEYS {
            self.drop_last_maps();
        }
        if self.text_bytes > MAX_KEPT_BYTES {
            self.drop_spare_texts();
        }
    }

    fn drop_last_maps(&mut self) {
        let mut earlier_keys = 0;
        self.maps.retain(|_, map| {
            let is_kept = earlier_keys < KEYS_AFTER_TRIMMING;
            earlier_keys += map.keys.len();
            is_kept
        });
        self.last_kept = self.maps.keys().next_back().cloned();
        self.recount();
    }

    fn drop_spare_texts(&mut self) {
        let mut admission = Admission::default();
        for key in self.maps.values_mut().flat_map(|map| &mut map.keys) {
            if !admission.admits(key) {
                key.text = None;
            }
        }
        self.recount();
    }

    fn recount(&mut self) {
        self.keys = self.maps.values().map(|map| map.keys.len()).sum();
        self.text_bytes = self.maps.values().map(Map::text_bytes).sum();
    }

    /// Asks for new lists if something that was dropped would now be imported.
    pub fn review(&mut self) {
        let mut admission = Admission::default();
        let mut keys = self.maps.values().flat_map(|map| &map.keys);
        let lacks_text = keys.any(|key| admission.admits(key) && key.text.is_none());
        let lacks_keys = self.last_kept.is_some() && self.keys < REPORTED_KEYS;
        if (lacks_text || lacks_keys) && self.relists.is_idle() {
            self.last_kept = None;
            self.relists.request(self.maps.len());
        }
    }

    /// Makes a fragment of each key, named `namespace/name/key`. One that does not fit has no text.
    pub fn fragments(&self) -> Vec<Fragment> {
        let (mut fragments, mut admission) = (Vec::new(), Admission::default());
        // A ConfigMap that was made anew during an outage is here twice, until the list ends.
        let mut names = HashSet::new();
        for (rank, map) in &self.maps {
            if !names.insert((&rank.namespace, &rank.name)) {
                continue;
            }
            for key in &map.keys {
                let (kind, text) = match (admission.admits(key), &key.text) {
                    (true, Some(text)) => (FragmentKind::Import, text.clone()),
                    _ => (FragmentKind::ExcessImport, String::new()),
                };
                let name = format!("{}/{}/{}", rank.namespace, rank.name, key.name);
                fragments.push(Fragment { name, kind, text });
                if fragments.len() == REPORTED_KEYS {
                    return fragments;
                }
            }
        }
        fragments
    }

    /// What an Event needs to know of a ConfigMap.
    pub fn metadata(&self, namespace: &str, name: &str) -> Option<ObjectMeta> {
        let mut maps = self.maps.iter();
        let (_, map) = maps.find(|(rank, _)| rank.name == name && rank.namespace == namespace)?;
        Some(ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            uid: map.uid.clone(),
            ..ObjectMeta::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use k8s_openapi::jiff::Timestamp;

    use super::*;

    /// A lower number is older.
    fn map(number: usize, len: usize) -> Box<Object> {
        let mut map = Box::<Object>::default();
        map.metadata.namespace = Some("ns".into());
        map.metadata.name = Some(number.to_string());
        let created = Timestamp::from_second(number as i64).unwrap();
        map.metadata.creation_timestamp = Some(Time(created));
        map.data.insert("key".into(), "x".repeat(len));
        map
    }

    /// Lists the newest first, so that each displaces those before it.
    fn list(imports: &mut Imports, numbers: Range<usize>, len: usize) {
        imports.apply(0, Change::ListStarted);
        for number in numbers.rev() {
            imports.apply(0, Change::Put(map(number, len)));
            assert!(imports.keys <= MAX_KEPT_KEYS && imports.text_bytes <= MAX_KEPT_BYTES);
        }
        imports.apply(0, Change::ListEnded);
    }

    fn wants_list(imports: &mut Imports) -> bool {
        let requests = imports.relist_requests();
        imports.review();
        requests.has_changed().unwrap()
    }

    #[track_caller]
    fn assert_imported(imports: &Imports, numbers: Range<usize>) {
        let fragments = imports.fragments().into_iter();
        let imported = fragments.filter(|fragment| fragment.kind == FragmentKind::Import);
        let expected = numbers.map(|number| format!("ns/{number}/key"));
        assert!(imported.map(|fragment| fragment.name).eq(expected));
    }

    #[test]
    fn texts_past_the_limit_are_dropped_and_fetched_once_they_fit() {
        let mut imports = Imports::new(1);
        list(&mut imports, 0..60, 1_000_000);
        assert_imported(&imports, 0..2);
        assert_eq!(imports.fragments().len(), 60);
        assert!(!wants_list(&mut imports));
        for number in 0..10 {
            imports.apply(0, Change::Remove(map(number, 0)));
        }
        assert!(wants_list(&mut imports) && !wants_list(&mut imports));
        list(&mut imports, 10..60, 1_000_000);
        assert_imported(&imports, 10..12);
        assert!(!wants_list(&mut imports));
    }

    #[test]
    fn keys_past_the_limit_are_dropped_and_fetched_once_the_spares_run_out() {
        const MOST: usize = Fragment::MAX_IMPORTS;
        let mut imports = Imports::new(1);
        list(&mut imports, 0..5 * MOST, 10);
        assert_eq!(imports.fragments().len(), MOST + 1);
        imports.apply(0, Change::Remove(map(0, 0)));
        assert_imported(&imports, 1..MOST + 1);
        assert!(!wants_list(&mut imports));
        for number in 0..3 * MOST {
            imports.apply(0, Change::Remove(map(number, 0)));
        }
        assert!(wants_list(&mut imports));
        list(&mut imports, 3 * MOST..5 * MOST, 10);
        assert_imported(&imports, 3 * MOST..4 * MOST);
    }

    #[test]
    fn a_map_that_is_too_large_to_read_is_set_aside_under_its_earlier_keys() {
        let mut imports = Imports::new(1);
        list(&mut imports, 0..2, 10);
        imports.apply(0, Change::TooLarge(map(0, 0)));
        imports.apply(0, Change::TooLarge(map(2, 0)));
        assert_imported(&imports, 1..2);
        let names = imports.fragments().into_iter().map(|f| f.name);
        assert!(names.eq(["ns/0/key", "ns/1/key", "ns/2/*"]));
        assert!(!wants_list(&mut imports));
    }
}
