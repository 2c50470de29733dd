//! Reads and replaces one of the host's resolv.conf files, whatever kind of file it is.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::attributes;
use crate::config::Settings;
use crate::config::host_root::HostRoot;
use crate::state;

const MAX_LEN: u64 = 64 << 10;
const READABLE_BY_ALL: u32 = 0o644;

/// What is at a path, without following a symbolic link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Missing,
    File(Vec<u8>),
    Symlink(PathBuf),
}

pub struct HostFile {
    /// Where we see it, which in a pod is not where the host does.
    pub path: PathBuf,
    pub root: HostRoot,
}

impl HostFile {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            root: HostRoot::above(path),
        }
    }

    /// Another file of the same host, by its path there.
    pub fn sibling(&self, path_on_host: impl AsRef<Path>) -> Self {
        Self {
            path: self.root.translate(path_on_host.as_ref()),
            root: self.root.clone(),
        }
    }

    /// Whether this is the host's `/etc/resolv.conf`, or a file that that leads to.
    pub fn is_system_wide(&self) -> bool {
        self.is_reached_from(&self.sibling(Settings::RESOLV_CONF))
    }

    /// Whether `other` is this file, or a link that leads to it or through it.
    pub fn is_reached_from(&self, other: &Self) -> bool {
        let mut steps = self.root.links_from(&other.path);
        steps.any(|path| self.is_at(&path))
    }

    pub fn entry(&self) -> io::Result<Entry> {
        read_entry(&self.path)
    }

    /// What a host process would read if `entry` were at our path. A dangling link reads as empty.
    pub fn content(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        let entry = match entry {
            Entry::Symlink(target) => {
                let first = self.root.target_of(&self.path, target);
                read_entry(&self.root.follow(&first))?
            }
            other => other.clone(),
        };
        match entry {
            Entry::Missing => Ok(Vec::new()),
            Entry::File(content) => Ok(content),
            Entry::Symlink(_) => Err(nix::Error::ELOOP.into()),
        }
    }

    /// What a host process would read now. A file that cannot be read counts as empty.
    pub fn read(&self) -> Vec<u8> {
        let content = self.entry().and_then(|entry| self.content(&entry));
        content.unwrap_or_default()
    }

    /// Whether `path` is another name of this file, as by a bind mount. A link to it is not.
    pub fn is_at(&self, path: &Path) -> bool {
        let inode = |path: &Path| path.symlink_metadata().map(|file| (file.dev(), file.ino()));
        match (inode(&self.path), inode(path)) {
            (Ok(ours), Ok(theirs)) => ours == theirs,
            _ => self.path == path,
        }
    }

    /// Replaces the file with `entry`, which takes over its attributes. It never
    /// writes through a link, because the target belongs to another program.
    pub fn put(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Missing => fs::remove_file(&self.path),
            Entry::Symlink(target) => state::replace(&self.path, |new| {
                symlink(target, new)?;
                // A link is only ever put back, and that matters more than its label.
                let _ = attributes::copy(&self.path, new);
                Ok(())
            }),
            Entry::File(content) => match self.path.symlink_metadata() {
                // SELinux's policy labels a new file by its name, so it must have no other first.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    create(&self.path, content, READABLE_BY_ALL)
                }
                old => self.replace(&old?, content),
            },
        }
    }

    fn replace(&self, old: &fs::Metadata, content: &[u8]) -> io::Result<()> {
        let mode = if old.is_file() {
            old.mode()
        } else {
            READABLE_BY_ALL
        };
        let replaced = state::replace(&self.path, |new| {
            create(new, content, mode)?;
            attributes::copy(&self.path, new)
        });
        match replaced {
            Err(error) if must_write_in_place(&error) && old.is_file() => self.overwrite(content),
            replaced => replaced,
        }
    }

    /// Writes in place. It truncates after writing, so that no reader finds the file empty.
    fn overwrite(&self, content: &[u8]) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).open(&self.path)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        file.sync_all()
    }
}

fn create(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

/// Whether the error means that the file is a bind mount, that we cannot write to its directory, or
/// that we cannot give another file its attributes.
fn must_write_in_place(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy, Unsupported};
    let kinds = [
        ResourceBusy,
        ReadOnlyFilesystem,
        PermissionDenied,
        Unsupported,
    ];
    kinds.contains(&error.kind())
}

fn read_entry(path: &Path) -> io::Result<Entry> {
    let metadata = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Entry::Missing),
        metadata => metadata?,
    };
    if metadata.is_symlink() {
        return fs::read_link(path).map(Entry::Symlink);
    }
    if !metadata.is_file() || metadata.len() > MAX_LEN {
        let cause = format!("not a regular file of at most {MAX_LEN} bytes");
        return Err(io::Error::other(cause));
    }
    let mut content = Vec::new();
    File::open(path)?.take(MAX_LEN).read_to_end(&mut content)?;
    Ok(Entry::File(content))
}
