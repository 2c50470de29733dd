//! Reads and replaces the host's resolv.conf, whatever kind of file it is.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::state;

const MAX_LEN: u64 = 64 << 10;
const MAX_LINKS: usize = 16;

/// What is at a path, without following a symbolic link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Missing,
    File(Vec<u8>),
    Symlink(PathBuf),
}

pub struct HostFile {
    pub path: PathBuf,
    /// Where the host's `/` is: `/host` for `/host/etc/resolv.conf`.
    root: PathBuf,
}

impl HostFile {
    pub fn new(path: &Path) -> Self {
        let root = if path.ends_with("etc/resolv.conf") {
            path.ancestors().nth(2)
        } else {
            None
        };
        Self {
            path: path.to_owned(),
            root: root.unwrap_or(Path::new("/")).to_owned(),
        }
    }

    pub fn entry(&self) -> io::Result<Entry> {
        read_entry(&self.path)
    }

    /// What a host process would read if `entry` were at our path. A dangling link reads as empty.
    pub fn content(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        let (mut at, mut entry) = (self.path.clone(), entry.clone());
        for _ in 0..MAX_LINKS {
            at = match entry {
                Entry::Missing => return Ok(Vec::new()),
                Entry::File(content) => return Ok(content),
                Entry::Symlink(target) => match target.strip_prefix("/") {
                    Ok(below_root) => self.below_root(below_root),
                    Err(_) => at.with_file_name(target),
                },
            };
            entry = read_entry(&at)?;
        }
        Err(nix::Error::ELOOP.into())
    }

    /// Translates a path on the host into the path at which we see it. A pod mounts the host's
    /// `/run` but not the link to it at `/var/run`, so that link is resolved here.
    fn below_root(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("var/run") {
            Ok(rest) if !self.root.join("var/run").exists() => self.root.join("run").join(rest),
            _ => self.root.join(path),
        }
    }

    /// Replaces the file with `entry`. It never writes through a link, because the target belongs
    /// to another program.
    pub fn put(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Missing => fs::remove_file(&self.path),
            Entry::Symlink(target) => state::replace(&self.path, |new| symlink(target, new)),
            Entry::File(content) => match state::write(&self.path, content, 0o644) {
                Err(error) if cannot_rename(&error) && !self.path.is_symlink() => {
                    self.overwrite(content)
                }
                result => result,
            },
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

/// Whether the error means that the file is a bind mount, or that we cannot write to its directory.
fn cannot_rename(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    [ResourceBusy, ReadOnlyFilesystem, PermissionDenied].contains(&error.kind())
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
