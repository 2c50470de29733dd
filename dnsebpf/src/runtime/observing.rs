//! Under `--mode observe`, feeds the preview with packets, and runs its comparisons.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::instance::Instance;
use crate::dataplane::{Dataplane, Observations};
use crate::preview::Preview;

const PACKETS_PER_TURN: usize = 256;
/// Packets are left to gather for this long, so that few of them pay for waking us.
const READ_PAUSE: Duration = Duration::from_millis(5);
const TICKS_PER_SECOND: u32 = 10;
const MAX_IN_FLIGHT: usize = 128;

pub(crate) async fn observe(
    instance: Arc<Instance>,
    dataplane: Arc<Dataplane>,
    observations: Observations,
    preview: Preview,
) -> Result<()> {
    let preview = instance.preview.get_or_init(|| Mutex::new(preview));
    tokio::select! {
        failed = read(&instance, &dataplane, observations, preview) => failed,
        () = compare(&instance, &dataplane, preview) => Ok(()),
    }
}

async fn read(
    instance: &Instance,
    dataplane: &Dataplane,
    mut observations: Observations,
    preview: &Mutex<Preview>,
) -> Result<()> {
    loop {
        let reading = dataplane.read_observations(&mut observations, PACKETS_PER_TURN, |packet| {
            instance.with_routing(|routing| preview.lock().see(&packet, routing, Instant::now()));
        });
        if reading.await? {
            yield_now().await;
        } else {
            sleep(READ_PAUSE).await;
        }
    }
}

async fn compare(instance: &Instance, dataplane: &Dataplane, preview: &Mutex<Preview>) {
    let mut ticks = interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut running = FuturesUnordered::new();
    let mut last_routing = Weak::new();
    // What the rate has allowed and the ticks have not used, in parts of a comparison.
    let mut credit = 0;
    loop {
        tokio::select! {
            Some(answers) = running.next() => preview.lock().add_answers(&answers, Instant::now()),
            now = ticks.tick() => {
                let (routing, mut preview) = (instance.routing(), preview.lock());
                if last_routing.as_ptr() != Arc::as_ptr(&routing) {
                    last_routing = Arc::downgrade(&routing);
                    preview.reconfigure(&routing, now);
                }
                (preview.clients).retain(|interface, _| interface.is_none_or(|it| dataplane.is_hooked(it)));
                credit = credit % TICKS_PER_SECOND + preview.rate();
                let most = ((credit / TICKS_PER_SECOND) as usize).min(MAX_IN_FLIGHT - running.len());
                let samples = preview.take_samples(most, now).into_iter();
                running.extend(samples.map(|sample| sample.take(routing.clone())));
            }
        }
    }
}
