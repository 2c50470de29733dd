//! The thread that reads configuration, so that no file ever delays a query.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Result, anyhow};

use crate::config::{Cluster, Loaded, Loader, POLL_INTERVAL, Report};

pub enum Command {
    /// Load again, even if nothing seems to have changed.
    Reload,
    /// Use what the Kubernetes API says now.
    SetCluster(Cluster),
    /// Save the running configuration, if it has changed. Only the lock's holder sends this.
    Save,
}

pub(super) struct ConfigThread {
    pub commands: mpsc::Sender<Command>,
    pub results: tokio::sync::mpsc::Receiver<Result<Loaded, Report>>,
}

impl ConfigThread {
    /// Makes the first load here, and later ones on the thread.
    pub fn start(mut loader: Loader) -> Result<(Self, Loaded)> {
        let first = loader.start().map_err(|report| {
            anyhow!("the configuration is invalid, and no saved one loads:\n{report}")
        })?;
        let (commands, inbox) = mpsc::channel();
        let (outbox, results) = tokio::sync::mpsc::channel(1);
        let follow = move || {
            let mut cannot_save = false;
            loop {
                let mut forced = false;
                let next = match inbox.recv_timeout(POLL_INTERVAL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    next => next.ok(),
                };
                for command in next.into_iter().chain(inbox.try_iter()) {
                    match command {
                        Command::Reload => forced = true,
                        Command::SetCluster(cluster) => loader.set_cluster(cluster),
                        Command::Save => save(&mut loader, &mut cannot_save),
                    }
                }
                // The panic hook reports a failure, and the next edit gets another chance.
                if (forced || loader.changed())
                    && let Ok(loaded) = catch_unwind(AssertUnwindSafe(|| loader.reload()))
                    && outbox.blocking_send(loaded).is_err()
                {
                    return;
                }
            }
        };
        crate::essential::spawn_thread("config", follow)?;
        Ok((Self { commands, results }, first))
    }

    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

fn save(loader: &mut Loader, has_failed: &mut bool) {
    let saved = loader.save();
    if let Err(error) = &saved
        && !*has_failed
    {
        tracing::warn!("the last good configuration will not outlast a restart: {error:#}");
    }
    *has_failed = saved.is_err();
}
