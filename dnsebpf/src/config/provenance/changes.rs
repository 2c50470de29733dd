//! What one load changes from the one before, and since when each source has applied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::Provenance;
use super::corefile::spell_key;
use crate::config::report::printable;
use crate::config::{Block, Config, Hosts, Key};

/// A log line names this many things of each kind, and counts the rest.
const MAX_NAMED: usize = 5;
const MAX_NAME_CHARS: usize = 120;

/// The provenance of the configuration in force.
#[derive(Default)]
pub(crate) struct Applied {
    pub provenance: Arc<Provenance>,
    /// When the version in use of each source came into force.
    since: BTreeMap<String, SystemTime>,
}

impl Applied {
    /// What will be in force once `next` has replaced this, at `now`.
    pub fn followed_by(&self, next: Arc<Provenance>, now: SystemTime) -> Self {
        let versions = next.versions.iter();
        let since = versions.map(|(name, version)| {
            let is_same = self.provenance.versions.get(name) == Some(version);
            let earlier = self.since(name).filter(|_| is_same);
            (name.clone(), earlier.unwrap_or(now))
        });
        Self {
            since: since.collect(),
            provenance: next,
        }
    }

    /// `None` if no version of the source applies.
    pub fn since(&self, source: &str) -> Option<SystemTime> {
        self.since.get(source).copied()
    }

    pub fn times(&self) -> impl Iterator<Item = (&str, SystemTime)> {
        self.since.iter().map(|(name, &at)| (name.as_str(), at))
    }
}

impl Provenance {
    /// The sources and zones that differ from `earlier`, in one line of bounded length.
    pub fn changes_since(&self, earlier: &Self) -> String {
        let (old, new) = (&earlier.versions, &self.versions);
        let mut clauses = compare("source", old, new, PartialEq::eq, String::clone);
        let (old, new) = (by_key(&earlier.config), by_key(&self.config));
        let is_same = |old: &Vec<&Arc<Block>>, new: &Vec<&Arc<Block>>| {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_same_block(a, b))
        };
        clauses.extend(compare("zone", &old, &new, is_same, |key| spell_key(key)));
        if earlier.config.addresses != self.config.addresses {
            clauses.push("changed the steered or fallback addresses".to_owned());
        }
        clauses.join("; ")
    }
}

/// A zone has several blocks if they bind different addresses.
fn by_key(config: &Config) -> BTreeMap<&Key, Vec<&Arc<Block>>> {
    let mut blocks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for block in &config.blocks {
        for key in &block.keys {
            blocks.entry(key).or_default().push(block);
        }
    }
    blocks
}

/// Every block has the hosts fragments, so an edit of one is no news about any zone.
fn is_same_block(old: &Arc<Block>, new: &Arc<Block>) -> bool {
    fn own_hosts(block: &Block) -> impl Iterator<Item = &Hosts> {
        (block.hosts.iter()).filter(|hosts| hosts.table.fragments().is_none())
    }
    Arc::ptr_eq(old, new)
        || (old.fingerprint == new.fingerprint
            && old.forward == new.forward
            && own_hosts(old).eq(own_hosts(new)))
}

fn compare<K: Ord, V>(
    noun: &str,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
    is_same: impl Fn(&V, &V) -> bool,
    name: impl Fn(&K) -> String,
) -> Vec<String> {
    let added = new.keys().filter(|key| !old.contains_key(key));
    let removed = old.keys().filter(|key| !new.contains_key(key));
    let differs = |key: &&K| old.get(key).is_some_and(|old| !is_same(old, &new[key]));
    let lists: [(_, Vec<&K>); 3] = [
        ("added", added.collect()),
        ("changed", new.keys().filter(differs).collect()),
        ("removed", removed.collect()),
    ];
    let lists = lists.into_iter().filter(|(_, keys)| !keys.is_empty());
    let clause = |(verb, keys): (&str, Vec<&K>)| {
        let plural = if keys.len() == 1 { "" } else { "s" };
        let named = keys
            .iter()
            .take(MAX_NAMED)
            .map(|key| printable_name(name(key)));
        let named = named.collect::<Vec<_>>().join(", ");
        match keys.len().saturating_sub(MAX_NAMED) {
            0 => format!("{verb} {noun}{plural} {named}"),
            more => format!("{verb} {noun}{plural} {named} and {more} more"),
        }
    };
    lists.map(clause).collect()
}

fn printable_name(name: String) -> String {
    printable(name.chars().take(MAX_NAME_CHARS))
}
