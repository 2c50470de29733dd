//! The soak test: a seeded mix of faults, under clients that check every reply, beside a control pod.

mod client;
mod corefile;
mod faults;
mod growth;
mod ledger;
mod plan;
mod pods;
mod question;
mod report;
mod testbed;
mod zones;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use plan::Fault;
pub use report::Report;

use crate::wait_until;
use growth::{Footprint, Growth};
use ledger::Role;
use plan::Episode;
use report::Played;
use testbed::{Incumbent, Testbed};

/// Even a run that is behind its plan pauses for this long after each fault.
const SHORTEST_CALM: Duration = Duration::from_millis(200);
/// The queries that are in flight as a fault begins count as that fault's.
const LEAD_IN: Duration = Duration::from_millis(100);

/// Prints each fault as it begins. `faults` must not be empty.
pub fn run(seed: u64, duration: Duration, faults: &[Fault]) -> Report {
    // Each query that waits has a socket.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit");
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).expect("raise the limit");

    let testbed = &Testbed::new();
    let mut run = Run {
        incumbent: Incumbent::start(testbed),
        testbed,
        played: Vec::new(),
        growth: Growth::default(),
    };
    testbed.wait_until_served();
    let is_over = &AtomicBool::new(false);
    let ending = thread::scope(|scope| {
        for (pod, role) in [
            (&testbed.routed, Role::Routed),
            (&testbed.bridged, Role::Bridged),
            (&testbed.control, Role::Control),
        ] {
            let seed = seed.wrapping_add(role as u64);
            let is_over = || is_over.load(Ordering::Relaxed);
            scope.spawn(move || client::ask(pod, role, seed, &testbed.ledger, is_over));
        }
        // The harness panics if the daemon dies or does not recover. The figures so far still count.
        let episodes = plan::draw(seed, duration, faults);
        let ending = catch_unwind(AssertUnwindSafe(|| run.play_all(&episodes)));
        is_over.store(true, Ordering::Relaxed);
        ending
    });

    let mut report = Report::new(&run.played, &testbed.ledger.close(), &run.growth);
    if let Err(panic) = ending {
        let cause = panic
            .downcast_ref::<String>()
            .map_or("a panic", String::as_str);
        let log = run.incumbent.take_log();
        (report.broken).push(format!("The run ended early: {cause}\n{log}"));
    }
    report
}

struct Run<'a> {
    testbed: &'a Testbed,
    incumbent: Incumbent,
    played: Vec<Played>,
    growth: Growth,
}

impl Run<'_> {
    fn play_all(&mut self, episodes: &[Episode]) {
        let (footprint, started) = (Footprint::of(self.testbed), Instant::now());
        for (index, episode) in episodes.iter().enumerate() {
            println!("{:>5} s {index:>4}  {episode}", started.elapsed().as_secs());
            self.testbed.ledger.begin_episode(index);
            self.play(episode, started + episode.ends_at);
        }
        // A start removes what dead instances have left.
        self.incumbent.stop();
        self.incumbent.replace(self.testbed);
        wait_until(&format!("the node to be back at {footprint:?}"), || {
            Footprint::of(self.testbed) == footprint
        });
    }

    fn play(&mut self, episode: &Episode, ends_at: Instant) {
        sleep(LEAD_IN);
        self.played.push(Played {
            episode: *episode,
            began: Instant::now(),
            recovery: Duration::ZERO,
            log: String::new(),
        });
        let played = self.played.last_mut().expect("just pushed");
        faults::play(episode, self.testbed, &mut self.incumbent);
        let ended = Instant::now();
        self.testbed.wait_until_served();
        played.recovery = ended.elapsed();

        sleep((ends_at - Instant::now()).max(SHORTEST_CALM));
        played.log = self.incumbent.take_log();
        if episode.fault.replaces_the_daemon() {
            self.growth = Growth::default();
        }
        self.growth.sample(self.testbed, &self.incumbent.daemon);
    }
}
