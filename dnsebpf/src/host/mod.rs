//! The host's own files: a resolv.conf that lists the cache first, and saved state.

mod file;
mod keeper;
mod text;

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracing::warn;

use keeper::Keeper;
pub use keeper::restore;
use text::Additions;

/// Polling sees what no single inotify watch does: renames, new mounts, and a link's target.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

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

/// Keeps the host's resolv.conf pointed at the cache. Dropping it leaves the file managed, for a
/// successor.
pub struct ManagedResolvConf {
    state_dir: PathBuf,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ManagedResolvConf {
    /// `None` unless `args` ask for it.
    pub fn start(
        args: &Args,
        state_dir: &Path,
        cache: IpAddr,
        cluster_domain: &str,
    ) -> io::Result<Option<Self>> {
        let Some(path) = &args.manage_resolv_conf else {
            return Ok(None);
        };
        let path = std::path::absolute(path)?;
        let domain = cluster_domain.trim_end_matches('.');
        let search = match args.host_search_domains {
            true => vec![format!("svc.{domain}"), domain.to_owned()],
            false => Vec::new(),
        };
        let mut keeper = Keeper::new(&path, state_dir, Additions { cache, search });
        let (stop, stopped) = mpsc::channel();
        let tend = move || {
            let mut reported = None;
            loop {
                let failure = keeper.tend().err().map(|error| format!("{error:#}"));
                if let Some(cause) = failure.as_ref().filter(|_| failure != reported) {
                    warn!("cannot manage {}: {cause}", path.display());
                }
                reported = failure;
                if stopped.recv_timeout(LOOK_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        };
        let thread = thread::Builder::new().name("resolv-conf".into());
        Ok(Some(Self {
            state_dir: state_dir.to_owned(),
            running: Some((stop, thread.spawn(tend)?)),
        }))
    }

    pub fn restore(self) -> anyhow::Result<()> {
        let state_dir = self.state_dir.clone();
        drop(self);
        restore(&state_dir).map(drop)
    }
}

impl Drop for ManagedResolvConf {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
