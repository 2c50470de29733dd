//! The daemon runs, but gets no answer.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use crate::Comparison;
use crate::firewall::{block_cluster_dns, unblock_cluster_dns};

fn limit_open_files(rig: &Rig, daemon: &Daemon, files: u32) {
    rig.sh(&format!("prlimit --pid {} --nofile={files}:", daemon.pid()));
}

#[test]
fn a_node_that_cluster_dns_does_not_admit() {
    for action in ["drop", "reject"] {
        let node = Comparison::new();
        block_cluster_dns(&node.rig, &NODE_IP.to_string(), action);
        // Once cluster DNS counts as down, the host's resolver is asked at once, and denies the names.
        node.assert_all_answered_until("cluster DNS to count as down", || {
            node.daemon.log().contains("is down") && !node.is_ready()
        });
        node.assert_answered(Transport::Tcp, "private");
        for _ in 0..2 {
            let reply = node.pod.ask(CLUSTER_IP, "private.twice.test");
            assert_eq!(reply.response_code, ResponseCode::NoError);
        }
        assert!(node.is_impaired_by("cluster_dns"));
        let status = node.status();
        assert!(status.contains("admit the nodes' addresses"), "{status}");
        assert!(
            status.contains(&format!("zone: {CLUSTER_IP}:53")),
            "{status}"
        );

        unblock_cluster_dns(&node.rig);
        node.wait_until_it_serves();
        assert!(!node.is_impaired_by("cluster_dns"));
    }
}

#[test]
fn a_connection_to_a_daemon_that_is_cut_off_gets_no_wrong_denial_and_ends() {
    let node = Comparison::new();
    let connection = node.pod.connect(Transport::Tcp, CLUSTER_IP).unwrap();
    block_cluster_dns(&node.rig, &NODE_IP.to_string(), "drop");
    let reply = connection.exchange(&query("private.test", RecordType::A));
    assert_eq!(reply.unwrap().response_code, ResponseCode::ServFail);
    let ended = connection.receive().unwrap_err();
    assert_eq!(ended.kind(), std::io::ErrorKind::UnexpectedEof);
    wait_until("the probe to fail", || !node.is_ready());
    node.assert_answered(Transport::Tcp, "private");
}

#[test]
fn a_node_that_cluster_dns_refuses() {
    let node = Comparison::new();
    node.rig
        .cluster_dns
        .respond(|request| match request.source.ip() {
            NODE_IP => request.empty(ResponseCode::Refused),
            _ => request.default_reply(),
        });
    let name = "web.default.svc.cluster.local";
    assert_eq!(
        addresses(&node.pod.ask(CLUSTER_IP, name)),
        [mock_address(name)]
    );
    wait_until("the probe to fail", || !node.is_ready());
    node.assert_all_answered();
    node.assert_answered(Transport::Tcp, "private");
}

#[test]
fn a_node_that_cluster_dns_fails() {
    let node = Comparison::new();
    node.rig
        .cluster_dns
        .respond(|request| match request.source.ip() {
            NODE_IP => request.empty(ResponseCode::ServFail),
            _ => request.default_reply(),
        });
    wait_until("the probe to fail", || {
        let name = format!("{}.svc.cluster.local", node.rig.new_name());
        node.pod.ask(CLUSTER_IP, &name);
        !node.is_ready()
    });
    let name = "web.default.svc.cluster.local";
    let reply = node.pod.ask(CLUSTER_IP, name);
    assert_eq!(addresses(&reply), [mock_address(name)]);
}

#[test]
fn a_daemon_with_no_descriptor_left() {
    let node = Comparison::new();
    limit_open_files(&node.rig, &node.daemon, 3);
    node.assert_all_answered_until("the cause to be logged", || {
        node.daemon.log().contains("cannot open a socket")
    });
    node.assert_answered(Transport::Tcp, "private");
    limit_open_files(&node.rig, &node.daemon, 1024);
    node.wait_until_it_serves();
}

#[test]
fn an_edit_that_found_no_descriptor_applies_once_there_is_one() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    limit_open_files(&rig, &daemon, 3);
    rig.configure(&format!(
        "hosts {{\n{GATEWAY} new.test\nfallthrough\n}}\nforward . {UPSTREAM}"
    ));
    daemon.wait_for_log("Corefile: Too many open files");
    limit_open_files(&rig, &daemon, 1024);
    wait_until("the edit to apply", || {
        addresses(&pod.ask(CLUSTER_IP, "new.test")) == [GATEWAY]
    });
}

#[test]
fn with_cluster_dns_down_for_everyone_outside_names_resolve_and_others_fail_at_once() {
    for action in ["drop", "reject"] {
        let node = Comparison::new();
        block_cluster_dns(&node.rig, "0.0.0.0/0", action);
        node.assert_answered(Transport::Udp, "www");
        let code = || {
            let name = format!("{}.svc.cluster.local", node.rig.new_name());
            node.pod.ask(CLUSTER_IP, &name).response_code
        };
        assert_eq!(code(), ResponseCode::ServFail);
        wait_until("the probe to fail", || !node.is_ready());
        for transport in TRANSPORTS {
            node.assert_answered(transport, "www");
        }
        if action == "reject" {
            let started = Instant::now();
            assert!((0..10).all(|_| code() == ResponseCode::ServFail));
            assert!(
                started.elapsed() < Duration::from_secs(3),
                "they were held back"
            );
        }
    }
}

#[test]
fn the_host_resolvers_denial_of_a_private_name_ends_with_the_outage() {
    let node = Comparison::new();
    let name = "private.db.test";
    block_cluster_dns(&node.rig, "0.0.0.0/0", "reject");
    for _ in 0..2 {
        let reply = node.pod.ask(CLUSTER_IP, name);
        assert_eq!(reply.response_code, ResponseCode::NXDomain);
    }
    unblock_cluster_dns(&node.rig);
    node.wait_until_it_serves();
    assert_eq!(
        addresses(&node.pod.ask(CLUSTER_IP, name)),
        [mock_address(name)]
    );
}

#[test]
fn unreachable_upstreams_are_bypassed_and_a_slow_stub_zone_is_waited_for() {
    let rig = Rig::new();
    let stub = MockDns::start(rig.outside(), UPSTREAM_2);
    stub.respond(|request| {
        Action::after(Duration::from_millis(1200), request.address(30, GATEWAY))
    });
    rig.configure(&format!(
        "forward cluster.local {UPSTREAM_SERVICE_IP}\nforward corp.test {UPSTREAM_2}\nforward . {UPSTREAM}"
    ));
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    assert_eq!(addresses(&pod.ask(CLUSTER_IP, "db.corp.test")), [GATEWAY]);

    rig.upstream.go_silent();
    let load = Load::start(&pod, CLUSTER_IP, 20, |n| format!("{n}.outside.test"));
    wait_until("the problem to show", || {
        let status = rig.dnsebpf(&["status"]).output().unwrap().stdout;
        String::from_utf8_lossy(&status).contains("upstreams for outside names")
    });
    let fallback = rig.who_answers(&pod, Transport::Tcp, CLUSTER_IP);
    assert_eq!(fallback, Answerer::Fallback);
    load.finish().assert_all_answered();

    rig.upstream.reset();
    wait_until("connections to return", || {
        rig.who_answers(&pod, Transport::Tcp, CLUSTER_IP) == Answerer::Daemon
    });
}
