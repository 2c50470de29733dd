//! Waiting for a condition, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// How long to wait for something that should happen at once, allowing for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` gives a value. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE * slowdown(), what, probe)
}

/// Polls until `condition` holds. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(PATIENCE * slowdown(), what, condition);
}

/// Polls until `condition` holds. Panics, naming `what`, after `limit`.
#[track_caller]
pub fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(limit, what, || condition().then_some(()));
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        // Read before probing, so that a stall of this thread alone cannot fail the wait.
        let last_try = Instant::now() >= deadline;
        if let Some(value) = probe() {
            return value;
        }
        assert!(!last_try, "gave up after {limit:?} waiting for: {what}");
        thread::sleep(POLL_INTERVAL * slowdown());
    }
}

/// How many times slower than real hardware this machine may be: more than 1 in an emulated guest.
pub fn slowdown() -> u32 {
    if std::env::var_os("DNSEBPF_EMULATED").is_some() {
        10
    } else {
        1
    }
}
