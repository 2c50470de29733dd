//! Finds the host's files from inside a pod, where an absolute link would lead into the pod's own.

use std::fs;
use std::iter::successors;
use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 16;

/// Where we see the host's `/`.
#[derive(Clone)]
pub(crate) struct HostRoot(PathBuf);

impl HostRoot {
    /// `/host` for `/host/etc/resolv.conf`.
    pub fn above(resolv_conf: &Path) -> Self {
        let mut ancestors = resolv_conf.ancestors();
        match ancestors.nth(2) {
            Some(root) if resolv_conf.ends_with("etc/resolv.conf") => Self(root.to_owned()),
            _ => Self("/".into()),
        }
    }

    /// Translates a path on the host into the path at which we see it. A pod mounts the host's
    /// `/run` but not the link to it at `/var/run`, so that link is resolved here.
    pub fn translate(&self, path: &Path) -> PathBuf {
        let path = path.strip_prefix("/").unwrap_or(path);
        match path.strip_prefix("var/run") {
            Ok(rest) if !self.0.join("var/run").exists() => self.0.join("run").join(rest),
            _ => self.0.join(path),
        }
    }

    /// Where a link at `link` to `target` leads.
    pub fn target_of(&self, link: &Path, target: &Path) -> PathBuf {
        if target.is_absolute() {
            self.translate(target)
        } else {
            link.with_file_name(target)
        }
    }

    /// `path`, and then each path that its links lead to. In a loop, the last is still a link.
    pub fn links_from(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let next = |link: &PathBuf| Some(self.target_of(link, &fs::read_link(link).ok()?));
        successors(Some(path.to_owned()), next).take(MAX_LINKS)
    }

    pub fn follow(&self, path: &Path) -> PathBuf {
        self.links_from(path).last().unwrap_or_default()
    }
}
