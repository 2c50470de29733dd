//! The last good version of every source. It is kept on disk, so that the daemon can start while
//! files are broken or the API is unreachable.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::context::Snapshot;
use super::inputs::KnownAddresses;
use crate::state;

/// The contents of [`state::CONFIG`]. Sources are stored as text, so that the file does not change
/// when the parsed types do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub corefile: Snapshot,
    pub cluster: Cluster,
    /// The last text that loaded, by fragment name.
    pub good_fragments: BTreeMap<String, String>,
    pub addresses: KnownAddresses,
}

impl Saved {
    pub fn read(state_dir: &Path) -> anyhow::Result<Self> {
        state::CONFIG.load(state_dir).map(Option::unwrap_or_default)
    }

    pub fn write(&self, state_dir: &Path) -> anyhow::Result<()> {
        state::CONFIG.save(state_dir, self)
    }
}
