//! Where each part of a configuration was written.
//!
//! This is kept beside the [`Config`] and not in it, so a line that only moves changes no block.
//! Each block has an `outline`: its directives as text, with imports and variables expanded, and the
//! place of each of their `lines`. From those, `corefile` writes the whole configuration out again,
//! and `citations` finds the lines behind one answer. `changes` compares two loads.

mod changes;
mod citations;
mod corefile;
mod lines;
mod outline;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::changes::Applied;
pub(crate) use self::citations::Citation;
pub(super) use self::lines::{Lines, Place};
pub(super) use self::outline::Outline;
use super::context::Snapshot;
use super::facts::Facts;
use super::hosts::NumberedEntries;
use super::{Config, Version};

const CLUSTER_DNS_SOURCE: &str = "cluster DNS's addresses";

#[derive(Debug, Default)]
pub(crate) struct Provenance {
    pub(super) config: Arc<Config>,
    /// One for each block of `config`, with where the block begins.
    pub(super) outlines: Vec<(Place, Outline)>,
    /// In merge order.
    pub(super) hosts_fragments: Vec<(Arc<String>, NumberedEntries)>,
    pub(super) hosts_files: BTreeMap<PathBuf, NumberedEntries>,
    /// The version in use of everything that was read, by its name.
    pub(super) versions: BTreeMap<String, Version>,
}

impl Provenance {
    /// Records the content of a source that is in use.
    pub(super) fn note(&mut self, source: impl Into<String>, content: &impl Hash) {
        self.versions.insert(source.into(), Version::of(content));
    }

    /// Records the finished configuration, and the files and servers that went into it.
    pub(super) fn conclude(&mut self, config: &Arc<Config>, corefile: &Snapshot, facts: &Facts) {
        self.config = config.clone();
        for (path, text) in corefile.files() {
            self.note(path.display().to_string(), text);
        }
        for (path, numbered) in &self.hosts_files {
            let version = Version::of(&numbered.entries);
            self.versions.insert(path.display().to_string(), version);
        }
        let cluster_dns = (CLUSTER_DNS_SOURCE.to_owned(), facts.cluster_dns());
        let lists = facts.inputs.known_addresses().into_iter();
        for (name, servers) in lists.chain([cluster_dns]) {
            if !servers.is_empty() {
                self.note(name, &servers);
            }
        }
    }
}
