//! What became of every query, and which losses a promise allows.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::question::Outcome;
use crate::Transport;

/// The control pod was failing too if it failed a query that was sent this close in time.
const SAME_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Routed,
    Bridged,
    /// A pod that comes and goes.
    Passing,
    /// It is never hooked.
    Control,
}

/// Why a hooked pod's query may go without its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    ControlFailed,
    Kill,
    Freeze,
    /// A TCP query cannot be handed back, so it depends on the daemon that accepted its connection.
    Unnoticed,
}

impl Excuse {
    pub fn description(self) -> &'static str {
        match self {
            Self::ControlFailed => "while the control pod was failing too",
            Self::Kill => "sent just before a kill",
            Self::Freeze => "sent as a freeze began",
            Self::Unnoticed => "over TCP, before the daemon had noticed that it was cut off",
        }
    }
}

pub struct Record {
    pub role: Role,
    pub episode: usize,
    pub question: String,
    pub transport: Transport,
    pub sent: Instant,
    pub took: Duration,
    pub outcome: Outcome,
}

/// The right answers of one episode.
#[derive(Clone, Copy, Default)]
pub struct Answered {
    pub control: u64,
    pub slowest_control: Duration,
    pub hooked: u64,
    /// How many of the hooked pods' did not come by the fallback.
    pub from_cache: u64,
    pub slowest_udp: Duration,
    pub slowest_tcp: Duration,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
pub struct Entries {
    /// By episode.
    pub answered: Vec<Answered>,
    /// Every other query.
    pub mishaps: Vec<Record>,
    episode: usize,
    excused_times: Vec<(Range<Instant>, Excuse)>,
}

impl Ledger {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn begin_episode(&self, index: usize) {
        self.entries().episode = index;
    }

    pub fn episode(&self) -> usize {
        self.entries().episode
    }

    pub fn excuse(&self, sent: Range<Instant>, excuse: Excuse) {
        self.entries().excused_times.push((sent, excuse));
    }

    pub fn record(&self, record: Record) {
        let mut entries = self.entries();
        let Outcome::Right { from_cache } = record.outcome else {
            return entries.mishaps.push(record);
        };
        let episodes = entries.answered.len().max(record.episode + 1);
        entries.answered.resize(episodes, Answered::default());
        let answered = &mut entries.answered[record.episode];
        if record.role == Role::Control {
            answered.control += 1;
            answered.slowest_control = record.took.max(answered.slowest_control);
            return;
        }
        answered.hooked += 1;
        answered.from_cache += u64::from(from_cache);
        let slowest = match record.transport {
            Transport::Udp => &mut answered.slowest_udp,
            Transport::Tcp => &mut answered.slowest_tcp,
        };
        *slowest = record.took.max(*slowest);
    }

    /// Puts the mishaps in the order in which they were sent.
    pub fn close(&self) -> Entries {
        let mut entries = std::mem::take(&mut *self.entries());
        entries.mishaps.sort_by_key(|mishap| mishap.sent);
        entries
    }
}

impl Entries {
    /// A backup's denial and an expired answer are what the Corefile asks for in an outage, and
    /// wrong at any other time.
    pub fn excuse_for(&self, mishap: &Record) -> Option<Excuse> {
        let excuses_at = |time: Instant| {
            let times = self.excused_times.iter();
            let current = times.filter(move |(range, _)| range.contains(&time));
            current.map(|&(_, excuse)| excuse)
        };
        let is_tcp = mishap.transport == Transport::Tcp;
        let mut as_sent = excuses_at(mishap.sent).filter(|&it| it != Excuse::Unnoticed || is_tcp);
        match mishap.outcome {
            Outcome::Right { .. } | Outcome::Wrong(_) => None,
            _ if self.control_failed_near(mishap.sent) => Some(Excuse::ControlFailed),
            Outcome::Lost | Outcome::Failed(_) => as_sent.next(),
            // An answer that waits in a frozen daemon's socket begins its TTL at the thaw.
            Outcome::Expired { made } => (as_sent.find(|&it| it == Excuse::Unnoticed))
                .or_else(|| excuses_at(made).find(|&it| it == Excuse::Freeze)),
            Outcome::Denied => None,
        }
    }

    fn control_failed_near(&self, sent: Instant) -> bool {
        let first = (self.mishaps).partition_point(|other| other.sent + SAME_TIME < sent);
        self.mishaps[first..]
            .iter()
            .take_while(|other| other.sent <= sent + SAME_TIME)
            .any(|other| other.role == Role::Control)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failing_control_pod_or_a_kill_excuses_a_loss_and_nothing_a_wrong_reply() {
        let (ledger, start) = (Ledger::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let record = |role, second, outcome| Record {
            role,
            episode: 0,
            question: String::new(),
            transport: Transport::Udp,
            sent: at(second),
            took: Duration::ZERO,
            outcome,
        };
        ledger.record(record(Role::Control, 10, Outcome::Lost));
        ledger.record(record(Role::Bridged, 30, Outcome::Lost));
        ledger.excuse(at(20)..at(21), Excuse::Kill);
        ledger.excuse(at(30)..at(31), Excuse::Unnoticed);
        let entries = ledger.close();
        for (second, outcome, excuse) in [
            (9, Outcome::Lost, None),
            (10, Outcome::Lost, Some(Excuse::ControlFailed)),
            (10, Outcome::Denied, Some(Excuse::ControlFailed)),
            (10, Outcome::Wrong(String::new()), None),
            (11, Outcome::Lost, None),
            (20, Outcome::Lost, Some(Excuse::Kill)),
            (20, Outcome::Denied, None),
            (21, Outcome::Lost, None),
            (30, Outcome::Lost, None),
        ] {
            let mishap = record(Role::Routed, second, outcome);
            assert_eq!(entries.excuse_for(&mishap), excuse, "at {second} s");
        }
    }
}
