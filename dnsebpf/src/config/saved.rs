//! The last good version of every source. It is kept on disk, so that the daemon can start while
//! files are broken or the API is unreachable.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::context::Snapshot;
use super::inputs::KnownAddresses;
use super::version::Version;
use super::{ApiFacts, Cluster, Fragment, FragmentKind};
use crate::state;

/// The contents of [`state::CONFIG`]. Sources are stored as text, so that the file does not change
/// when the parsed types do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub corefile: Snapshot,
    pub cluster: Cluster,
    #[serde(default)]
    pub api: ApiFacts,
    /// The last text that loaded, by fragment name.
    pub good_fragments: BTreeMap<String, String>,
    /// The kinds of those that came from the API, so that one can be loaded after its deletion.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fragment_kinds: BTreeMap<String, FragmentKind>,
    pub addresses: KnownAddresses,
}

impl Saved {
    pub fn read(state_dir: &Path) -> anyhow::Result<Self> {
        let mut saved: Self = state::CONFIG.load(state_dir)?.unwrap_or_default();
        // Earlier releases did not record them.
        if saved.fragment_kinds.is_empty() {
            saved.fragment_kinds = kinds_of(&saved.good_fragments, &saved.cluster.fragments);
        }
        Ok(saved)
    }

    pub fn write(&self, state_dir: &Path) -> anyhow::Result<()> {
        state::CONFIG.save(state_dir, self)
    }

    pub fn has_same_texts(&self, other: &Self) -> bool {
        self.corefile == other.corefile && self.good_fragments == other.good_fragments
    }

    /// Whether the source is the Corefile on disk, which is named by its path.
    fn is_corefile(&self, name: &str) -> bool {
        self.corefile.text(Path::new(name)).is_some()
    }

    pub fn version_of(&self, name: &str) -> Option<Version> {
        if self.is_corefile(name) {
            return Some(Version::of(&self.corefile));
        }
        self.good_fragments.get(name).map(Version::of)
    }

    /// Gives a source the text that it has in `other`, or none.
    pub fn revert(&mut self, name: &str, other: &Self) {
        if self.is_corefile(name) {
            self.corefile = other.corefile.clone();
        } else if let Some(text) = other.good_fragments.get(name) {
            self.good_fragments.insert(name.to_owned(), text.clone());
        } else {
            self.good_fragments.remove(name);
        }
    }
}

pub(super) fn kinds_of(
    texts: &BTreeMap<String, String>,
    fragments: &[Fragment],
) -> BTreeMap<String, FragmentKind> {
    let loaded = fragments.iter().filter(|it| texts.contains_key(&it.name));
    loaded.map(|it| (it.name.clone(), it.kind)).collect()
}
