//! Decides what the managed file holds, and what its original is.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::file::{Entry, HostFile};
use super::text::{self, Additions};
use crate::state;

const SYSTEMD_RESOLVERS: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Serialize, Deserialize)]
struct Backup {
    path: PathBuf,
    original: Entry,
}

pub struct Keeper {
    file: HostFile,
    additions: Additions,
    state_dir: PathBuf,
    original: Option<Entry>,
    /// What the last look found, to tell whether another writer has finished.
    last_seen: Option<Entry>,
}

impl Keeper {
    pub fn new(path: &Path, state_dir: &Path, additions: Additions) -> Self {
        let file = HostFile::new(path);
        let original = match state::RESOLV_CONF.load::<Backup>(state_dir) {
            Ok(Some(saved)) if saved.path == path => Some(saved.original),
            Ok(Some(_)) => restore(state_dir).map_or_else(ignore_backup, |_| None),
            Ok(None) => None,
            Err(error) => ignore_backup(error),
        };
        // A file that the host wrote while we were away is the original, whatever it holds.
        let is_managed = file.entry().is_ok_and(|now| unmanaged(&now).is_some());
        Self {
            file,
            additions,
            state_dir: state_dir.to_owned(),
            original: original.filter(|_| is_managed),
            last_seen: None,
        }
    }

    /// Makes the file right, once two looks in a row have found the same.
    pub fn tend(&mut self) -> anyhow::Result<()> {
        let now = self.file.entry()?;
        if self.last_seen.replace(now.clone()).as_ref() != Some(&now) {
            return Ok(());
        }
        let original = self.original_behind(&now)?;
        let content = self.file.content(&original)?;
        // The host may well see a target that we cannot, and would lose its resolvers.
        if let Entry::Symlink(target) = &original
            && content.is_empty()
        {
            let target = target.display();
            bail!("its link leads to {target}, which is empty, missing or not mounted here");
        }
        if self.original.as_ref() != Some(&original) {
            let backup = Backup {
                path: self.file.path.clone(),
                original,
            };
            state::RESOLV_CONF.save(&self.state_dir, &backup)?;
            self.original = Some(backup.original);
        }
        let managed = text::render(&content, &self.additions, &self.behind_stub(&content));
        let wanted = Entry::File(managed);
        // The second look keeps a reset that came while the backup was written.
        if wanted == now || self.file.entry()? != now {
            return Ok(());
        }
        self.file.put(&wanted)?;
        self.last_seen = Some(wanted);
        let path = self.file.path.display();
        info!("{path} now lists {} first", self.additions.cache);
        if text::rotates(&content) {
            warn!("{path} has `options rotate`, so the host resolves cluster names only at times");
        }
        Ok(())
    }

    fn original_behind(&self, now: &Entry) -> anyhow::Result<Entry> {
        if let Some(content) = unmanaged(now) {
            return Ok(original_under_ours(content, self.original.clone()));
        }
        let has_resolvers = text::nameservers(&self.file.content(now)?).any(|_| true);
        Ok(match &self.original {
            // A reset that names no resolver would leave the host with the cache alone.
            Some(known) if !has_resolvers => known.clone(),
            _ => now.clone(),
        })
    }

    fn behind_stub(&self, content: &[u8]) -> Vec<IpAddr> {
        if !text::uses_stub(content) {
            return Vec::new();
        }
        let listed = self.file.content(&Entry::Symlink(SYSTEMD_RESOLVERS.into()));
        text::nameservers(&listed.unwrap_or_default())
            .filter(|ip| *ip != self.additions.cache && !text::is_stub(*ip))
            .filter(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()))
            .collect()
    }
}

/// Puts the original resolv.conf back, unless the host has replaced ours already, and returns its
/// path if it did. It can be called any number of times.
pub fn restore(state_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
    let Some(Backup { path, original }) = state::RESOLV_CONF.load(state_dir)? else {
        return Ok(None);
    };
    let restore = || {
        let file = HostFile::new(&path);
        // Without its directory the file is out of our sight, not gone.
        path.parent().unwrap_or(&path).metadata()?;
        let content = unmanaged(&file.entry()?);
        if let Some(content) = content.clone() {
            file.put(&original_under_ours(content, Some(original)))?;
        }
        std::fs::remove_file(state::RESOLV_CONF.path(state_dir)).map(|()| content.is_some())
    };
    let restored = restore().with_context(|| format!("cannot restore {}", path.display()))?;
    Ok(restored.then_some(path))
}

fn unmanaged(entry: &Entry) -> Option<Vec<u8>> {
    match entry {
        Entry::File(content) => text::original_of(content),
        Entry::Missing | Entry::Symlink(_) => None,
    }
}

/// The managed file holds the original's text, with any edits made since. Only the backup knows
/// that the original was a link, or missing.
fn original_under_ours(content: Vec<u8>, saved: Option<Entry>) -> Entry {
    match saved {
        Some(link @ Entry::Symlink(_)) => link,
        Some(Entry::Missing) if content.is_empty() => Entry::Missing,
        _ => Entry::File(content),
    }
}

fn ignore_backup(error: anyhow::Error) -> Option<Entry> {
    warn!("ignoring the backup of resolv.conf: {error:#}");
    None
}
