//! The chart on two real nodes with both address families, under load from installation to removal.

mod fleet;
mod load;

use std::time::Instant;

use dnsebpf_tests::cluster::{CniPlugin, DAEMON_PODS, Member, ProxyMode};
use dnsebpf_tests::*;
use serde_json::json;

use self::fleet::Fleet;
use self::load::Step;

const DAEMON_SET: &str = "daemonset/dnsebpf";

#[test]
fn iptables_and_bridge() {
    go_through_every_step(&Fleet::start(ProxyMode::Iptables, CniPlugin::Bridge));
}

#[test]
fn nftables_and_ptp() {
    go_through_every_step(&Fleet::start(ProxyMode::Nftables, CniPlugin::Ptp));
}

fn go_through_every_step(fleet: &Fleet) {
    let [first, worker] = fleet.nodes();
    install(fleet);
    lose_the_api_server(fleet);
    kill_the_daemons(fleet, worker);
    roll_out(fleet);
    move_cluster_dns(fleet, first);
    lose_cluster_dns(fleet, first, worker);
    leave_the_selector(fleet, first, worker);
    move_cluster_dns_with_one_daemon(fleet, first, worker);
    remove(fleet);
}

fn install(fleet: &Fleet) {
    let step = Step::at_the_cluster_ips("installation", fleet);
    let cluster = &fleet.cluster;
    cluster.kubectl(&["label", "nodes", "--all", "dns=cached"]);
    let left_alone = fleet
        .control_veths()
        .map(|it| format!("--exclude-interface={it}"));
    let values = json!({
        "localIPs": LOCAL_IPS,
        "nodeSelector": {"dns": "cached"},
        "extraArgs": left_alone,
    });
    let values = cluster.write("/run/values.json", values.to_string());
    let chart = chart::directory().display().to_string();
    cluster.helm(&["install", "dnsebpf", &chart, "--values", values]);
    fleet.wait_for_daemons(2);
    step.expect_served(&fleet.nodes());
    step.finish();
    for node in fleet.nodes() {
        let status = fleet::status(node);
        let served = status["pods"].as_array().unwrap().iter();
        let served = served.filter(|pod| pod["reason"] == "allowed");
        let served = Vec::from_iter(served.map(|pod| pod["pod"].as_str().unwrap()));
        let client = fleet.pod_field("app=client", node, "metadata.name");
        assert_eq!(served, [format!("kube-system/{client}")], "{status:#}");
    }
}

/// The daemons restart meanwhile, so they have only what they saved.
fn lose_the_api_server(fleet: &Fleet) {
    let mut step = Step::start("the API server is away", fleet);
    let expect_problem = |is_expected: bool| {
        for node in fleet.nodes() {
            wait_until(&format!("the API to be a problem: {is_expected}"), || {
                let problems = fleet::status(node)["problems"].to_string();
                problems.contains("kubernetes_api") == is_expected
            });
        }
    };
    fleet.cluster.api().stop();
    expect_problem(true);
    step.expect_served(&fleet.nodes());

    let killed = fleet.nodes().map(|node| step.kill_daemon(node));
    for (node, killed) in fleet.nodes().into_iter().zip(killed) {
        fleet::wait_for_successor(node, &killed);
    }
    step.expect_served(&fleet.nodes());
    expect_problem(true);

    fleet.cluster.api().restart();
    expect_problem(false);
    step.expect_served(&fleet.nodes());
    step.finish();
}

/// This is their second death, so kubelet waits 10 s before it restarts them.
fn kill_the_daemons(fleet: &Fleet, dns_node: &Member) {
    let mut step = Step::start("the daemons are killed", fleet);
    step.expect_served(&fleet.nodes());
    let killed = fleet.nodes().map(|node| step.kill_daemon(node));
    for (node, killed) in fleet.nodes().into_iter().zip(killed) {
        step.expect_fallback(node, dns_node);
        fleet::wait_for_successor(node, &killed);
    }
    step.expect_served(&fleet.nodes());
    step.finish();
}

fn roll_out(fleet: &Fleet) {
    fleet.wait_for_daemons(2);
    let step = Step::start("a rollout", fleet);
    let pods = || fleet.cluster.pod_fields(DAEMON_PODS, "metadata.name");
    let before = pods();
    fleet.cluster.kubectl(&["rollout", "restart", DAEMON_SET]);
    fleet.wait_for_daemons(2);
    assert!(pods().iter().all(|pod| !before.contains(pod)));
    step.expect_served(&fleet.nodes());
    step.finish().assert_mostly_served();
}

fn move_cluster_dns(fleet: &Fleet, to: &Member) {
    let step = Step::start("cluster DNS moves", fleet);
    let address = fleet.move_cluster_dns(to);
    for node in fleet.nodes() {
        step.expect_served_from(node, to);
        // The backup upstream would give the same answers.
        let upstreams = fleet::status(node)["upstreams"].to_string();
        assert!(upstreams.contains(&format!("{address}:53")), "{upstreams}");
    }
    step.finish().assert_mostly_served();
}

/// Its only pod dies before there is another, so every client fails for a while.
fn lose_cluster_dns(fleet: &Fleet, from: &Member, to: &Member) {
    let step = Step::start("cluster DNS dies, and returns on the other node", fleet);
    let container = from.running_containers("coredns").remove(0);
    (fleet.cluster).kubectl(&["scale", "deployment/coredns", "--replicas=0"]);
    from.signal_container(&container, "SIGKILL");
    fleet.move_cluster_dns(to);
    for node in fleet.nodes() {
        step.expect_served_from(node, to);
    }
    assert!(step.finish().control_failures > 0);
}

/// The daemon's pod goes, and its hooks stay.
fn leave_the_selector(fleet: &Fleet, node: &Member, other: &Member) {
    let step = Step::start("a node leaves the selector", fleet);
    (fleet.cluster).kubectl(&["label", "node", node.name(), "dns-"]);
    fleet.wait_for_daemons(1);
    step.expect_fallback(node, other);
    step.expect_served(&[other]);

    // It has no hook, so it reaches the local addresses by the host's routes.
    let late = fleet.start_pod("late", node);
    let name = "kubernetes.default.svc.cluster.local";
    for server in STEERED_IPS {
        for transport in TRANSPORTS {
            let reply = late.exchange(transport, server, &query(name, RecordType::A));
            assert_eq!(addresses(&reply), [ip("10.96.0.1")]);
        }
    }
    step.finish();
}

/// Nothing tells the hooks on `to` of the move.
fn move_cluster_dns_with_one_daemon(fleet: &Fleet, to: &Member, served: &Member) {
    let step = Step::start("cluster DNS moves to the node with no daemon", fleet);
    fleet.move_cluster_dns(to);
    step.expect_fallback(to, to);
    step.expect_served_from(served, to);
    step.finish();
}

/// It also cleans the node that has left the selector.
fn remove(fleet: &Fleet) {
    let traces = |node: &Member| {
        let marks = ["dnsebpf", "169.254.", "fd00:169:", "fd64:", "tcx program"];
        let is_trace = |line: &&str| marks.iter().any(|mark| line.contains(mark));
        Vec::from_iter(node.state().lines().filter(is_trace)).join("\n")
    };
    assert!(fleet.nodes().iter().all(|node| !traces(node).is_empty()));
    let step = Step::at_the_cluster_ips("removal", fleet);
    fleet.cluster.helm(&["uninstall", "dnsebpf"]);
    for node in fleet.nodes() {
        assert_eq!(traces(node), "", "on {}", node.name());
    }
    (step.traffic).expect_misses(Instant::now(), |_| true, |answer| !answer.is_by_cache);
    step.finish();
}
