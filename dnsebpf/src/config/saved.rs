//! The last good version of every source, kept on disk for a restart with broken files or no API.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::context::Snapshot;
use super::inputs::KnownAddresses;

const FILE_NAME: &str = "config.json";
const VERSION: u32 = 1;

/// Texts and not their parsed form, so that it outlives changes to the types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub corefile: Snapshot,
    pub cluster: Cluster,
    /// The last text that loaded, by fragment name.
    pub good_fragments: BTreeMap<String, String>,
    pub addresses: KnownAddresses,
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

impl Saved {
    pub fn read(state_dir: &Path) -> Result<Self, String> {
        let path = state_dir.join(FILE_NAME);
        let read = || -> io::Result<Self> {
            let bytes = fs::read(&path)?;
            match serde_json::from_slice::<Version>(&bytes)?.version {
                VERSION => Ok(serde_json::from_slice(&bytes)?),
                other => Err(io::Error::other(format!(
                    "its format is version {other}, not {VERSION}"
                ))),
            }
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            result => result.map_err(|error| {
                format!(
                    "ignoring the saved configuration {}: {error}",
                    path.display()
                )
            }),
        }
    }

    /// A crash leaves either the old file or the new one.
    pub fn write(&self, state_dir: &Path) -> io::Result<()> {
        fs::create_dir_all(state_dir)?;
        let draft = state_dir.join(format!(".{FILE_NAME}.new"));
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(&serde_json::to_vec(&Versioned {
            version: VERSION,
            content: self,
        })?)?;
        file.sync_all()?;
        fs::rename(draft, state_dir.join(FILE_NAME))
    }
}
