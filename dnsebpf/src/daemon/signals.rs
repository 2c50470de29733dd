//! Signals, with node-cache's meanings.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Stop,
    /// Stop with no lameduck and no drain.
    Quit,
    Reload,
}

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    quit: Signal,
    reload: Signal,
    /// On this one CoreDNS executes itself again, which amounts to a reload.
    upgrade: Signal,
}

impl Signals {
    pub fn install() -> io::Result<Self> {
        // A handler stays installed, so SIGHUP is ignored from here on.
        drop(signal(SignalKind::hangup())?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
            reload: signal(SignalKind::user_defined1())?,
            upgrade: signal(SignalKind::user_defined2())?,
        })
    }

    pub async fn next(&mut self) -> Action {
        tokio::select! {
            _ = self.terminate.recv() => Action::Stop,
            _ = self.interrupt.recv() => Action::Stop,
            _ = self.quit.recv() => Action::Quit,
            _ = self.reload.recv() => Action::Reload,
            _ = self.upgrade.recv() => Action::Reload,
        }
    }

    /// The next signal that asks the process to end.
    pub async fn next_ending(&mut self) -> Action {
        loop {
            match self.next().await {
                Action::Reload => {}
                ending => return ending,
            }
        }
    }
}
