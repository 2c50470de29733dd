//! Choosing between upstreams, and judging their health.

use super::*;

const IN_ORDER: &str = "forward . U1 U2 {\npolicy sequential\n}";
const HEALTHY: &str = "dnsebpf_upstream_healthy";

#[test]
fn a_query_that_two_upstreams_answer_gets_one_reply() {
    let rig = Rig::new("forward . U1 U2");
    for upstream in [&rig.first, &rig.second] {
        upstream.respond(|request| Action::after(SECOND / 2, request.default_reply()));
    }
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    // The second upstream's late answer arrives while the next query waits.
    for name in ["a.test", "b.test"] {
        client.send(&query(name, RecordType::A)).unwrap();
        assert_resolved(&client.receive().unwrap(), name);
        assert_eq!(rig.first.count(name), 1);
    }
}

#[test]
fn a_slow_first_upstream_is_waited_for() {
    let rig = Rig::new(IN_ORDER);
    rig.first.respond(|request| match request.name.as_str() {
        "private.test" => Action::after(SECOND * 6 / 5, request.default_reply()),
        _ => request.default_reply().into(),
    });
    rig.second.respond(|request| request.nxdomain(30));
    rig.assert_resolves("private.test");
}

#[test]
fn a_denial_is_final() {
    let rig = Rig::new(IN_ORDER);
    assert_eq!(rig.ask("nx.test").response_code, ResponseCode::NXDomain);
    assert_eq!(rig.second.count("nx.test"), 0);
}

#[test]
fn an_error_from_every_replica_is_relayed() {
    let rig = Rig::new("forward . U1 U2");
    for upstream in [&rig.first, &rig.second] {
        upstream.respond(|request| request.empty(ResponseCode::Refused));
    }
    assert_eq!(rig.ask("a.test").response_code, ResponseCode::Refused);
    assert_eq!(
        (rig.first.count("a.test"), rig.second.count("a.test")),
        (1, 1)
    );
}

#[test]
fn a_dead_upstream_is_marked_down_skipped_and_taken_back() {
    let rig = Rig::new(
        "forward . U1 U2 {\npolicy sequential\nmax_fails 1\nhealth_check 100ms no_rec domain probe.test\n}",
    );
    rig.first.go_silent();
    rig.assert_resolves("first.test");
    rig.daemon.wait_for_log("198.51.100.1:53 is down");
    assert_eq!(rig.metric(HEALTHY, UPSTREAM), 0);
    assert!(rig.metric("coredns_proxy_healthcheck_failures_total", UPSTREAM) >= 2);
    rig.assert_resolves("second.test");
    assert_eq!(rig.first.count("second.test"), 0);

    let requests = rig.first.requests();
    let probe = requests
        .iter()
        .find(|request| request.name == "probe.test")
        .unwrap();
    assert_eq!(probe.record_type, RecordType::NS);
    assert!(!probe.message.recursion_desired);

    rig.first.reset();
    wait_until("recovery", || rig.metric(HEALTHY, UPSTREAM) == 1);
    rig.assert_resolves("third.test");
    assert_eq!(
        (
            rig.first.count("third.test"),
            rig.second.count("third.test")
        ),
        (1, 0)
    );
}

#[test]
fn with_every_upstream_down_one_is_still_tried_unless_failfast_is_set() {
    for (option, asked) in [("", 1), ("failfast_all_unhealthy_upstreams", 0)] {
        let rig = Rig::new(&format!(
            "forward . U1 {{\nmax_fails 1\nhealth_check 100ms domain slow.test\n{option}\n}}"
        ));
        rig.first.respond(|request| match request.name.as_str() {
            "a.test" => request.default_reply().into(),
            _ => Action::Silence,
        });
        let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
        client
            .send(&query("slow-name.test", RecordType::A))
            .unwrap();
        rig.daemon.wait_for_log("is down");

        let reply = rig.ask("a.test");
        assert_eq!(
            (rig.first.count("a.test"), reply.answers.len()),
            (asked, asked)
        );
        let broken = rig
            .daemon
            .metrics()
            .count("coredns_forward_healthcheck_broken_total", &[]);
        assert_eq!(broken, 1);
    }
}
