//! The table that tells the programs what to do with a name when the daemon cannot take its query.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use aya::maps::MapData;
use aya::maps::lpm_trie::{Key, LpmTrie};
use dnsebpf_common::names::{self, KEY_LEN, MAX_NAMES, NameEntry};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::programs::LoadedObject;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NameKey {
    pub scope: u8,
    /// In wire form and lower case.
    pub name: Box<[u8]>,
    /// If this is false, the key stands for the names below it too.
    pub is_exact: bool,
}

/// What the table is to hold.
#[derive(Default)]
pub(crate) struct Names {
    entries: BTreeMap<NameKey, NameEntry>,
    is_incomplete: bool,
}

impl Names {
    /// Adds or replaces an entry. Returns false if there is no room for it.
    pub fn insert(&mut self, key: NameKey, entry: NameEntry) -> bool {
        let has_room = self.entries.len() < MAX_NAMES || self.entries.contains_key(&key);
        if has_room {
            self.entries.insert(key, entry);
        }
        self.is_incomplete |= !has_room;
        has_room
    }

    /// Keeps only which names are the cluster's, so that the fallback gets every query that it can.
    pub fn forget_configured(&mut self) {
        for entry in self.entries.values_mut() {
            entry.flags &= NameEntry::IN_CLUSTER;
        }
    }

    pub fn has_configured(&self) -> bool {
        (self.entries.values()).any(|entry| entry.flags & NameEntry::CONFIGURED != 0)
    }

    /// Whether entries were left out.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// Returns the entry that the programs find for a name. `suffixes` are the name and the zones
    /// above it, longest first.
    pub fn find<'a>(
        &self,
        scope: u8,
        suffixes: impl Iterator<Item = &'a [u8]>,
    ) -> Option<&NameEntry> {
        let get = |name: &[u8], is_exact| {
            self.entries.get(&NameKey {
                scope,
                name: name.into(),
                is_exact,
            })
        };
        let mut suffixes = suffixes.peekable();
        get(suffixes.peek()?, true).or_else(|| suffixes.find_map(|zone| get(zone, false)))
    }
}

/// The bytes of a [`NameEntry`], in a type that aya takes.
type Value = [u8; size_of::<NameEntry>()];

pub(crate) struct NameTable {
    trie: Mutex<LpmTrie<MapData, [u8; KEY_LEN], Value>>,
    names: ArcSwap<Names>,
    /// Wakes whoever fills the table, when the configuration has changed.
    pub outdated: Notify,
}

impl NameTable {
    pub(super) fn new(object: &mut LoadedObject) -> Result<Self> {
        Ok(Self {
            trie: Mutex::new(object.take_map("NAMES")?.try_into()?),
            names: ArcSwap::default(),
            outdated: Notify::new(),
        })
    }

    pub fn names(&self) -> Arc<Names> {
        self.names.load_full()
    }

    /// Makes a system call for each entry that differs. The trie has room for both sets, so a name
    /// that is in both is never missing.
    pub fn replace(&self, names: Names) -> Result<()> {
        let mut trie = self.trie.lock();
        let new = Arc::new(names);
        let old = self.names.swap(new.clone());
        let value = |entry: &NameEntry| bytemuck::must_cast::<_, Value>(*entry);
        let mut outcome = Ok(());
        for (key, entry) in &new.entries {
            if old.entries.get(key).map(value) != Some(value(entry)) {
                outcome = outcome.and(trie.insert(&trie_key(key), value(entry), 0));
            }
        }
        for key in old.entries.keys() {
            if !new.entries.contains_key(key) {
                outcome = outcome.and(trie.remove(&trie_key(key)));
            }
        }
        outcome.context("cannot update the kernel's table of names")
    }
}

fn trie_key(key: &NameKey) -> Key<[u8; KEY_LEN]> {
    let (bytes, bits) = names::key(key.scope, &key.name, key.is_exact);
    Key::new(bits, bytes)
}
