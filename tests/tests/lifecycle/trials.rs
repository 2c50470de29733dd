//! A configuration or instance that cannot answer for the cluster's zone does not take over.

use dnsebpf_tests::*;

const KEPT: &str = "kept.default.svc.cluster.local";

fn cluster_names(from: &Pod, server: std::net::IpAddr, label: &'static str) -> Load {
    Load::start(from, server, 200, move |n| {
        format!("{label}{n}.default.svc.cluster.local")
    })
}

fn is_ready(rig: &Rig, socket: &str) -> bool {
    let mut probe = rig.dnsebpf(&["probe", "ready", "--probe-socket", socket]);
    probe.output().unwrap().status.success()
}

fn spawn(rig: &Rig, flags: &[&str]) -> Daemon {
    let mut command = rig.command(binary());
    command.args(Rig::arguments()).args(flags);
    Daemon::spawn(rig, command)
}

fn is_saved(rig: &Rig, upstream: std::net::IpAddr) -> bool {
    let saved = std::fs::read_to_string(rig.path("/var/lib/dnsebpf/config.json"));
    saved.is_ok_and(|json| json.contains(&format!("forward . {upstream}")))
}

#[test]
fn a_corefile_with_a_dead_upstream_is_set_aside_until_that_answers() {
    let rig = Rig::new();
    let (pod, control) = (rig.pod(), rig.pod());
    let dead = MockDns::start(rig.outside(), UPSTREAM_2);
    dead.go_silent();
    let daemon = rig.start(&["--exclude-interface", &control.veth]);
    rig.wait_until_steered(&pod);
    pod.ask(LOCAL_IP, KEPT);
    let loads = [
        cluster_names(&pod, CLUSTER_IP, "a"),
        cluster_names(&pod, LOCAL_IP, "b"),
        cluster_names(&control, CLUSTER_IP, "c"),
    ];

    rig.configure(&format!("forward . {UPSTREAM_2}"));
    daemon.wait_for_log("/run/Corefile is set aside");
    let status = rig.dnsebpf(&["status"]).output().unwrap().stdout;
    let status = String::from_utf8(status).unwrap();
    assert!(status.contains("would no longer resolve"), "{status}");
    for metric in ["coredns_reload_failed_total", "dnsebpf_config_source_error"] {
        assert_eq!(daemon.metrics().count(metric, &[]), 1, "{metric}");
    }
    let hits = daemon.kernel_hits();
    pod.ask(LOCAL_IP, KEPT);
    assert_eq!(daemon.kernel_hits(), hits + 1);
    assert!(dead.requests().iter().all(|it| it.name == "cluster.local"));
    assert!(is_saved(&rig, UPSTREAM));

    dead.reset();
    wait_until("the edit to be saved", || is_saved(&rig, UPSTREAM_2));
    loads[0].wait_for_more(20);
    assert!(dead.requests().iter().any(|it| it.name.starts_with('a')));
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
}

#[test]
fn a_wrong_corefile_halts_a_rollout_and_a_restart_serves_the_last_good_one() {
    let rig = Rig::new();
    let pod = rig.pod();
    let refusing = MockDns::start(rig.outside(), UPSTREAM_2);
    refusing.respond(|request| request.empty(ResponseCode::Refused));
    let old = rig.start(&[]);
    wait_until("the Corefile to be saved", || is_saved(&rig, UPSTREAM));
    rig.wait_until_steered(&pod);
    let loads = [
        cluster_names(&pod, CLUSTER_IP, "a"),
        cluster_names(&pod, LOCAL_IP, "b"),
    ];

    rig.configure(&format!("forward . {UPSTREAM_2}"));
    let new = spawn(&rig, &["--probe-socket", "/run/probe"]);
    new.wait_for_log("the Corefile is set aside, so the running instance keeps the hooks");
    loads[0].wait_for_more(100);
    assert!(!is_ready(&rig, "/run/probe"));

    old.stop();
    new.wait_for_log("ready to serve");
    assert!(is_ready(&rig, "/run/probe"));
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
    assert!(is_saved(&rig, UPSTREAM));
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
}

#[test]
fn an_instance_whose_upstream_refuses_waits_while_the_running_one_can_answer() {
    let rig = Rig::new();
    let pod = rig.pod();
    let refuse = |request: &Request| request.empty(ResponseCode::Refused);
    let refusing = MockDns::start(rig.outside(), UPSTREAM_2);
    refusing.respond(refuse);
    let _old = rig.start(&[]);
    rig.wait_until_steered(&pod);
    let load = cluster_names(&pod, CLUSTER_IP, "a");

    let faulty = rig.write("/run/faulty", format!(". {{\nforward . {UPSTREAM_2}\n}}\n"));
    let flags = ["run", "--corefile", faulty, "--probe-socket", "/run/probe"];
    let new = Daemon::spawn(&rig, rig.dnsebpf(&flags));
    new.wait_for_log("replies REFUSED), so the running instance keeps the hooks");
    load.wait_for_more(100);
    assert!(!new.log().contains("ready to serve"));
    load.finish().assert_all_answered();

    // The running instance's cache must not go on speaking for it.
    rig.upstream.respond(refuse);
    rig.cluster_dns.respond(refuse);
    new.wait_for_log("ready to serve");
    assert!(!is_ready(&rig, "/run/probe"));
}

#[test]
fn a_node_that_is_cut_off_takes_the_corefile_that_mends_it() {
    let rig = Rig::new();
    let (pod, control) = (rig.pod(), rig.pod());
    let reachable = MockDns::start(rig.outside(), UPSTREAM_2);
    let probe_socket = "--probe-socket=/run/probe";
    let daemon = rig.start(&["--exclude-interface", &control.veth, probe_socket]);
    rig.wait_until_steered(&pod);
    let loads = [
        cluster_names(&pod, CLUSTER_IP, "a"),
        cluster_names(&control, CLUSTER_IP, "c"),
    ];
    rig.upstream.go_silent();
    wait_until("the fault to show", || !is_ready(&rig, "/run/probe"));

    rig.configure(&format!("forward . {UPSTREAM_2}"));
    wait_until("the node to be mended", || {
        is_ready(&rig, "/run/probe") && is_saved(&rig, UPSTREAM_2)
    });
    loads[0].wait_for_more(20);
    let requests = reachable.requests();
    assert!(requests.iter().any(|it| it.name.starts_with('a')));
    assert!(!daemon.log().contains("set aside"));
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
}
