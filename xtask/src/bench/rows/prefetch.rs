//! What `prefetch` costs misses when the cache is very large.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsebpf_tests::{LOCAL_IP, binary};

use crate::bench::contenders::Contender::{Dnsebpf, Reference};
use crate::bench::generator::{Generator, Names};
use crate::bench::names::UDP_ZONE;
use crate::bench::peers::our_corefile;
use crate::bench::report::Figure;
use crate::bench::rounds::Plan;
use crate::bench::testbed::Testbed;

const NAMES: u32 = 1_000_000;
const MISSES_PER_SECOND: u32 = 2000;
/// A daemon that has been stopped needs this long to catch up with its timers.
const SETTLING: Duration = Duration::from_millis(500);

pub fn misses(plan: Plan) -> Result<Vec<Figure>> {
    let without = our_corefile(NAMES * 2);
    let with = without.replace("cache {", "cache {\nprefetch 10");
    let mut daemons = [(Dnsebpf, filled(&with)?), (Reference, filled(&without)?)];
    // Only one runs at a time, or the work of prefetching would slow the reference too.
    let [p99] = plan.interleave(&mut daemons, |_, (testbed, load)| {
        testbed.daemon.thaw();
        thread::sleep(SETTLING);
        let outcome = load.fixed_rate(MISSES_PER_SECOND, plan.duration())?;
        testbed.daemon.freeze();
        Ok([outcome.latency(0.99)])
    })?;
    let title = "2,000 misses/s with prefetch on and a million names, p99";
    Ok(vec![
        Figure::new(title, "µs", p99).reference("prefetch off"),
    ])
}

/// Returns a stopped daemon that holds the names, and a load that goes on to new ones.
fn filled(corefile: &str) -> Result<(Testbed, Generator)> {
    let testbed = Testbed::running(&binary(), corefile, &["--memory-limit", "2Gi"])?;
    let mut load = Generator::new(&[&testbed.hooked_pod], LOCAL_IP, UDP_ZONE, Names::New)?;
    // A few more make up for any that are lost.
    load.ask(NAMES + NAMES / 1000)?;
    let held = testbed.daemon.metrics().count("coredns_cache_entries", &[]);
    ensure!(held >= NAMES.into(), "the cache holds only {held} names");
    testbed.daemon.freeze();
    Ok((testbed, load))
}
