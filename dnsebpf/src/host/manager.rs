//! Decides how the host is pointed at the cache: through systemd-resolved, by editing its
//! resolv.conf, or not at all.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tracing::{info, warn};

use super::backup::{self, Backup, original_behind, original_text};
use super::file::{Entry, HostFile};
use super::kubelet::{self, Kubelet};
use super::refusal::Refusal;
use super::registration::Registration;
use super::text::{self, Additions};
use super::{musl, resolved};
use crate::state;

pub struct Manager {
    file: HostFile,
    additions: Additions,
    kubelet: Kubelet,
    state_dir: PathBuf,
    /// What the state directory holds.
    backup: Option<Backup>,
    /// Whether the backup's original is known to be the host's latest.
    is_backup_current: bool,
    /// What the previous poll found. If the file differs from it, another program may still be
    /// writing.
    last_seen: Option<Entry>,
    registration: Registration,
}

impl Manager {
    pub fn new(path: &Path, state_dir: &Path, additions: Additions, kubelet: Kubelet) -> Self {
        let file = HostFile::new(path);
        let backup = backup_of(path, state_dir).unwrap_or_else(|error| {
            warn!("ignoring the backup of resolv.conf: {error:#}");
            None
        });
        Self {
            // Otherwise the host has replaced our file since the backup was made.
            is_backup_current: file.entry().is_ok_and(|now| original_text(&now).is_some()),
            file,
            additions,
            kubelet,
            state_dir: state_dir.to_owned(),
            backup,
            last_seen: None,
            registration: Registration::default(),
        }
    }

    /// Whether this poll finds what the last one did, so that the file is not half written.
    pub fn has_settled(&mut self) -> bool {
        let now = self.file.entry().ok();
        std::mem::replace(&mut self.last_seen, now.clone()) == now
    }

    /// Changes whatever is not as it should be.
    pub fn reconcile(&mut self) -> Result<(), Refusal> {
        let now = match self.last_seen.clone() {
            Some(settled) => settled,
            None => self.file.entry()?,
        };
        let original = self.current_original(&now)?;
        if resolved::is_asked_first(&self.file, &original)
            || (self.file.is_system_wide() && resolved::has_run(&self.file))
        {
            return self.leave_to_resolved(&now);
        }
        let checked = musl::check(&self.file)
            .and_then(|()| self.kubelet.check(&self.file, self.additions.cache));
        match checked {
            Ok(kubelet_copy) => self.edit(&now, original, kubelet_copy),
            Err(refusal) => {
                self.withdraw(&now)?;
                Err(refusal)
            }
        }
    }

    fn leave_to_resolved(&mut self, now: &Entry) -> Result<(), Refusal> {
        let has_copy = |backup: &Backup| backup.kubelet_copy.is_some();
        if original_text(now).is_some() || self.backup.as_ref().is_some_and(has_copy) {
            self.withdraw(now)?;
        }
        let original = self.file.entry()?;
        self.save(Backup {
            learnt_by_resolved: self.backup.as_ref().and_then(|old| old.learnt_by_resolved),
            ..Backup::new(&self.file.path, original.clone())
        })?;
        self.registration
            .reconcile(&self.file, &original, &self.additions)
    }

    fn edit(
        &mut self,
        now: &Entry,
        original: Entry,
        kubelet_copy: Option<HostFile>,
    ) -> Result<(), Refusal> {
        let content = self.file.content(&original)?;
        // The host may see a target that is not mounted here. Replacing the link would then take
        // away its resolvers.
        if let Entry::Symlink(target) = &original
            && content.is_empty()
        {
            let target = target.display();
            return Err(Refusal::new(
                format!("its link leads to {target}, which is empty, missing or not mounted here"),
                "Mount that file's directory under the same prefix as the host's /etc.",
            ));
        }
        let copy_path = kubelet_copy.as_ref().map(|copy| copy.path.clone());
        if (self.backup.as_ref()).is_some_and(|old| old.kubelet_copy != copy_path) {
            // kubelet's file is another one now. Neither may lead to ours meanwhile.
            self.withdraw(now)?;
            return Ok(());
        }
        self.save(Backup {
            kubelet_copy: copy_path,
            ..Backup::new(&self.file.path, original)
        })?;
        if let Some(copy) = kubelet_copy
            && let Err(error) = kubelet::keep_copy(&copy, &content)
        {
            self.withdraw(now)?;
            let path = copy.path.display();
            let cause = format!("kubelet's {path} leads to it, and cannot be replaced: {error}");
            return Err(Refusal::new(cause, "Keep that link in the host's /etc."));
        }
        let wanted = Entry::File(text::render(&content, &self.additions));
        // Read the file again, so as not to overwrite a change made while the backup was written.
        if wanted == *now || self.file.entry()? != *now {
            return Ok(());
        }
        self.file.put(&wanted)?;
        self.last_seen = Some(wanted);
        let path = self.file.path.display();
        info!("{path} now lists {} first", self.additions.cache);
        Ok(())
    }

    /// Undoes what this instance or an earlier one has changed.
    fn withdraw(&mut self, now: &Entry) -> anyhow::Result<()> {
        // A managed file can be undone even if its backup is lost.
        let from_text = || {
            Some(Backup::new(
                &self.file.path,
                Entry::File(original_text(now)?),
            ))
        };
        let Some(backup) = self.backup.clone().or_else(from_text) else {
            return Ok(());
        };
        let undone = backup.undo(&self.state_dir);
        self.backup = state::RESOLV_CONF.load(&self.state_dir).unwrap_or_default();
        self.is_backup_current = false;
        if undone.context("cannot restore it")? {
            info!("restored {}", self.file.path.display());
        }
        Ok(())
    }

    fn save(&mut self, backup: Backup) -> anyhow::Result<()> {
        if self.backup.as_ref() != Some(&backup) {
            state::RESOLV_CONF.save(&self.state_dir, &backup)?;
            self.backup = Some(backup);
        }
        self.is_backup_current = true;
        Ok(())
    }

    /// What to treat as the host's original, given that the file is `now`.
    fn current_original(&self, now: &Entry) -> anyhow::Result<Entry> {
        let saved = self.backup.as_ref().map(|backup| &backup.original);
        if original_text(now).is_some() {
            return Ok(original_behind(now, saved));
        }
        let has_resolvers = text::nameservers(&self.file.content(now)?).next().is_some();
        Ok(match saved {
            // Another program has replaced the file with one that lists no resolver. Taking that as
            // the original would leave the host with none but the cache.
            Some(known) if self.is_backup_current && !has_resolvers => known.clone(),
            _ => now.clone(),
        })
    }
}

/// The backup of `path`. A backup of another file means that the flag has changed, so that file is
/// restored.
fn backup_of(path: &Path, state_dir: &Path) -> anyhow::Result<Option<Backup>> {
    let backup = state::RESOLV_CONF.load::<Backup>(state_dir)?;
    if backup.as_ref().is_some_and(|backup| backup.path != path) {
        backup::restore(state_dir)?;
        return Ok(None);
    }
    Ok(backup)
}
