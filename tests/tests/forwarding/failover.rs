//! Choosing between upstreams, and judging their health.

use super::*;

const IN_ORDER: &str = "forward . U1 U2 {\npolicy sequential\n}";
const HEALTHY: &str = "dnsebpf_upstream_healthy";

#[test]
fn the_second_upstream_answers_within_a_second_however_the_first_fails() {
    let rig = Rig::new(IN_ORDER);
    for code in [ResponseCode::ServFail, ResponseCode::Refused] {
        rig.first.respond(move |request| request.empty(code));
        within(SECOND, || rig.assert_resolves("refused.test"));
    }
    rig.first.go_silent();
    for transport in [Transport::Udp, Transport::Tcp] {
        let query = query("silent.test", RecordType::A);
        assert_resolved(
            &within(SECOND, || rig.exchange(transport, &query)),
            "silent.test",
        );
    }
    drop(rig.first);
    let reply = within(SECOND, || rig.node.ask(NODE_IP, "closed.test"));
    assert_resolved(&reply, "closed.test");
}

#[test]
fn a_denial_is_final() {
    let rig = Rig::new(IN_ORDER);
    assert_eq!(rig.ask("nx.test").response_code, ResponseCode::NXDomain);
    assert_eq!(rig.second.count("nx.test"), 0);
}

#[test]
fn an_error_from_every_upstream_is_relayed() {
    let rig = Rig::new(IN_ORDER);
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
fn silent_upstreams_give_one_servfail_and_then_hear_no_more_of_the_name() {
    let rig = Rig::new(IN_ORDER);
    rig.first.go_silent();
    rig.second.go_silent();
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    let reply = within(4 * SECOND, || {
        client.exchange(&query("a.test", RecordType::A))
    });
    assert_eq!(reply.unwrap().response_code, ResponseCode::ServFail);
    rig.daemon.wait_for_log("i/o timeout");

    let asked = || rig.first.count("a.test") + rig.second.count("a.test");
    let before = asked();
    assert!((2..=6).contains(&before), "asked {before} times");
    assert!(
        client.timeout(2 * SECOND).receive().is_err(),
        "a second reply"
    );
    assert_eq!(asked(), before);
}

#[test]
fn a_lost_datagram_is_sent_again_from_another_port() {
    let rig = Rig::new("forward . U1");
    let lost = std::sync::atomic::AtomicBool::new(false);
    rig.first.respond(
        move |request| match lost.swap(true, std::sync::atomic::Ordering::SeqCst) {
            false => Action::Silence,
            true => request.default_reply().into(),
        },
    );
    within(2 * SECOND, || rig.assert_resolves("a.test"));
    let mut requests = rig.first.requests();
    requests.retain(|request| request.name == "a.test");
    assert_ne!(requests[0].source, requests[1].source);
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
fn unanswered_names_and_probes_do_not_mark_down_a_server_that_answers_others() {
    let rig = Rig::new("forward . U1 {\nmax_fails 1\nhealth_check 100ms domain slow.test\n}");
    rig.first.respond(ignore_slow_names);
    let (noisy, neighbour) = (rig.node.pod(), rig.node.pod());
    let flood = Load::start(&noisy, NODE_IP, 300, |n| format!("slow{n}.test"));
    wait_until("a probe", || rig.first.count("slow.test") > 0);
    let steady = Load::start(&neighbour, NODE_IP, 10, |n| format!("n{n}.test"));
    steady.wait_for_more(40);
    assert_eq!(rig.metric(HEALTHY, UPSTREAM), 1);
    steady.finish().assert_all_answered();
    assert!(!rig.daemon.log().contains("is down"));
    drop(flood);
}

#[test]
fn with_every_upstream_down_one_is_still_tried_unless_failfast_is_set() {
    for (option, asked) in [("", 1), ("failfast_all_unhealthy_upstreams", 0)] {
        let rig = Rig::new(&format!(
            "forward . U1 {{\nmax_fails 1\nhealth_check 100ms domain slow.test\n{option}\n}}"
        ));
        rig.first.respond(ignore_slow_names);
        let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
        client
            .send(&query("slow-name.test", RecordType::A))
            .unwrap();
        rig.daemon.wait_for_log("is down");

        let reply = within(SECOND, || rig.ask("a.test"));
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
