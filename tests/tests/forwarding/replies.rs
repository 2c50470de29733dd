//! What goes to an upstream, and what is believed of what comes back.

use std::collections::HashSet;

use hickory_proto::op::{MessageType, OpCode};
use hickory_proto::rr::DNSClass;
use hickory_proto::rr::rdata::opt::EdnsCode;

use super::*;

const CACHED: &str = "cache 30\nforward . U1";

/// Replies that each differ in one way from an acceptable one.
fn mismatches(request: &Request) -> Vec<Action> {
    let wrong = request.address(30, ip("203.0.113.66"));
    let edits: [fn(&mut Message); 8] = [
        |reply| reply.metadata.id ^= 1,
        |reply| reply.metadata.message_type = MessageType::Query,
        |reply| reply.metadata.op_code = OpCode::Status,
        |reply| reply.queries[0].name = dns_name("other.test"),
        |reply| reply.queries[0].query_type = RecordType::AAAA,
        |reply| reply.queries[0].query_class = DNSClass::CH,
        |reply| reply.queries.clear(),
        |reply| reply.queries.push(reply.queries[0].clone()),
    ];
    let edited = edits.map(|edit| {
        let mut reply = wrong.clone();
        edit(&mut reply);
        encode(&reply)
    });
    let whole = encode(&wrong);
    let cut = [1, 11, 15].map(|length| whole[..length].to_vec());
    edited.into_iter().chain(cut).map(Action::Raw).collect()
}

#[test]
fn mismatched_replies_are_discarded_and_the_true_one_is_cached() {
    let rig = Rig::new(CACHED);
    rig.first.respond(|request| {
        Action::All([mismatches(request), vec![request.default_reply().into()]].concat())
    });
    for (transport, name) in [(Transport::Udp, "udp.test"), (Transport::Tcp, "tcp.test")] {
        for _ in 0..2 {
            assert_resolved(&rig.exchange(transport, &query(name, RecordType::A)), name);
        }
        assert_eq!(rig.first.count(name), 1);
    }
    assert_eq!(
        rig.metric("dnsebpf_upstream_discarded_replies_total", UPSTREAM),
        22
    );
}

#[test]
fn a_reply_from_another_address_or_port_is_not_heard() {
    let rig = Rig::new(CACHED);
    let bind = |address| {
        rig.node
            .outside()
            .run(|| std::net::UdpSocket::bind(address))
            .unwrap()
    };
    let strangers = [(UPSTREAM_3, 53), (UPSTREAM, 54)].map(bind);
    rig.first.respond(move |request| {
        let wrong = encode(&request.address(30, ip("203.0.113.66")));
        for stranger in &strangers {
            stranger.send_to(&wrong, request.source).unwrap();
        }
        Action::after(SECOND / 20, request.default_reply())
    });
    rig.assert_resolves("a.test");
}

#[test]
fn ports_and_ids_are_random() {
    let rig = Rig::new("forward . U1");
    let mut same = query("a.test", RecordType::A);
    same.metadata.id = 7;
    for _ in 0..20 {
        rig.exchange(Transport::Udp, &same);
        std::thread::sleep(Duration::from_millis(30));
    }
    let fields: [fn(&Request) -> u16; 2] = [|asked| asked.source.port(), |asked| asked.message.id];
    for field in fields {
        let values: Vec<u16> = rig.first.requests().iter().map(field).collect();
        let steps: HashSet<_> = values
            .windows(2)
            .map(|pair| pair[1].wrapping_sub(pair[0]))
            .collect();
        assert!(steps.len() >= 15, "{values:?}");
    }
}

fn query_with_option(name: &str, code: EdnsCode, data: &[u8]) -> Message {
    let message = with_edns(query(name, RecordType::A), 1232);
    with_option(message, code.into(), data)
}

fn has_option(message: &Message, code: EdnsCode) -> bool {
    message
        .edns
        .as_ref()
        .is_some_and(|edns| edns.option(code).is_some())
}

#[test]
fn cookies_cross_in_neither_direction() {
    let rig = Rig::new(CACHED);
    rig.first.respond(|request| {
        let mut reply = request.default_reply();
        reply.edns = query_with_option("a.test", EdnsCode::Cookie, b"clientxxserverxx").edns;
        reply
    });
    let reply = rig.exchange(
        Transport::Udp,
        &query_with_option("a.test", EdnsCode::Cookie, b"12345678"),
    );
    assert_resolved(&reply, "a.test");
    assert!(!has_option(&reply, EdnsCode::Cookie));
    let forwarded = &rig.first.requests_for("a.test")[0].message;
    assert!(!has_option(forwarded, EdnsCode::Cookie));
}

#[test]
fn an_answer_for_one_clients_subnet_is_given_to_no_other() {
    let rig = Rig::new(CACHED);
    let tailored = ip("203.0.113.66");
    rig.first.respond(move |request| {
        if has_option(&request.message, EdnsCode::Subnet) {
            Action::after(SECOND / 4, request.address(30, tailored))
        } else {
            request.default_reply().into()
        }
    });
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    let subnet = |name| query_with_option(name, EdnsCode::Subnet, &[0, 1, 24, 0, 203, 0, 113]);

    assert_eq!(
        addresses(&client.exchange(&subnet("after.test")).unwrap()),
        [tailored]
    );
    rig.assert_resolves("after.test");

    client.send(&subnet("during.test")).unwrap();
    rig.assert_resolves("during.test");
    assert_eq!(addresses(&client.receive().unwrap()), [tailored]);
}

#[test]
fn an_option_of_nearly_a_whole_packet_reaches_the_upstream() {
    let (rig, code) = (Rig::new(CACHED), EdnsCode::Unknown(65001));
    let tailored = ip("203.0.113.66");
    rig.first
        .respond(move |request| match has_option(&request.message, code) {
            true => request.address(30, tailored),
            false => request.default_reply(),
        });
    let query = query_with_option("a.test", code, &[0; 946]);
    let reply = rig.node.exchange(Transport::Udp, NODE_IP, &query);
    assert_eq!(addresses(&reply), [tailored]);
}

fn many_addresses(request: &Request, count: u8) -> Message {
    request.answer(30, (0..count).map(|n| address_data([10, 0, 0, n].into())))
}

#[test]
fn a_truncated_reply_is_fetched_whole_over_tcp() {
    let rig = Rig::new(CACHED);
    rig.first.respond(|request| many_addresses(request, 200));
    let plain = rig.ask("big.test");
    assert!(
        plain.truncation && plain.edns.is_none() && plain.answers.len() == 30,
        "{plain}"
    );
    let whole = rig.exchange(
        Transport::Udp,
        &with_edns(query("big.test", RecordType::A), 4096),
    );
    assert_eq!((whole.truncation, whole.answers.len()), (false, 200));

    let requests = rig.first.requests_for("big.test");
    let transports: Vec<_> = requests.iter().map(|request| request.transport).collect();
    assert_eq!(transports, [Transport::Udp, Transport::Tcp]);
    assert_eq!(requests[0].message.max_payload(), 1232);
}

#[test]
fn a_datagram_larger_than_was_offered_is_accepted() {
    let rig = Rig::new("bufsize 512\nforward . U1 {\nprefer_udp\n}");
    rig.first
        .respond(|request| Action::Raw(encode(&many_addresses(request, 255))));
    let reply = rig.exchange(Transport::Tcp, &query("big.test", RecordType::A));
    assert_eq!(reply.answers.len(), 255);
    let forwarded = &rig.first.requests_for("big.test")[0].message;
    assert_eq!(forwarded.max_payload(), 512);
}
