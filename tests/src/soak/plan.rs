//! Which faults a run has, and when. The same options always give the same plan.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const SHORTEST_HOLD: Duration = Duration::from_secs(1);
/// Long enough for cached answers to expire, and for upstreams to count as down.
const LONGEST_HOLD: Duration = Duration::from_secs(12);
const OVERLAP_CHANCE: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// Cluster DNS drops the node's packets, but not its pods'
    NodeDropped,
    /// Cluster DNS rejects the node's packets with ICMP
    NodeRejected,
    /// Cluster DNS answers the node with REFUSED
    NodeRefused,
    /// The daemon can open no descriptor
    NoDescriptors,
    /// The host has no free UDP port
    NoPorts,
    /// Cluster DNS drops or rejects everyone's packets
    ClusterDnsDown,
    /// Outside names are forwarded to the host's resolver, which falls silent
    UpstreamsSilent,
    /// The daemon may run for 2.5 ms in each 100
    Starvation,
    /// SIGSTOP, and later SIGCONT
    Freeze,
    /// SIGKILL, and later a new instance
    Kill,
    /// SIGTERM, and then a new instance
    Restart,
    /// A new instance, and then SIGTERM for the old one
    Upgrade,
    /// An upgrade to another --memory-limit
    Resize,
    /// A good edit of the Corefile
    Reload,
    /// A Corefile that does not parse
    BrokenCorefile,
    /// A valid Corefile that forwards to a dead address
    DeadUpstream,
    /// A second instance starts with such a Corefile
    WrongInstance,
    /// One pod floods the daemon with slow names
    Flood,
    /// One pod opens and resets TCP connections
    ConnectionChurn,
    /// One pod pipelines queries for large answers, and reads none
    UnreadReplies,
    /// Pods come, ask, and go
    PodChurn,
}

impl Fault {
    pub(super) fn replaces_the_daemon(self) -> bool {
        matches!(
            self,
            Self::Kill | Self::Restart | Self::Upgrade | Self::Resize
        )
    }

    /// The harmless events that can happen at the same time.
    fn overlaps(self) -> &'static [Fault] {
        match self {
            Self::PodChurn => &[Self::Reload],
            Self::Reload
            | Self::BrokenCorefile
            | Self::DeadUpstream
            | Self::WrongInstance
            | Self::UpstreamsSilent => &[Self::PodChurn],
            _ => &[Self::PodChurn, Self::Reload],
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("every fault has a name");
        f.pad(value.get_name())
    }
}

/// One fault, and the calm after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Episode {
    pub fault: Fault,
    pub overlap: Option<Fault>,
    /// How long the fault lasts.
    pub hold: Duration,
    /// When the calm ends, from the start of the run.
    pub ends_at: Duration,
    /// For the fault's own choices.
    pub seed: u64,
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {:.1} s", self.fault, self.hold.as_secs_f64())?;
        match self.overlap {
            Some(overlap) => write!(f, ", with {overlap}"),
            None => Ok(()),
        }
    }
}

/// Deals the faults in shuffled rounds, so that each comes equally often. After the first third of
/// the run one daemon stays, so that what it leaks adds up, unless every fault replaces it.
pub(super) fn draw(seed: u64, duration: Duration, faults: &[Fault]) -> Vec<Episode> {
    let mut rng = StdRng::seed_from_u64(seed);
    let longest_hold = (duration / (2 * faults.len() as u32)).clamp(SHORTEST_HOLD, LONGEST_HOLD);
    let calm = longest_hold / 3;
    let can_keep_the_daemon = faults.iter().any(|fault| !fault.replaces_the_daemon());
    let (mut episodes, mut elapsed) = (Vec::new(), Duration::ZERO);
    loop {
        let mut round = faults.to_vec();
        round.shuffle(&mut rng);
        if episodes.is_empty() {
            // So even a run of one round has every fault.
            round.sort_by_key(|fault| !fault.replaces_the_daemon());
        }
        for fault in round {
            if fault.replaces_the_daemon() && can_keep_the_daemon && elapsed > duration / 3 {
                continue;
            }
            let hold = rng.random_range(SHORTEST_HOLD..=longest_hold);
            let overlap = fault.overlaps().choose(&mut rng).copied();
            elapsed += hold + calm;
            episodes.push(Episode {
                fault,
                overlap: overlap.filter(|_| rng.random_bool(OVERLAP_CHANCE)),
                hold,
                ends_at: elapsed,
                seed: rng.random(),
            });
            if elapsed >= duration {
                return episodes;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_a_plan_whose_last_two_thirds_keep_one_daemon() {
        let (duration, faults) = (Duration::from_secs(1200), Fault::value_variants());
        let plan = draw(7, duration, faults);
        assert_eq!(plan, draw(7, duration, faults));
        assert_ne!(plan, draw(8, duration, faults));
        for episode in plan.iter().filter(|it| it.fault.replaces_the_daemon()) {
            assert!(episode.ends_at < duration / 3 + 2 * LONGEST_HOLD);
        }
    }
}
