//! The lock that says which of two overlapping instances owns the admin socket, the saved state and resolv.conf.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(50);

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

async fn lock(run_dir: &Path) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(run_dir)?;
    let file = File::options()
        .create(true)
        .append(true)
        .open(run_dir.join("lock"))?;
    let mut has_waited = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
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
