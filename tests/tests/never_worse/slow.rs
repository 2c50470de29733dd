//! The daemon runs, but not often enough.

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::*;

use crate::Comparison;

#[test]
fn a_freeze_holds_back_at_most_thirty_queries() {
    let node = Comparison::new();
    let [at_cluster_ip, at_local_ip, control] = node.load(125, |load| {
        load.wait_for_more(25);
        node.daemon.freeze();
        load.wait_for_more(125);
        node.daemon.kill();
    });
    control.assert_all_answered();
    let lost = at_cluster_ip.lost.len() + at_local_ip.lost.len();
    println!("{lost} queries were lost");
    assert!((1..=30).contains(&lost), "{at_cluster_ip}; {at_local_ip}");
    assert!(at_cluster_ip.failed.is_empty() && at_local_ip.failed.is_empty());
}

/// This stands in for a CPU limit of 25m, which gives 2.5 ms in each 100.
#[test]
fn a_daemon_that_seldom_runs_loses_nothing_and_says_why() {
    let node = Comparison::new();
    let reports = node.load(1500, |_| {
        for _ in 0..20 {
            node.daemon.signal(Signal::SIGSTOP);
            sleep(Duration::from_micros(97_500));
            node.daemon.thaw();
            sleep(Duration::from_micros(2500));
        }
    });
    for report in reports {
        report.assert_all_answered();
    }
    assert!(node.daemon.packets("fallback_passed") > 1000);
    assert!(node.is_impaired_by("cpu"));
    assert!(node.status().contains("CPU request"));
    node.wait_until_it_serves();
}

#[test]
fn names_that_only_we_know_are_not_sent_past_a_slow_daemon() {
    let rig = Rig::new();
    let stub = MockDns::start(rig.outside(), UPSTREAM_2);
    stub.respond(|request| request.address(30, GATEWAY));
    rig.configure(&format!(
        "rewrite name exact alias.test db.corp.test
         hosts {{\n{GATEWAY} listed.test\nfallthrough\n}}
         forward corp.test {UPSTREAM_2}\nforward . {UPSTREAM}"
    ));
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    let ask = |name: &str| {
        let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
        client.send(&query(name, RecordType::A)).unwrap();
        client
    };
    daemon.freeze();
    let _unread = [ask("a.test"), ask("b.test")];
    sleep(Duration::from_millis(100));
    let waiting = [ask("db.corp.test"), ask("alias.test")];
    assert_eq!(addresses(&ask("listed.test").receive().unwrap()), [GATEWAY]);
    assert_eq!(
        rig.who_answers(&pod, Transport::Udp, CLUSTER_IP),
        Answerer::Fallback
    );
    daemon.thaw();
    for client in waiting {
        assert_eq!(addresses(&client.receive().unwrap()), [GATEWAY]);
    }
}

#[test]
fn a_zone_that_is_forwarded_to_cluster_dns_does_not_wait_for_a_slow_daemon() {
    let rig = Rig::new();
    rig.configure(&format!(
        "forward corp.test __PILLAR__CLUSTER__DNS__\nforward . {UPSTREAM}"
    ));
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    daemon.freeze();
    let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
    for name in ["a.test", "b.test"] {
        client.send(&query(name, RecordType::A)).unwrap();
    }
    sleep(Duration::from_millis(100));
    let reply = pod.ask(CLUSTER_IP, "db.corp.test");
    assert_eq!(addresses(&reply), [mock_address("db.corp.test")]);
}

#[test]
fn what_does_not_fit_in_the_waiting_room_takes_the_fallback() {
    let rig = Rig::new();
    let delay = Duration::from_millis(300);
    rig.upstream
        .respond(move |request| Action::after(delay, request.default_reply()));
    let (busy, quiet) = (rig.pod(), rig.pod());
    let daemon = rig.start(&["--memory-limit", "24Mi"]);
    let load = Load::start(&busy, CLUSTER_IP, 3000, |n| format!("{n}.busy.test"));
    load.wait_for_more(1500);
    let reply = quiet.ask(CLUSTER_IP, "quiet.test");
    assert_eq!(addresses(&reply), [mock_address("quiet.test")]);
    assert_eq!(rig.upstream.count("quiet.test"), 1);
    load.finish().assert_all_answered();
    let overload = [("reason", "overload")];
    assert!(
        daemon
            .metrics()
            .count("dnsebpf_handed_back_queries_total", &overload)
            > 500
    );
}
