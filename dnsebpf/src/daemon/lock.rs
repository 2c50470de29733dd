//! The lock that says which of two overlapping instances owns the admin socket, the saved state and resolv.conf.
//!
//! Its file names the installation of the last instance that held it. What is on the node belongs
//! to that installation, so uninstalling another leaves it alone.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(50);
/// The chart sets this to the release's namespace and name.
pub(crate) const INSTALLATION_VARIABLE: &str = "DNSEBPF_INSTALLATION";

pub(crate) fn path(run_dir: &Path) -> PathBuf {
    run_dir.join("lock")
}

/// The installation of the lock's last holder, if it had a name.
pub(crate) fn installation(run_dir: &Path) -> Option<String> {
    let name = std::fs::read_to_string(path(run_dir)).ok()?;
    (!name.is_empty()).then_some(name)
}

/// The kernel releases it when this is dropped, or the process dies.
pub(super) struct RunLock(#[expect(dead_code, reason = "held for its lock")] Option<File>);

impl RunLock {
    /// Waits for any earlier instance to exit. An instance that cannot lock at all acts as the only one.
    pub async fn acquire(run_dir: &Path) -> Self {
        let locked = lock(run_dir).await.inspect_err(|error| {
            let run_dir = run_dir.display();
            tracing::warn!(
                "cannot lock {run_dir}, so no other instance may overlap this one: {error}"
            );
        });
        Self(locked.ok())
    }
}

fn record_installation(mut file: &File) -> io::Result<()> {
    let name = std::env::var(INSTALLATION_VARIABLE).unwrap_or_default();
    file.set_len(0)?;
    file.write_all(name.as_bytes())
}

async fn lock(run_dir: &Path) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(run_dir)?;
    let file = File::options()
        .create(true)
        .append(true)
        .open(path(run_dir))?;
    let mut has_waited = false;
    loop {
        match file.try_lock() {
            Ok(()) => {
                if let Err(error) = record_installation(&file) {
                    tracing::warn!("cannot record which installation runs on this node: {error}");
                }
                return Ok(file);
            }
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if has_waited => {}
            Err(TryLockError::WouldBlock) => {
                tracing::info!(
                    "another instance holds the admin socket and the saved state until it exits"
                );
                has_waited = true;
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}
