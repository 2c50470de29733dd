//! A clock for the cache that follows tokio's paused one.

use tokio::time::Instant;

use crate::cache::{SECOND, nanos};
use crate::clock::Clock;

const TICK_NS: u64 = 4_000_000;
/// What the clocks read at the start. Any values would do.
const START_NS: u64 = 1000 * SECOND;
const START_UNIX_TIME: u64 = 1_800_000_000;

pub struct PausedClock {
    start: Instant,
}

impl PausedClock {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
        }
    }
}

impl Clock for PausedClock {
    fn now_ns(&self) -> u64 {
        START_NS + nanos(self.start.elapsed())
    }

    /// It moves in ticks, as the real one does, so that scenarios show any harm from mixing the two.
    fn coarse_ns(&self) -> u64 {
        self.now_ns() / TICK_NS * TICK_NS
    }

    fn unix_time(&self) -> u64 {
        START_UNIX_TIME + self.start.elapsed().as_secs()
    }
}
