//! The record of what we have changed on the host, and how each change is undone.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::file::{Entry, HostFile};
use super::{kubelet, resolved, text};
use crate::state;

/// The contents of [`state::RESOLV_CONF`]. It is saved before anything is changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    pub path: PathBuf,
    pub original: Entry,
    /// kubelet's file, as we see it, if a copy of the original replaces a link there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_copy: Option<PathBuf>,
    /// An address that systemd-resolved may have taken from the managed file, and still has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learnt_by_resolved: Option<IpAddr>,
}

impl Backup {
    pub fn new(path: &Path, original: Entry) -> Self {
        Self {
            path: path.to_owned(),
            original,
            kubelet_copy: None,
            learnt_by_resolved: None,
        }
    }

    /// Undoes every change and removes the record. Returns whether the file had to be put back.
    pub fn undo(mut self, state_dir: &Path) -> anyhow::Result<bool> {
        // If the directory is missing, it may just not be mounted here. Fail, so that the
        // backup is kept.
        let directory = self.path.parent().unwrap_or(&self.path);
        directory.metadata().with_context(|| {
            format!(
                "mount the host's directory at {}, as the daemon had it. The chart does that \
                 with hostResolvConf.manage, and so does deploy/uninstall.yaml",
                directory.display()
            )
        })?;
        let file = HostFile::new(&self.path);
        let now = file.entry()?;
        let was_managed = original_text(&now).is_some();
        self.original = original_behind(&now, Some(&self.original));
        if was_managed {
            file.put(&self.original)?;
        }
        if let Some(path) = self.kubelet_copy.take() {
            kubelet::restore_link(&HostFile::new(&path))?;
        }
        if resolved::has_run(&file) {
            let listed = match &now {
                Entry::File(content) => text::cache_in(content),
                Entry::Missing | Entry::Symlink(_) => None,
            };
            let listed = listed.filter(|ip| !text::is_stub(*ip));
            self.learnt_by_resolved = listed.or(self.learnt_by_resolved);
            self.undo_in_resolved(&file, was_managed, state_dir)?;
        }
        match std::fs::remove_file(state::RESOLV_CONF.path(state_dir)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(was_managed),
        }
    }

    fn undo_in_resolved(
        &self,
        file: &HostFile,
        was_managed: bool,
        state_dir: &Path,
    ) -> anyhow::Result<()> {
        let Some(cache) = self.learnt_by_resolved else {
            // If this fails, the link's settings still go with our device.
            let _ = resolved::Link::open(file).and_then(|mut link| link.revert());
            return Ok(());
        };
        state::RESOLV_CONF.save(state_dir, self)?;
        let forgotten = resolved::forget(file, &self.original, cache);
        // It can have read a file that was managed until now, and not yet have written its own.
        if resolved::lists(file, cache) || (was_managed && forgotten.is_err()) {
            let cause = forgotten.err().map(|error| format!(" ({error:#})"));
            bail!(
                "systemd-resolved may still use {cache}{}; restart it, with that address in none \
                 of its settings",
                cause.unwrap_or_default()
            );
        }
        Ok(())
    }
}

/// Puts the original resolv.conf back, unless the host has replaced ours already, and returns its
/// path if it did. It undoes our other changes to the host's resolver too, and can be called any
/// number of times.
pub fn restore(state_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
    let Some(backup) = state::RESOLV_CONF.load::<Backup>(state_dir)? else {
        return Ok(None);
    };
    let path = backup.path.clone();
    let was_managed = backup.undo(state_dir);
    let was_managed = was_managed.with_context(|| format!("cannot restore {}", path.display()))?;
    Ok(was_managed.then_some(path))
}

/// The original's text if `entry` is a managed file, and otherwise `None`.
pub fn original_text(entry: &Entry) -> Option<Vec<u8>> {
    match entry {
        Entry::File(content) => text::original_of(content),
        Entry::Missing | Entry::Symlink(_) => None,
    }
}

/// What the host's file would be without us, given that it is `now`. A managed file's text, with any
/// edits made since, is preferred to the `saved` one. But only that can say that the original was a
/// link, or missing.
pub fn original_behind(now: &Entry, saved: Option<&Entry>) -> Entry {
    match (original_text(now), saved) {
        (None, _) => now.clone(),
        (Some(_), Some(link @ Entry::Symlink(_))) => link.clone(),
        (Some(content), Some(Entry::Missing)) if content.is_empty() => Entry::Missing,
        (Some(content), _) => Entry::File(content),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_is_not_mounted_keeps_the_backup_and_names_the_remedy() {
        let state_dir = tempfile::tempdir().unwrap();
        let (state_dir, etc) = (state_dir.path(), state_dir.path().join("host/etc"));
        let backup = Backup::new(&etc.join("resolv.conf"), Entry::Missing);
        state::RESOLV_CONF.save(state_dir, &backup).unwrap();
        let error = format!("{:#}", restore(state_dir).unwrap_err());
        let remedy = format!("mount the host's directory at {}", etc.display());
        assert!(error.contains(&remedy), "{error}");
        assert_eq!(state::RESOLV_CONF.load(state_dir).unwrap(), Some(backup));
    }
}
