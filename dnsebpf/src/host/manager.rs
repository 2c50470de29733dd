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

/// The contents of [`state::RESOLV_CONF`].
#[derive(Serialize, Deserialize)]
struct Backup {
    path: PathBuf,
    original: Entry,
}

pub struct Manager {
    file: HostFile,
    additions: Additions,
    state_dir: PathBuf,
    original: Option<Entry>,
    /// What the previous poll found. If the file differs from it, another program may still be
    /// writing.
    last_seen: Option<Entry>,
}

impl Manager {
    pub fn new(path: &Path, state_dir: &Path, additions: Additions) -> Self {
        let file = HostFile::new(path);
        let mut original = saved_original(path, state_dir).unwrap_or_else(|error| {
            warn!("ignoring the backup of resolv.conf: {error:#}");
            None
        });
        let is_managed = file.entry().is_ok_and(|now| original_text(&now).is_some());
        if !is_managed {
            // The host has replaced our file since the backup was made, so its file is the original.
            original = None;
        }
        Self {
            file,
            additions,
            state_dir: state_dir.to_owned(),
            original,
            last_seen: None,
        }
    }

    /// Rewrites the file if it is not as it should be. It waits until two polls in a row have found
    /// the same content, so that it does not act on a half-written file.
    pub fn reconcile(&mut self) -> anyhow::Result<()> {
        let now = self.file.entry()?;
        let previous = self.last_seen.replace(now.clone());
        if previous.as_ref() != Some(&now) {
            return Ok(());
        }
        let original = self.current_original(&now)?;
        let content = self.file.content(&original)?;
        // The host may see a target that is not mounted here. Replacing the link would then take
        // away its resolvers.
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
        let managed = text::render(
            &content,
            &self.additions,
            &self.resolvers_behind_stub(&content),
        );
        let wanted = Entry::File(managed);
        // Read the file again, so as not to overwrite a change made while the backup was written.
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

    /// What to treat as the host's original, given that the file is `now`.
    fn current_original(&self, now: &Entry) -> anyhow::Result<Entry> {
        if let Some(content) = original_text(now) {
            return Ok(original_entry(content, self.original.clone()));
        }
        let has_resolvers = text::nameservers(&self.file.content(now)?).next().is_some();
        Ok(match &self.original {
            // Another program has replaced the file with one that lists no resolver. Taking that as
            // the original would leave the host with none but the cache.
            Some(known) if !has_resolvers => known.clone(),
            _ => now.clone(),
        })
    }

    /// If `content` lists systemd-resolved's stub, the resolvers that systemd-resolved itself uses.
    fn resolvers_behind_stub(&self, content: &[u8]) -> Vec<IpAddr> {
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
        // If the directory is missing, it may just not be mounted here. Fail, so that the
        // backup is kept.
        path.parent().unwrap_or(&path).metadata()?;
        let file = HostFile::new(&path);
        let mut restored = None;
        if let Some(content) = original_text(&file.entry()?) {
            file.put(&original_entry(content, Some(original)))?;
            restored = Some(path.clone());
        }
        std::fs::remove_file(state::RESOLV_CONF.path(state_dir)).map(|()| restored)
    };
    restore().with_context(|| format!("cannot restore {}", path.display()))
}

/// The original's text if `entry` is a managed file, and otherwise `None`.
fn original_text(entry: &Entry) -> Option<Vec<u8>> {
    match entry {
        Entry::File(content) => text::original_of(content),
        Entry::Missing | Entry::Symlink(_) => None,
    }
}

/// The original of a managed file. `content` is its text with any edits made since, which is
/// preferred to the backup's. Only the backup can say that the original was a link, or missing.
fn original_entry(content: Vec<u8>, saved: Option<Entry>) -> Entry {
    match saved {
        Some(link @ Entry::Symlink(_)) => link,
        Some(Entry::Missing) if content.is_empty() => Entry::Missing,
        _ => Entry::File(content),
    }
}

/// The original of `path` from the backup. A backup of another file means that the flag has
/// changed, so that file is restored.
fn saved_original(path: &Path, state_dir: &Path) -> anyhow::Result<Option<Entry>> {
    let Some(backup) = state::RESOLV_CONF.load::<Backup>(state_dir)? else {
        return Ok(None);
    };
    if backup.path != path {
        restore(state_dir)?;
        return Ok(None);
    }
    Ok(Some(backup.original))
}
