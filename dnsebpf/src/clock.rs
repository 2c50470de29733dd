//! The time, as the cache and the kernel's programs count it.
//!
//! Timers and deadlines use tokio's clock, which a test can pause. The cache cannot use it, since it
//! shares its expiry times with the kernel, so it is given a [`Clock`].

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;
use tokio::time::Instant;

pub(crate) trait Clock: Send + Sync {
    /// Nanoseconds on a clock that never goes back.
    fn now_ns(&self) -> u64;
    /// The same clock, a scheduler tick or two behind. It is far cheaper to read.
    fn coarse_ns(&self) -> u64 {
        self.now_ns()
    }
    /// Seconds since 1970.
    fn unix_time(&self) -> u64;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now_ns(&self) -> u64 {
        now_ns()
    }

    fn coarse_ns(&self) -> u64 {
        on_host(ClockId::CLOCK_MONOTONIC_COARSE)
    }

    fn unix_time(&self) -> u64 {
        read(ClockId::CLOCK_REALTIME_COARSE).as_secs()
    }
}

/// Nanoseconds on the host's `CLOCK_MONOTONIC`, which the eBPF programs read too. A time namespace
/// shifts this process's clock and not theirs, so its offset is taken off.
pub fn now_ns() -> u64 {
    on_host(ClockId::CLOCK_MONOTONIC)
}

fn on_host(monotonic: ClockId) -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        monotonic_offset_ns(&offsets).unwrap_or(0)
    });
    (read(monotonic).as_nanos() as u64).saturating_add_signed(-*OFFSET_NS)
}

fn read(clock: ClockId) -> Duration {
    clock.now().map_or(Duration::ZERO, Duration::from)
}

/// The next time, within `period`, for work that recurs with it. All such work is timed from one
/// origin, so that an idle daemon wakes once for the lot.
pub(crate) fn next_tick(period: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (origin, now) = (*ORIGIN, Instant::now());
    let since_tick = (now - origin).as_nanos() % period.as_nanos().max(1);
    now + (period - Duration::from_nanos(since_tick as u64))
}

/// Each line has a clock, seconds and nanoseconds.
fn monotonic_offset_ns(offsets: &str) -> Option<i64> {
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|word| word.parse::<i64>().ok());
    numbers
        .next()??
        .checked_mul(1_000_000_000)?
        .checked_add(numbers.next()??)
}
