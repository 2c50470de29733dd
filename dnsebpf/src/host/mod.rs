//! Manages the host's resolv.conf, so that host processes ask the cache first.
//!
//! The daemon holds a [`ResolvConf`], which polls the file on a thread of its own. At each poll
//! `manager` works out what the host's original is, backs that up in the state directory, and
//! rewrites the file if it needs to. `text` makes the managed text from the original and back
//! again, and `file` deals with symbolic links and bind mounts. [`restore`] puts the original back.

mod file;
mod manager;
mod text;

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use tracing::{info, warn};

use manager::Manager;
pub use manager::restore;
use text::Additions;

/// The file is polled, because no single inotify watch sees renames, new mounts and changes to a
/// link's target.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const LOCK_FILE: &str = "resolv-conf.lock";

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
/// Each instance that is to manage the file holds a shared lock, and the last one to release it
/// restores the original. So the file stays managed throughout a rollout, and is restored when the
/// new instance no longer has the flag.
pub struct ResolvConf {
    args: Args,
    state_dir: PathBuf,
    lock: Option<File>,
    /// The polling thread, which stops when the sender is dropped.
    poller: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ResolvConf {
    /// Takes the shared lock, if the flags ask for the file to be managed. The file is not changed yet.
    pub fn claim(mut args: Args, state_dir: &Path) -> Self {
        let mut lock = None;
        if args.manage_resolv_conf.is_some() {
            match lock_shared(state_dir) {
                Ok(file) => lock = Some(file),
                Err(error) => {
                    let dir = state_dir.display();
                    warn!("not managing resolv.conf: no backup can be kept in {dir}: {error}");
                    args.manage_resolv_conf = None;
                }
            }
        }
        Self {
            args,
            state_dir: state_dir.to_owned(),
            lock,
            poller: None,
        }
    }

    /// Starts managing the file. Only the instance that owns the state directory may call this.
    /// Without the flag, it restores a file that a killed instance left managed.
    pub fn manage(&mut self, cache: Option<IpAddr>, cluster_domain: &str) -> anyhow::Result<()> {
        let Some(path) = &self.args.manage_resolv_conf else {
            return restore(&self.state_dir).map(drop);
        };
        let path = std::path::absolute(path)?;
        let cache = cache.context("not managing resolv.conf: no server block is on port 53")?;
        let domain = cluster_domain.trim_end_matches('.');
        let search = if self.args.host_search_domains {
            vec![format!("svc.{domain}"), domain.to_owned()]
        } else {
            Vec::new()
        };
        let manager = Manager::new(&path, &self.state_dir, Additions { cache, search });
        let (stop, stopped) = mpsc::channel();
        let work = move || poll(manager, &path, &stopped);
        self.poller = Some((stop, crate::essential::spawn_thread("resolv-conf", work)?));
        Ok(())
    }

    /// Stops managing the file, and restores it unless another instance holds the lock.
    pub fn release(&mut self) -> anyhow::Result<()> {
        if let Some((stop, thread)) = self.poller.take() {
            drop(stop);
            let _ = thread.join();
        }
        let Some(lock) = self.lock.take() else {
            return Ok(());
        };
        lock.unlock()?;
        if lock.try_lock().is_ok()
            && let Some(path) = restore(&self.state_dir)?
        {
            info!("restored {}", path.display());
        }
        Ok(())
    }
}

fn lock_shared(state_dir: &Path) -> std::io::Result<File> {
    fs::create_dir_all(state_dir)?;
    let file = File::create(state_dir.join(LOCK_FILE))?;
    file.lock_shared()?;
    Ok(file)
}

fn poll(mut manager: Manager, path: &Path, stopped: &mpsc::Receiver<()>) {
    let mut reported = None;
    loop {
        let failure = manager.reconcile().err().map(|error| format!("{error:#}"));
        if let Some(cause) = &failure
            && failure != reported
        {
            warn!("cannot manage {}: {cause}", path.display());
        }
        reported = failure;
        if stopped.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
