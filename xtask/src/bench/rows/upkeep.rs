//! How long a query waits while the daemon works through a large cache.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsebpf_tests::{LOCAL_IP, Signal, wait_until};

use crate::bench::contenders::Contender::{Dnsebpf, Reference};
use crate::bench::generator::{Generator, Names};
use crate::bench::names::{TCP_ZONE, UDP_ZONE};
use crate::bench::peers;
use crate::bench::report::Figure;
use crate::bench::rounds::Plan;
use crate::bench::testbed::{LARGE_MEMORY, Testbed};

const NAMES: u32 = 100_000;
const MISSES_PER_SECOND: u32 = 2000;
/// With this longest TTL and option, every name is due for a prefetch from its sixth second.
const PREFETCH: &str = "60\nprefetch 1 1m 90%";
const PREFETCH_DELAY: Duration = Duration::from_secs(6);

pub fn slowest_miss(plan: Plan) -> Result<Vec<Figure>> {
    let testbed = Testbed::without_peers(NAMES * 2, &LARGE_MEMORY)?;
    let clients = [&*testbed.hooked_pod];
    let mut misses = Generator::new(&clients, LOCAL_IP, TCP_ZONE, Names::New)?;
    let mut slowest_during = |work: &(dyn Fn() + Sync)| {
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(plan.duration() / 10);
                work();
            });
            let outcome = misses.fixed_rate(MISSES_PER_SECOND, plan.duration())?;
            anyhow::Ok(outcome.latency(1.0) / 1000.0)
        })
    };
    let fill =
        || Generator::new(&clients, LOCAL_IP, UDP_ZONE, Names::Cached { count: NAMES })?.warm();
    let corefile = |round| peers::our_corefile(NAMES * 2 + round);
    let flush = || {
        let output = testbed.node.dnsebpf(&["cache", "flush"]).output();
        assert!(output.is_ok_and(|output| output.status.success()));
    };

    let [mut idle, mut reloading, mut flushing, mut prefetching] = [0.0_f64; 4];
    for round in 1..=plan.rounds {
        fill()?;
        idle = idle.max(slowest_during(&|| {})?);
        // Another capacity makes other blocks, so every name is dropped.
        reloading = reloading.max(slowest_during(&|| reload(&testbed, &corefile(round)))?);
        fill()?;
        flushing = flushing.max(slowest_during(&flush)?);
    }
    let success = format!("success {}", NAMES * 2);
    let edited = corefile(0).replace(&format!("{success} 3600"), &format!("{success} {PREFETCH}"));
    reload(&testbed, &edited);
    fill()?;
    thread::sleep(PREFETCH_DELAY);
    let prefetches = || (testbed.daemon.metrics()).count("coredns_cache_prefetch_total", &[]);
    let before = prefetches();
    for _ in 0..plan.rounds {
        prefetching = prefetching.max(slowest_during(&|| {})?);
    }
    ensure!(prefetches() > before, "nothing was prefetched");

    let figure = |(work, slowest)| {
        let title = format!("Slowest miss during a {work} of 100,000 names");
        Figure::new(title, "ms", [(Dnsebpf, slowest), (Reference, idle)].into())
            .reference("at rest")
    };
    let cases = [
        ("reload", reloading),
        ("flush", flushing),
        ("prefetch", prefetching),
    ];
    Ok(cases.map(figure).into())
}

fn reload(testbed: &Testbed, corefile: &str) {
    let reloads = || testbed.daemon.log().matches("reloaded the").count();
    let before = reloads();
    testbed.node.write("/run/Corefile", corefile);
    testbed.daemon.signal(Signal::SIGUSR1);
    wait_until("the reload", || reloads() > before);
}
