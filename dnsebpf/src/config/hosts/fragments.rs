//! The entries of every hosts fragment, with one index over all of them.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use super::entries::{Entries, Kind};
use super::{EntriesBuilder, NumberedEntries};
use crate::config::context::Context;
use crate::config::source::Source;

/// The memory that one item of the index takes, in a B-tree whose nodes are about half full.
const INDEX_ITEM_BYTES: usize = 16;

/// Fragments agree on the addresses of every name that they share, so the first that lists a name
/// answers for it. The first that lists an address gives its names.
#[derive(Clone, Debug, Default)]
pub struct HostFragments {
    /// Each fragment's name and entries, in merge order.
    pub(super) sources: Vec<(String, Arc<Entries>)>,
    /// The hash of each name and address, with the position in `sources` of the first to list it.
    index: BTreeSet<(u32, u32)>,
    hasher: RandomState,
}

impl HostFragments {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// Adds a fragment and returns its entries, unless it has none, has an error or conflicts with an
    /// earlier one.
    pub fn add(&mut self, source: &Arc<Source>, cx: &Context) -> Option<NumberedEntries> {
        let numbered = EntriesBuilder::read(source, cx, |problem| cx.error(problem));
        let entries = &numbered.entries;
        self.report_conflicts(&source.name, entries, cx);
        let items = entries.count() + entries.exact.addresses().len();
        cx.charge(&source.span(0..0), items * INDEX_ITEM_BYTES);
        if cx.has_errors() || entries.count() == 0 {
            return None;
        }
        let position = self.sources.len() as u32;
        self.sources
            .push((source.name.to_string(), entries.clone()));
        for kind in Kind::ALL {
            for name in entries.of(kind).names() {
                if self.source_of_name(kind, name).is_none() {
                    self.index.insert((self.hash((kind, name)), position));
                }
            }
        }
        for &address in entries.exact.addresses() {
            if self.source_of_address(address).is_none() {
                self.index.insert((self.hash(address), position));
            }
        }
        Some(numbered)
    }

    /// Reports one name for each earlier fragment that gives it other addresses.
    fn report_conflicts(&self, our_name: &str, ours: &Entries, cx: &Context) {
        let mut reported = HashSet::new();
        for kind in Kind::ALL {
            for name in ours.of(kind).names() {
                let addresses =
                    |entries: &Entries| BTreeSet::from_iter(entries.of(kind).addresses_of(name));
                if let Some((their_name, theirs)) = self.source_of_name(kind, name)
                    && addresses(ours) != addresses(theirs)
                    && reported.insert(their_name)
                {
                    let name = kind.spell(name);
                    let message =
                        format!("{our_name}: {name} already has other addresses in {their_name}");
                    cx.error(message.into());
                }
            }
        }
    }

    pub(super) fn source_of_name(
        &self,
        kind: Kind,
        name: &[u8],
    ) -> Option<&(String, Arc<Entries>)> {
        self.candidates((kind, name))
            .find(|(_, entries)| entries.of(kind).addresses_of(name).next().is_some())
    }

    pub(super) fn source_of_address(&self, address: IpAddr) -> Option<&(String, Arc<Entries>)> {
        self.candidates(address)
            .find(|(_, entries)| entries.exact.names_of(address).next().is_some())
    }

    /// The fragments that list something with the hash of `key`, in merge order.
    fn candidates(&self, key: impl Hash) -> impl Iterator<Item = &(String, Arc<Entries>)> {
        let hash = self.hash(key);
        let items = self.index.range((hash, 0)..=(hash, u32::MAX));
        items.map(|&(_, position)| &self.sources[position as usize])
    }

    fn hash(&self, key: impl Hash) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}
