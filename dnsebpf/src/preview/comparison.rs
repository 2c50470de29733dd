//! Tells a lasting difference between two resolvers from a record that changed or rotates.
//!
//! One mismatch proves nothing, since either side may have cached an older answer. So the question is
//! asked again after each TTL, for some rounds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use crate::compare::Summary;

/// Rotation never changes the code, or whether there are records, so such a mismatch needs fewer rounds.
const ROUNDS_FOR_OUTCOME: usize = 3;
const ROUNDS_FOR_RECORDS: usize = 5;
/// The first pause lets old answers expire. The others only give rotation a chance to show.
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The time until a question is compared again. A difference is looked at sooner, as it may be mended.
pub(super) const RECHECK: Duration = Duration::from_secs(600);
const RECHECK_DIFFERENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// The answers are the same, or differ only as those of one resolver would.
    Same,
    Undecided,
    Different,
}

/// The mismatches in a row so far.
#[derive(Default)]
pub(super) struct Comparison {
    rounds: Vec<[Digest; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Digest {
    outcome: u64,
    whole: u64,
}

impl Digest {
    fn of(summary: &Summary) -> Self {
        Self {
            outcome: hash((&summary.rcode, summary.records.is_empty())),
            whole: hash(summary),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Comparison {
    pub fn is_under_way(&self) -> bool {
        !self.rounds.is_empty()
    }

    /// Adds a round, and returns the finding and when the next round is due. `ttl` is how long either
    /// answer may be out of date.
    pub fn add(
        &mut self,
        [ours, theirs]: [&Summary; 2],
        ttl: Duration,
        now: Instant,
    ) -> (Finding, Instant) {
        self.rounds.push([Digest::of(ours), Digest::of(theirs)]);
        let finding = self.finding();
        let pause = match (finding, self.rounds.len()) {
            (Finding::Same, _) => RECHECK,
            (Finding::Different, _) => RECHECK_DIFFERENCE,
            (Finding::Undecided, 1) => ttl.min(LONGEST_FIRST_PAUSE) + SHORTEST_PAUSE,
            (Finding::Undecided, _) => ttl.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        if finding != Finding::Undecided {
            self.rounds = Vec::new();
        }
        (finding, now + pause)
    }

    fn finding(&self) -> Finding {
        let side = |side: usize| self.rounds.iter().map(move |round| round[side]);
        if side(0).any(|ours| side(1).any(|theirs| ours == theirs)) {
            return Finding::Same;
        }
        let outcomes_differ = (self.rounds.iter()).all(|[a, b]| a.outcome != b.outcome);
        let is_steady = |index| side(index).all(|digest| digest == self.rounds[0][index]);
        let needed = if outcomes_differ {
            ROUNDS_FOR_OUTCOME
        } else if is_steady(0) || is_steady(1) {
            ROUNDS_FOR_RECORDS
        } else {
            return Finding::Same;
        };
        if self.rounds.len() < needed {
            Finding::Undecided
        } else {
            Finding::Different
        }
    }
}
