//! Points the host's resolver at the cache, so that host processes resolve cluster names.
//!
//! The daemon holds a [`ResolvConf`], which polls the host's file on a thread of its own. At each poll
//! `manager` takes one of three ways:
//!
//! - Where systemd-resolved runs, the file is left alone. `registration` keeps the cache configured in
//!   it, through `resolved` and `dbus`.
//! - Elsewhere the file is edited. `text` makes the managed text from the original and back again, and
//!   `file` and `attributes` deal with links, bind mounts and labels.
//! - If that would harm another reader (`kubelet`, `musl`), there is a `refusal`.
//!
//! `backup` records each change before it is made, and [`restore`] undoes them.

mod args;
mod attributes;
mod backup;
mod dbus;
mod file;
mod kubelet;
mod manager;
mod musl;
mod refusal;
mod registration;
mod resolved;
mod text;

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::bail;
use tracing::info;

pub use args::Args;
pub(crate) use args::KubeletArgs;
pub use backup::restore;
use kubelet::Kubelet;
use manager::Manager;
use refusal::Refusal;
pub(crate) use refusal::refusal;
use text::Additions;

/// The file is polled, because no single inotify watch sees renames, new mounts and changes to a
/// link's target.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const LOCK_FILE: &str = "resolv-conf.lock";

/// Keeps the host's resolv.conf pointed at the cache, if the flags ask for that.
///
/// Each instance that is to manage the file holds a shared lock, and the last one to release it
/// restores the original. So the file stays managed throughout a rollout, and is restored when the
/// new instance no longer has the flag.
#[derive(Default)]
pub struct ResolvConf {
    args: Args,
    kubelet: KubeletArgs,
    state_dir: PathBuf,
    lock: Option<File>,
    /// The polling thread, which stops when the sender is dropped.
    poller: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ResolvConf {
    /// Takes the shared lock, if the flags ask for the file to be managed. The file is not changed yet.
    pub fn claim(mut args: Args, state_dir: &Path) -> Self {
        let mut lock = None;
        if let Some(path) = &args.manage_resolv_conf {
            match lock_shared(state_dir) {
                Ok(file) => lock = Some(file),
                Err(error) => {
                    let dir = state_dir.display();
                    let cause = format!("no backup can be kept in {dir}: {error}");
                    let remedy = "Give the daemon a --state-dir that it can write.";
                    refusal::report(path, Some(Refusal::new(cause, remedy)));
                    args.manage_resolv_conf = None;
                }
            }
        }
        Self {
            args,
            kubelet: KubeletArgs::default(),
            state_dir: state_dir.to_owned(),
            lock,
            poller: None,
        }
    }

    pub(crate) fn with_kubelet(self, kubelet: KubeletArgs) -> Self {
        Self { kubelet, ..self }
    }

    /// Starts managing the file. Only the instance that owns the state directory may call this.
    /// Without the flag, it restores a file that a killed instance left managed.
    pub fn manage(&mut self, cache: Option<IpAddr>, cluster_domain: &str) -> anyhow::Result<()> {
        let Some(path) = &self.args.manage_resolv_conf else {
            return restore(&self.state_dir).map(drop);
        };
        let path = std::path::absolute(path)?;
        let Some(cache) = cache else {
            let (cause, remedy) = ("no server block is on port 53", "Add one, and restart.");
            refusal::report(&path, Some(Refusal::new(cause, remedy)));
            restore(&self.state_dir)?;
            bail!("resolv.conf can name no port but 53");
        };
        let domain = cluster_domain.trim_end_matches('.');
        let search = if self.args.host_search_domains {
            vec![format!("svc.{domain}"), domain.to_owned()]
        } else {
            Vec::new()
        };
        let additions = Additions {
            cache,
            cluster_domain: domain.to_owned(),
            search,
        };
        let kubelet = Kubelet {
            stated_file: self.kubelet.kubelet_resolv_conf.clone(),
            is_our_parent: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        };
        let manager = Manager::new(&path, &self.state_dir, additions, kubelet);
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
    loop {
        if manager.has_settled() {
            refusal::report(path, manager.reconcile().err());
        }
        if stopped.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
