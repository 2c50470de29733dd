//! Signals, with node-cache's meanings.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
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
    /// CoreDNS executes itself again on this one, to the same end.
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

    pub async fn next(&mut self) -> Meaning {
        tokio::select! {
            _ = self.terminate.recv() => Meaning::Stop,
            _ = self.interrupt.recv() => Meaning::Stop,
            _ = self.quit.recv() => Meaning::Quit,
            _ = self.reload.recv() => Meaning::Reload,
            _ = self.upgrade.recv() => Meaning::Reload,
        }
    }

    /// The next signal that asks the process to end.
    pub async fn next_ending(&mut self) -> Meaning {
        loop {
            match self.next().await {
                Meaning::Reload => {}
                ending => return ending,
            }
        }
    }
}
