//! The time, as the kernel's programs and the cache count it.

use std::time::Duration;

use nix::time::ClockId;

/// Nanoseconds on `CLOCK_MONOTONIC`, which the eBPF programs read too.
pub fn now_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
