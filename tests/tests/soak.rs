//! A short run of what `cargo xtask soak` does.

use std::time::Duration;

use clap::ValueEnum;
use dnsebpf_tests::soak::{self, Fault};

/// There is no time for these. Each is close to another fault, or comes on top of one.
const LEFT_OUT: [Fault; 7] = [
    Fault::NodeRejected,
    Fault::NoPorts,
    Fault::Restart,
    Fault::Upgrade,
    Fault::Reload,
    Fault::DeadUpstream,
    Fault::PodChurn,
];

#[test]
fn one_round_of_faults_breaks_no_promise() {
    let mut faults = Fault::value_variants().to_vec();
    faults.retain(|fault| !LEFT_OUT.contains(fault));
    // The plan fills this time with one round, and the daemon's recoveries add to it.
    let report = soak::run(1, Duration::from_secs(18), &faults);
    println!("{report}");
    assert!(report.broken.is_empty());
    assert_eq!(report.faults(), faults);
}
