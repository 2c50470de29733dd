//! The cache's periodic work: prefetching, and freeing expired and outdated entries and spare memory.

use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

use super::instance::Instance;
use crate::dataplane::free_lists;

const PREFETCH_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// An upstream that keeps coming and going must not keep the cache walking.
const PURGE_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Maintenance {
    prefetches: Interval,
    sweeps: Interval,
}

impl Maintenance {
    pub fn new() -> Self {
        Self {
            prefetches: ticks(PREFETCH_INTERVAL),
            sweeps: ticks(SWEEP_INTERVAL),
        }
    }

    /// Waits until the next job is due, and does it.
    ///
    /// With no `prefetch` in the configuration, that timer is left alone so that an idle daemon
    /// sleeps. So cancel this at a reload, and call it again.
    pub async fn run_next(&mut self, instance: &Instance) {
        let (cache, prefetches) = (&instance.cache, instance.routing().prefetches());
        tokio::select! {
            biased;
            _ = self.sweeps.tick() => {
                free_lists::renew();
                cache.sweep().await;
            }
            _ = self.prefetches.tick(), if prefetches => instance.routing().prefetch(cache).await,
            () = cache.upstream_returned.notified() => {
                cache.invalidate_stand_ins().finish_in_background();
                sleep(PURGE_PAUSE).await;
            }
        }
    }
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
