//! Misses while the daemon is short of CPU, beside a pod with no hook.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{hint, thread};

use anyhow::Result;
use dnsebpf_tests::*;

use crate::bench::contenders::{Contender, Contenders};
use crate::bench::cpu::{Allowance, Cap};
use crate::bench::report::Figure;
use crate::bench::rounds::{Medians, Plan};

const RATE: u32 = 3000;
const CONTROL_RATE: u32 = 100;
const MILLICORES: u32 = 25;
/// Each case is one long run, since the daemon adapts to a shortage over seconds.
const DURATION_FACTOR: u32 = 20;

pub fn misses(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let programs = contenders.builds();
    let mut figures = Vec::new();
    for (allowance, condition) in [
        (Allowance::Request(MILLICORES), "request on a busy node"),
        (Allowance::Limit(MILLICORES), "limit"),
    ] {
        for (pods, clients) in [(1, "one pod"), (10, "ten pods")] {
            let (mut unanswered, mut p99) = (Medians::new(), Medians::new());
            for (contender, program) in &programs {
                let rig = Rig::new();
                let control = rig.pod();
                let pods: Vec<_> = (0..pods).map(|_| rig.pod()).collect();
                let daemon = rig.start_binary(program, &["--exclude-interface", &control.veth]);
                let _cap = Cap::on(daemon.pid(), allowance)?;
                let ask = || ask(&pods, &control, plan.duration() * DURATION_FACTOR);
                let [hooked, control] = match allowance {
                    Allowance::Request(_) => with_every_core_busy(ask)?,
                    Allowance::Limit(_) => ask(),
                };
                unanswered.insert(*contender, percent_unanswered(&hooked));
                p99.insert(*contender, p99_in_milliseconds(&hooked));
                if *contender == Contender::Dnsebpf {
                    unanswered.insert(Contender::Reference, percent_unanswered(&control));
                    p99.insert(Contender::Reference, p99_in_milliseconds(&control));
                }
            }
            let title = format!("3,000 misses/s from {clients}, {MILLICORES}m {condition}");
            figures.extend([
                Figure::new(format!("{title}, unanswered"), "%", unanswered).reference("no hook"),
                Figure::new(format!("{title}, p99"), "ms", p99).reference("no hook"),
            ]);
        }
    }
    Ok(figures)
}

/// Returns the reports of the hooked pods, and of the control pod.
fn ask(pods: &[Pod], control: &Pod, duration: Duration) -> [Vec<LoadReport>; 2] {
    let start = |pod: &Pod, rate| {
        let veth = pod.veth.clone();
        Load::start(pod, CLUSTER_IP, rate, move |n| format!("{n}.{veth}.test"))
    };
    let rate = RATE / pods.len() as u32;
    let hooked: Vec<_> = pods.iter().map(|pod| start(pod, rate)).collect();
    let control = vec![start(control, CONTROL_RATE)];
    thread::sleep(duration);
    hooked.iter().chain(&control).for_each(Load::stop);
    [hooked, control].map(|loads| loads.into_iter().map(Load::finish).collect())
}

/// Each busy thread has the weight of a pod that requests a whole core.
fn with_every_core_busy<T>(work: impl FnOnce() -> T) -> Result<T> {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (cores, is_finished) = (thread::available_parallelism()?, AtomicBool::new(false));
    Ok(thread::scope(|scope| {
        let _finish = Finish(&is_finished);
        for _ in 0..cores.get() {
            scope.spawn(|| {
                while !is_finished.load(Relaxed) {
                    hint::spin_loop();
                }
            });
        }
        work()
    }))
}

fn percent_unanswered(reports: &[LoadReport]) -> f64 {
    let sent: usize = reports.iter().map(|report| report.sent).sum();
    let answered: usize = reports.iter().map(|report| report.answered).sum();
    100.0 * (sent - answered) as f64 / sent as f64
}

/// A query with no answer counts as infinitely slow.
fn p99_in_milliseconds(reports: &[LoadReport]) -> f64 {
    let sent: usize = reports.iter().map(|report| report.sent).sum();
    let mut latencies: Vec<_> = reports
        .iter()
        .flat_map(|report| &report.latencies)
        .collect();
    latencies.sort();
    let p99 = latencies.get(sent * 99 / 100);
    p99.map_or(f64::INFINITY, |latency| latency.as_secs_f64() * 1000.0)
}
