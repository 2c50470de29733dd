//! The rows that ask for cached names.

use anyhow::{Context, Result};
use dnsebpf_tests::{CLUSTER_IP, LOCAL_IP, Namespace};

use crate::bench::batch::CAPACITY;
use crate::bench::contenders::Contender::{Dnsebpf, Reference};
use crate::bench::contenders::Contenders;
use crate::bench::cpu::{Allowance, Cap};
use crate::bench::generator::{Generator, Names};
use crate::bench::names::{UDP_ZONE, kind, name};
use crate::bench::peers::address;
use crate::bench::report::{Figure, LIMIT};
use crate::bench::rounds::{Plan, only_ours, per_server};
use crate::bench::testbed::{CACHED_NAMES, LARGE_MEMORY, Testbed, hooked_pods};

const CACHED: Names = Names::Cached {
    count: CACHED_NAMES,
};

pub fn from_pod(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let mut loads = per_server(contenders, |server| testbed.hits(server, CACHED_NAMES))?;
    if contenders.with_others {
        testbed.node.attach_reflector(&testbed.reflected_pod.veth);
        let mut reflected = Generator::new(&[&testbed.reflected_pod], LOCAL_IP, UDP_ZONE, CACHED)?;
        reflected.expects_answers = false;
        loads.push((Reference, reflected));
    }

    let [p50, p99, rate, cpu] = plan.interleave(&mut loads, |_, load| {
        let single = load.closed_loop(1, plan.duration() / 2)?;
        let full = load.closed_loop(CAPACITY, plan.duration())?;
        Ok([
            single.latency(0.5),
            single.latency(0.99),
            full.per_second(),
            full.cpu_per_query(),
        ])
    })?;
    let figure = |title, unit, values| Figure::new(title, unit, values).reference(LIMIT).charted();
    Ok(vec![
        figure("Hit, p50", "µs", p50),
        figure("Hit, p99", "µs", p99),
        figure("Hit, throughput", "queries/s", rate),
        figure("Hit, CPU per query", "µs", cpu),
    ])
}

pub fn at_scale(plan: Plan) -> Result<Vec<Figure>> {
    const NAMES: u32 = 100_000;
    let small = Testbed::without_peers(CACHED_NAMES * 2, &[])?;
    let large = Testbed::without_peers(NAMES * 2, &LARGE_MEMORY)?;
    let pods = hooked_pods(&large.node, 250);
    let clients: Vec<&Namespace> = pods.iter().map(|pod| &**pod).collect();
    let spread =
        Generator::new(&clients, LOCAL_IP, UDP_ZONE, Names::Cached { count: NAMES })?.warm()?;
    let mut loads = [
        (Dnsebpf, (&large, spread)),
        (Reference, (&small, small.hits(Dnsebpf, CACHED_NAMES)?)),
    ];
    let [cpu, share] = plan.interleave(&mut loads, |_, (testbed, load)| {
        let (outcome, share) =
            testbed.with_kernel_share(|| load.closed_loop(CAPACITY, plan.duration()))?;
        Ok([outcome.cpu_per_query(), share])
    })?;
    let title = "Hit at 100,000 names and 250 pods";
    Ok(vec![
        Figure::new(format!("{title}, CPU per query"), "µs", cpu)
            .reference("1,000 names and one pod"),
        Figure::new(
            format!("{title}, answered in the kernel"),
            "%",
            only_ours(share[&Dnsebpf]),
        ),
    ])
}

pub fn from_host(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let mut loads = per_server(contenders, |server| {
        Generator::new(
            &[&testbed.of(server).node],
            address(server),
            UDP_ZONE,
            CACHED,
        )?
        .warm()
    })?;
    let [p50, share] = plan.interleave(&mut loads, |_, load| {
        let (outcome, share) =
            testbed.with_kernel_share(|| load.closed_loop(1, plan.duration() / 2))?;
        Ok([outcome.latency(0.5), share])
    })?;
    Ok(vec![
        Figure::new("Hit from a host process, p50", "µs", p50),
        Figure::new(
            "Hit from a host process, answered in the kernel",
            "%",
            only_ours(share[&Dnsebpf]),
        ),
    ])
}

/// At the ClusterIP, the host's query crosses conntrack and the service proxy before it is answered.
pub fn from_host_at_cluster_ip(plan: Plan) -> Result<Vec<Figure>> {
    let testbed = Testbed::with_cluster_ip()?;
    let load = |address| Generator::new(&[&testbed.node], address, UDP_ZONE, CACHED)?.warm();
    let mut loads = [(Dnsebpf, load(CLUSTER_IP)?), (Reference, load(LOCAL_IP)?)];
    let [p50, share] = plan.interleave(&mut loads, |_, load| {
        let (outcome, share) =
            testbed.with_kernel_share(|| load.closed_loop(1, plan.duration() / 2))?;
        Ok([outcome.latency(0.5), share])
    })?;
    let title = "Hit from a host process at the ClusterIP";
    Ok(vec![
        Figure::new(format!("{title}, p50"), "µs", p50).reference("the local address"),
        Figure::new(
            format!("{title}, answered in the kernel"),
            "%",
            only_ours(share[&Dnsebpf]),
        ),
    ])
}

pub fn over_tcp(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let mut loads = per_server(contenders, |server| testbed.hits(server, CACHED_NAMES))?;
    let [rate] = plan.interleave(&mut loads, |server, load| {
        Ok([load
            .over_tcp(testbed.pod(server), plan.duration())?
            .per_second()])
    })?;
    Ok(vec![Figure::new(
        "Hit over TCP, throughput",
        "queries/s",
        rate,
    )])
}

pub fn under_cpu_cap(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    const RATE: u32 = 5000;
    let testbed = Testbed::new(contenders)?;
    let mut loads = per_server(contenders, |server| testbed.hits(server, CACHED_NAMES))?;
    let [uncapped, mut capped] = plan.interleave(&mut loads, |server, load| {
        let uncapped = load.fixed_rate(RATE, plan.duration() / 2)?;
        let _cap = Cap::on(testbed.process(server).pid(), Allowance::Limit(100))?;
        let capped = load.fixed_rate(RATE, plan.duration() / 2)?;
        Ok([uncapped.latency(0.99), capped.latency(0.99)])
    })?;
    capped.insert(Reference, uncapped[&Dnsebpf]);
    Ok(vec![
        Figure::new("Hit at 5,000 queries/s, p99", "µs", uncapped),
        Figure::new("Hit at 5,000 queries/s with 100m of CPU, p99", "µs", capped)
            .reference("no cap"),
    ])
}

pub fn by_dnsperf(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let lines = (0..CACHED_NAMES).map(|number| name(kind::STEADY, number, UDP_ZONE) + " A\n");
    let queries: String = lines.collect();
    let mut warmed = per_server(contenders, |server| testbed.hits(server, CACHED_NAMES))?;
    let plan = Plan {
        rounds: plan.rounds.min(3),
        ..plan
    };
    let [rate] = plan.interleave(&mut warmed, |server, _| {
        let file = testbed.of(server).node.write("/run/queries", &queries);
        let (address, seconds) = (address(server), plan.duration().as_secs_f64());
        let output = testbed.pod(server).sh(&format!(
            "dnsperf -s {address} -d {file} -l {seconds} -q {CAPACITY}"
        ));
        let rate = output
            .lines()
            .find_map(|line| line.trim().strip_prefix("Queries per second:"));
        Ok([rate.context("dnsperf printed no rate")?.trim().parse()?])
    })?;
    Ok(vec![Figure::new(
        "Hit, throughput by dnsperf",
        "queries/s",
        rate,
    )])
}
