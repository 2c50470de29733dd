//! The host's own files: a resolv.conf that lists the cache first, and saved state.

mod file;
mod keeper;
mod text;

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use tracing::{info, warn};

use keeper::Keeper;
pub use keeper::restore;
use text::Additions;

/// Polling sees what no single inotify watch does: renames, new mounts, and a link's target.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const CLAIM_FILE: &str = "resolv-conf.lock";

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "host")]
#[command(next_help_heading = "Host")]
pub struct Args {
    /// List the cache first in this resolv.conf, and restore the file on exit
    #[arg(long, value_name = "PATH")]
    pub manage_resolv_conf: Option<PathBuf>,
    /// Add the cluster's search domains to the managed resolv.conf
    #[arg(long, requires = "manage_resolv_conf")]
    pub host_search_domains: bool,
}

/// Keeps the host's resolv.conf pointed at the cache, if the flags ask for that.
///
/// Each instance that means to manage the file holds a shared lock, and the last one out restores
/// it. So a rollout leaves no gap, and turning the flag off leaves nothing behind.
pub struct ResolvConf {
    args: Args,
    state_dir: PathBuf,
    claim: Option<File>,
    tending: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ResolvConf {
    /// Changes nothing yet.
    pub fn claim(mut args: Args, state_dir: &Path) -> Self {
        let claim = || {
            fs::create_dir_all(state_dir)?;
            let file = File::create(state_dir.join(CLAIM_FILE))?;
            file.lock_shared().map(|()| file)
        };
        let claim = args.manage_resolv_conf.is_some().then(claim).transpose();
        let claim = claim.unwrap_or_else(|error| {
            let dir = state_dir.display();
            warn!("not managing resolv.conf: no backup can be kept in {dir}: {error}");
            args.manage_resolv_conf = None;
            None
        });
        Self {
            args,
            state_dir: state_dir.to_owned(),
            claim,
            tending: None,
        }
    }

    /// For the one instance that owns the saved state. Without the flag, it undoes what a killed
    /// instance left.
    pub fn manage(&mut self, cache: Option<IpAddr>, cluster_domain: &str) -> anyhow::Result<()> {
        let Some(path) = &self.args.manage_resolv_conf else {
            return restore(&self.state_dir).map(drop);
        };
        let path = std::path::absolute(path)?;
        let cache = cache.context("not managing resolv.conf: no server block is on port 53")?;
        let domain = cluster_domain.trim_end_matches('.');
        let search = match self.args.host_search_domains {
            true => vec![format!("svc.{domain}"), domain.to_owned()],
            false => Vec::new(),
        };
        let keeper = Keeper::new(&path, &self.state_dir, Additions { cache, search });
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("resolv-conf".into());
        self.tending = Some((stop, thread.spawn(move || tend(keeper, &path, &stopped))?));
        Ok(())
    }

    pub fn release(&mut self) -> anyhow::Result<()> {
        if let Some((stop, thread)) = self.tending.take() {
            drop(stop);
            let _ = thread.join();
        }
        let Some(claim) = self.claim.take() else {
            return Ok(());
        };
        claim.unlock()?;
        if claim.try_lock().is_ok()
            && let Some(path) = restore(&self.state_dir)?
        {
            info!("restored {}", path.display());
        }
        Ok(())
    }
}

fn tend(mut keeper: Keeper, path: &Path, stopped: &mpsc::Receiver<()>) {
    let mut reported = None;
    loop {
        let failure = keeper.tend().err().map(|error| format!("{error:#}"));
        if let Some(cause) = failure.as_ref().filter(|_| failure != reported) {
            warn!("cannot manage {}: {cause}", path.display());
        }
        reported = failure;
        if stopped.recv_timeout(LOOK_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
