//! How an upstream has lately dealt with the queries that went to it first.
//!
//! Later attempts do not count: they are cut short when an earlier one is answered.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::transport::Failure;
use crate::observe::Trouble;
use crate::observe::window::Window;
use crate::wire::{Answer, ResponseCode, rcode_name};

/// An attempt that is given up sooner than this was not overdue: its query had no more use for it.
const OVERDUE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Recent(Mutex<State>);

#[derive(Default)]
struct State {
    window: Window<Slot>,
    /// Of the last reply to any query or probe.
    last_latency: Option<Duration>,
    last_error: Option<Result<ResponseCode, Failure>>,
}

#[derive(Default)]
struct Slot {
    counts: Counts,
    replies: u32,
    latency_sum: Duration,
    slowest: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub queries: u64,
    /// Got an error from the upstream or the network.
    pub failed: u64,
    /// Had no reply by the time that another attempt was answered, or the query failed.
    pub timed_out: u64,
    pub slow: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            queries: self.queries + other.queries,
            failed: self.failed + other.failed,
            timed_out: self.timed_out + other.timed_out,
            slow: self.slow + other.slow,
        }
    }

    pub fn of(&self, fault: Fault) -> u64 {
        match fault {
            Fault::Failing => self.failed,
            Fault::TimingOut => self.timed_out,
            Fault::Slow => self.slow,
        }
    }
}

/// What is wrong with an upstream that may well pass its health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fault {
    Failing,
    TimingOut,
    Slow,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    /// The mean over the window, or that of the last reply if the window has none.
    pub latency_us: Option<u64>,
    pub max_latency_us: Option<u64>,
    pub recent: Counts,
    /// The commonest trouble, if there is enough of it to matter.
    pub fault: Option<Fault>,
    /// What the last of `recent.failed` got.
    pub recent_error: Option<String>,
}

impl Recent {
    pub fn note_latency(&self, latency: Duration) {
        self.0.lock().last_latency = Some(latency);
    }

    pub fn start_query(&self, started: Instant) -> FirstAttempt<'_> {
        FirstAttempt {
            recent: self,
            started: Some(started),
        }
    }

    pub fn summary(&self) -> Summary {
        let (state, now) = (self.0.lock(), Instant::now());
        let slots = || state.window.slots(now);
        let recent = slots().fold(Counts::default(), |sum, slot| sum.plus(slot.counts));
        let sum: Duration = slots().map(|slot| slot.latency_sum).sum();
        let mean = sum.checked_div(slots().map(|slot| slot.replies).sum());
        let slowest = mean.and(slots().map(|slot| slot.slowest).max());
        let is_troubled = state.window.shows_trouble(now, |Slot { counts, .. }| {
            (
                counts.failed + counts.timed_out + counts.slow,
                counts.queries,
            )
        });
        let faults = [Fault::Slow, Fault::TimingOut, Fault::Failing].into_iter();
        let error = state.last_error.as_ref().filter(|_| recent.failed > 0);
        let microseconds = |time: Duration| time.as_micros() as u64;
        Summary {
            latency_us: mean.or(state.last_latency).map(microseconds),
            max_latency_us: slowest.map(microseconds),
            recent,
            fault: (faults.max_by_key(|&fault| recent.of(fault))).filter(|_| is_troubled),
            recent_error: error.map(|error| match error {
                Ok(rcode) => rcode_name(*rcode).to_string(),
                Err(failure) => failure.to_string(),
            }),
        }
    }
}

/// Counts as timed out if it is dropped unfinished.
pub struct FirstAttempt<'a> {
    recent: &'a Recent,
    started: Option<Instant>,
}

impl FirstAttempt<'_> {
    pub fn finish(mut self, outcome: &Result<Answer, Failure>, now: Instant) {
        let latency = now - self.started.take().unwrap_or(now);
        let state = &mut *self.recent.0.lock();
        let slot = state.window.current(now);
        slot.counts.queries += 1;
        let outcome = outcome.as_ref().map(|answer| answer.rcode);
        if outcome.is_ok() {
            slot.replies += 1;
            slot.latency_sum += latency;
            slot.slowest = slot.slowest.max(latency);
        }
        match outcome.map(|rcode| Trouble::of(rcode, latency)) {
            Ok(None) => {}
            Ok(Some(Trouble::Slow)) => slot.counts.slow += 1,
            Err(Failure::TimedOut) => slot.counts.timed_out += 1,
            Ok(Some(_)) | Err(_) => {
                slot.counts.failed += 1;
                state.last_error = Some(outcome.map_err(Failure::clone));
            }
        }
    }
}

impl Drop for FirstAttempt<'_> {
    fn drop(&mut self) {
        if self.started.is_some_and(|at| at.elapsed() >= OVERDUE) {
            let mut state = self.recent.0.lock();
            let counts = &mut state.window.current(Instant::now()).counts;
            counts.queries += 1;
            counts.timed_out += 1;
        }
    }
}
