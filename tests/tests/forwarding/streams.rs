//! Pooled and pipelined TCP, with real CoreDNS as the server that answers one query at a time.

use super::*;

const FORCE_TCP: &str = "forward . U1 {\nforce_tcp\n}";

#[test]
fn a_burst_shares_few_connections_and_replies_may_come_in_any_order() {
    let rig = Rig::new(FORCE_TCP);
    rig.first.respond(|request| {
        let delay = Duration::from_millis((request.message.id % 10).into());
        Action::after(delay, request.default_reply())
    });
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    for round in 0..10 {
        assert_burst_resolves(&client, (0..50).map(|n| format!("n{n}.r{round}.test")));
    }
    assert!(
        rig.first.connections() <= 50,
        "{} connections",
        rig.first.connections()
    );
}

#[test]
fn a_connection_that_closes_under_a_query_is_replaced_silently() {
    let rig = Rig::new(FORCE_TCP);
    rig.assert_resolves("first.test");
    let pooled = rig.first.requests_for("first.test")[0].source;
    rig.first.respond(move |request| {
        if request.source == pooled {
            Action::Close
        } else {
            request.default_reply().into()
        }
    });
    rig.assert_resolves("second.test");

    rig.first.respond(|_| Action::Close);
    assert_eq!(rig.ask("third.test").response_code, ResponseCode::ServFail);
    assert!(rig.first.count("third.test") <= 2);
}

/// The daemon forwards over TCP to CoreDNS, which forwards to the first mock.
fn behind_coredns() -> (Rig, Process) {
    let rig = Rig::new(&format!("forward . {UPSTREAM_3} {{\nforce_tcp\n}}"));
    let corefile = format!(
        ". {{\nbind {UPSTREAM_3}\nforward . {UPSTREAM} {{\nprefer_udp\nmax_fails 0\n}}\n}}"
    );
    let coredns = rig.node.outside().coredns(&corefile);
    (rig, coredns)
}

#[test]
fn no_query_is_lost_when_the_server_closes_after_so_many() {
    let (rig, _coredns) = behind_coredns();
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    for round in 0..40 {
        assert_burst_resolves(&client, (0..50).map(|n| format!("n{n}.r{round}.test")));
    }
}
