//! The time, as the cache and the kernel's programs count it.
//!
//! Timers and deadlines use tokio's clock, which a test can pause. The cache cannot use it, since it
//! shares its expiry times with the kernel, so it is given a [`Clock`].

use std::time::{Duration, SystemTime};

use nix::time::ClockId;

pub(crate) trait Clock: Send + Sync {
    /// Nanoseconds on a clock that never goes back.
    fn now_ns(&self) -> u64;
    /// Seconds since 1970.
    fn unix_time(&self) -> u64;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now_ns(&self) -> u64 {
        now_ns()
    }

    fn unix_time(&self) -> u64 {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed();
        since_epoch.unwrap_or_default().as_secs()
    }
}

/// Nanoseconds on `CLOCK_MONOTONIC`, which the eBPF programs read too.
pub fn now_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
