//! An expired answer is for when cluster DNS is down for everyone, and not only for the node.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use crate::Comparison;
use crate::firewall::block_cluster_dns;

const NAMES: usize = 250;
const OLD_ADDRESS: &str = "192.0.2.99";

fn service(n: usize) -> String {
    format!("s{}.default.svc.cluster.local", n % NAMES)
}

/// Every name has an expired answer in the cache, and another address at cluster DNS.
fn with_expired_answers() -> Comparison {
    let node = Comparison::new();
    let cluster_dns = &node.rig.cluster_dns;
    cluster_dns.respond(|request| request.address(1, ip(OLD_ADDRESS)));
    for n in 0..NAMES {
        node.pod.ask(CLUSTER_IP, &service(n));
    }
    cluster_dns.reset();
    // Asking whether they have expired would refresh them.
    std::thread::sleep(Duration::from_millis(1100));
    node
}

#[test]
fn a_pod_on_a_node_that_is_cut_off_gets_fresh_answers() {
    for action in ["drop", "reject", "refuse"] {
        let node = with_expired_answers();
        if action == "refuse" {
            (node.rig.cluster_dns).respond(|request| match request.source.ip() {
                NODE_IP => request.empty(ResponseCode::Refused),
                _ => request.default_reply(),
            });
        } else {
            block_cluster_dns(&node.rig, &NODE_IP.to_string(), action);
        }
        let loads =
            [&node.pod, &node.control].map(|pod| Load::start(pod, CLUSTER_IP, 100, service));
        loads[0].wait_for_more(NAMES);
        for report in Load::finish_all(loads) {
            assert_eq!(report.answered, report.sent, "{action}: {report}");
        }
    }
}

#[test]
fn with_cluster_dns_down_for_everyone_a_pod_gets_expired_answers_before_musl_asks_again() {
    for action in ["drop", "reject", "fail"] {
        let node = with_expired_answers();
        if action == "fail" {
            (node.rig.cluster_dns).respond(|request| request.empty(ResponseCode::ServFail));
        } else {
            block_cluster_dns(&node.rig, "0.0.0.0/0", action);
        }
        let assert_expired_answers = || {
            for transport in TRANSPORTS {
                for server in [CLUSTER_IP, LOCAL_IP] {
                    let (question, started) = (query(&service(0), RecordType::A), Instant::now());
                    let reply = node.pod.exchange(transport, server, &question);
                    assert_eq!(addresses(&reply), [ip(OLD_ADDRESS)], "{action}: {reply}");
                    assert!(started.elapsed() < Duration::from_millis(2500), "{action}");
                }
            }
        };
        assert_expired_answers();
        if action != "fail" {
            wait_until("the outage to show", || node.is_impaired_by("cluster_dns"));
            assert_expired_answers();
        }
    }
}

#[test]
fn a_recent_outage_does_not_bring_expired_answers_to_a_node_that_is_cut_off() {
    let node = with_expired_answers();
    let cluster_dns = &node.rig.cluster_dns;
    cluster_dns.respond(|request| request.empty(ResponseCode::ServFail));
    assert_eq!(
        addresses(&node.pod.ask(CLUSTER_IP, &service(0))),
        [ip(OLD_ADDRESS)]
    );
    cluster_dns.reset();
    wait_until("the outage to end", || node.is_ready());

    block_cluster_dns(&node.rig, &NODE_IP.to_string(), "drop");
    let reply = node.pod.ask(CLUSTER_IP, &service(1));
    assert_eq!(addresses(&reply), [mock_address(&service(1))]);
}
