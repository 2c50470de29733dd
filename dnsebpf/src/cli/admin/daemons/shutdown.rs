//! Gives the sessions a moment to end their remote processes before this one exits.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// How long a remote process gets to end.
pub const EXIT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Shutdown(watch::Sender<bool>);

/// Holds the shutdown up until it is dropped.
pub type Pending = watch::Receiver<bool>;

impl Shutdown {
    pub fn pending(&self) -> Pending {
        self.0.subscribe()
    }

    /// `work`, cut short when the shutdown starts.
    pub fn cancels<F: Future>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let mut started = self.pending();
        async move {
            tokio::select! {
                _ = work => {}
                _ = started.wait_for(|started| *started) => {}
            }
        }
    }

    pub async fn run(&self) {
        self.0.send_replace(true);
        let _ = tokio::time::timeout(EXIT_WAIT, self.0.closed()).await;
    }

    /// This happens on the runtime's thread, since the main one may be blocked on its output.
    pub fn on_signals(&self, runtime: &Handle) {
        let _context = runtime.enter();
        let numbers = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].into_iter();
        for number in numbers.filter(|&number| !is_ignored(number)) {
            let Ok(mut arrivals) = signal(SignalKind::from_raw(number)) else {
                continue;
            };
            let shutdown = self.clone();
            runtime.spawn(async move {
                arrivals.recv().await;
                shutdown.run().await;
                std::process::exit(128 + number)
            });
        }
    }
}

/// As `nohup` arranges. A handler would undo that.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (signal - 1) != 0)
}
