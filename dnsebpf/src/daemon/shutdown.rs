//! The steps of an orderly stop.

use std::time::Duration;

use tokio::time::sleep;
use tracing::info;

use super::signals::Action;

/// Keeps serving for `lameduck`, then sends new queries to the fallback, and answers those that have
/// arrived. Each further signal to stop skips a step, and one to quit skips them all.
pub(super) async fn hand_over(
    lameduck: Duration,
    stop_taking_queries: impl FnOnce(),
    drain: impl Future<Output = ()>,
    mut next_signal: impl AsyncFnMut() -> Action,
) {
    if !lameduck.is_zero() {
        info!("stopping after a lameduck period of {lameduck:?}");
        tokio::select! {
            () = sleep(lameduck) => {}
            action = next_signal() => if action == Action::Quit { return },
        }
    }
    info!("handing over and draining");
    stop_taking_queries();
    tokio::select! {
        () = drain => {}
        _ = next_signal() => {}
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep_until};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// With a lameduck period of 60 s, a drain of 4 s, and signals at the given seconds: when new
    /// queries stop, and when the daemon exits.
    async fn timeline(signals: &[(u32, Action)]) -> (Option<Duration>, Duration) {
        let started = Instant::now();
        let (mut signals, mut stopped_at) = (signals.iter(), None);
        let next_signal = async || {
            let Some(&(second, action)) = signals.next() else {
                return std::future::pending().await;
            };
            sleep_until(started + SECOND * second).await;
            action
        };
        let stop = || stopped_at = Some(started.elapsed());
        let drain = async { sleep(4 * SECOND).await };
        hand_over(60 * SECOND, stop, drain, next_signal).await;
        (stopped_at, started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn the_drain_follows_the_lameduck_period() {
        assert_eq!(timeline(&[]).await, (Some(60 * SECOND), 64 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn each_further_signal_skips_a_step_and_quit_skips_both() {
        let one = [(10, Action::Stop)];
        assert_eq!(timeline(&one).await, (Some(10 * SECOND), 14 * SECOND));
        let two = [(10, Action::Stop), (11, Action::Stop)];
        assert_eq!(timeline(&two).await, (Some(10 * SECOND), 11 * SECOND));
        assert_eq!(timeline(&[(10, Action::Quit)]).await, (None, 10 * SECOND));
    }
}
