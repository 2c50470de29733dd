//! Files that outlive the process: versioned, and never seen half written.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const CONFIG_FILE: &str = "config.json";
pub const PODS_FILE: &str = "pods.json";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

/// `None` if nothing was saved.
pub fn load<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<Option<T>> {
    let read = || {
        let json = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json?,
        };
        let saved: Versioned<serde_json::Value> = serde_json::from_slice(&json)?;
        let found = saved.version;
        ensure!(found == version, "its version is {found}, not {version}");
        Ok(Some(serde_json::from_value(saved.state)?))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn save(path: &Path, version: u32, state: &impl Serialize) -> anyhow::Result<()> {
    let save = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let json = serde_json::to_vec(&Versioned { version, state })?;
        write(path, &json, 0o600)
    };
    save().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes what the daemon saved to start without its sources, and returns the files' paths.
pub fn remove_all(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut removed = Vec::new();
    for path in [CONFIG_FILE, PODS_FILE].map(|name| directory.join(name)) {
        if path.exists() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            removed.push(path);
        }
    }
    Ok(removed)
}

/// A file that is already there keeps its mode and owner.
pub fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let old = path.symlink_metadata().ok().filter(fs::Metadata::is_file);
    replace(path, |beside| {
        let mut file = File::create_new(beside)?;
        let mode = old.as_ref().map_or(mode, MetadataExt::mode);
        file.set_permissions(Permissions::from_mode(mode))?;
        if let Some(old) = &old {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.write_all(content)?;
        file.sync_all()
    })
}

/// Has `make` create the new file beside `path`, then renames it into place.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let beside = path.with_added_extension("dnsebpf-new");
    let _ = fs::remove_file(&beside);
    let result = make(&beside).and_then(|()| fs::rename(&beside, path));
    if result.is_err() {
        let _ = fs::remove_file(&beside);
    }
    result?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
