//! The listeners, on ordinary sockets: `--dataplane off`.

use std::io::Write;
use std::net::UdpSocket;
use std::time::Duration;

use dnsebpf_tests::*;
use hickory_proto::op::OpCode;
use hickory_proto::rr::DNSClass;

use crate::a;

const SERVER: &str = "127.0.0.1:53";
const FORWARDING: &str = ".:53 {\ncache 30\nforward . 127.0.0.1:5300\n}\n";

fn start(host: &Namespace, corefile: &str) -> Daemon {
    host.daemon_with_corefile(
        corefile,
        &["--dataplane", "off", "--metrics-address", ":9253"],
    )
}

fn forwarding() -> (Daemon, MockDns, Namespace) {
    let host = Namespace::sealed();
    let upstream = MockDns::start(&host, "127.0.0.1:5300");
    (start(&host, FORWARDING), upstream, host)
}

#[test]
fn a_wildcard_listener_replies_from_the_address_that_was_asked() {
    let (_daemon, upstream, host) = forwarding();
    for server in [SERVER, "127.0.0.9:53", "[::1]:53"] {
        for transport in TRANSPORTS {
            assert_eq!(
                addresses(&host.exchange(transport, server, &a("web.test"))),
                [mock_address("web.test")]
            );
        }
    }
    assert_eq!(upstream.count("web.test"), 1);
}

#[test]
fn each_query_of_a_burst_gets_one_reply() {
    const BURST: u16 = 150;
    let (daemon, _upstream, host) = forwarding();
    host.ask(SERVER, "web.test");
    let client = host.connect(Transport::Udp, SERVER).unwrap();
    for _ in 0..5 {
        // The daemon wakes to a full socket, and so answers in whole batches.
        daemon.freeze();
        for id in 0..BURST {
            let mut query = a("web.test");
            query.metadata.id = id;
            client.send(&query).unwrap();
        }
        daemon.thaw();
        let mut ids = Vec::from_iter((0..BURST).map(|_| {
            let reply = client.receive().unwrap();
            assert_eq!(addresses(&reply), [mock_address("web.test")]);
            reply.metadata.id
        }));
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(0..BURST));
    }
}

#[test]
fn the_longest_zone_on_the_listener_answers() {
    let block = |key, bind, address| {
        format!(
            "{key} {{\nbind {bind}\ntemplate IN A {{\nanswer \"{{{{ .Name }}}} 60 IN A {address}\"\n}}\n}}\n"
        )
    };
    let host = Namespace::sealed();
    let corefile = [
        block("test", "127.0.0.1", "10.0.0.1"),
        block("corp.test", "127.0.0.1", "10.0.0.2"),
        block("test", "127.0.0.2", "10.0.0.3"),
    ];
    let daemon = start(&host, &corefile.concat());
    assert_eq!(addresses(&host.ask(SERVER, "acorp.test")), [ip("10.0.0.1")]);
    assert_eq!(
        addresses(&host.ask(SERVER, "a.CORP.test")),
        [ip("10.0.0.2")]
    );
    assert_eq!(
        addresses(&host.ask("127.0.0.2:53", "a.corp.test")),
        [ip("10.0.0.3")]
    );

    let mut chaos = a("a.test");
    chaos.queries[0].query_class = DNSClass::CH;
    for query in [a("example"), chaos] {
        assert_eq!(
            host.exchange(Transport::Udp, SERVER, &query).response_code,
            ResponseCode::Refused
        );
    }
    assert_eq!(
        daemon
            .metrics()
            .count("coredns_dns_requests_total", &[("zone", "dropped")]),
        2
    );
}

#[test]
fn odd_packets_get_the_right_code_or_nothing() {
    let (daemon, _upstream, host) = forwarding();
    let client = host.connect(Transport::Udp, SERVER).unwrap();
    let edited = |edit: fn(&mut Message)| {
        let mut query = with_edns(a("web.test"), 1232);
        edit(&mut query);
        encode(&query)
    };
    let whole = edited(|_| {});
    for (packet, code) in [
        (edited(|query| query.metadata.op_code = OpCode::Update), 4),
        (edited(|query| query.queries.clear()), 1),
        (whole[..whole.len() - 3].to_vec(), 1),
        (
            edited(|query| _ = query.edns.as_mut().unwrap().set_version(1)),
            16,
        ),
        (whole.clone(), 0),
    ] {
        // A reply to either of these would be taken for the one that is checked.
        client.send_bytes(&whole[..7]).unwrap();
        client
            .send(&reply_to(&a("web.test"), ResponseCode::NoError))
            .unwrap();
        client.send_bytes(&packet).unwrap();
        let reply = client.receive().unwrap();
        assert_eq!(
            (&reply.id.to_be_bytes()[..], u16::from(reply.response_code)),
            (&packet[..2], code)
        );
    }
    let metrics = daemon.metrics();
    assert_eq!(metrics.count("dnsebpf_unreadable_queries_total", &[]), 13);
    assert_eq!(metrics.count("coredns_panics_total", &[]), 0);
}

#[test]
fn pipelined_replies_do_not_wait_for_a_slow_one() {
    let (_daemon, upstream, host) = forwarding();
    upstream.respond(|request| match request.name.as_str() {
        "slow.test" => Action::after(Duration::from_millis(1500), request.default_reply()),
        _ => request.default_reply().into(),
    });
    let names = ["slow.test".to_owned()]
        .into_iter()
        .chain((0..300).map(|n| format!("n{}.test", n % 20)));
    let frame = |name: String| framed(&encode(&a(&name)));
    let mut stream = host.tcp_stream(SERVER).unwrap();
    for piece in names.flat_map(frame).collect::<Vec<u8>>().chunks(333) {
        stream.write_all(piece).unwrap();
    }
    stream.shutdown(std::net::Shutdown::Write).unwrap();

    let client = Client::Tcp(stream);
    let replies: Vec<Message> = std::iter::from_fn(|| client.receive().ok()).collect();
    assert_eq!(replies.len(), 301);
    assert_eq!(replies[300].queries[0].name, dns_name("slow.test"));
    for reply in replies {
        assert_eq!(
            addresses(&reply),
            [mock_address(&reply.queries[0].name.to_string())]
        );
    }
}

#[test]
fn listeners_that_cannot_bind_keep_trying_and_stop_nothing() {
    let host = Namespace::sealed();
    let squatters = host.run(|| {
        let metrics = std::net::TcpListener::bind("0.0.0.0:9253").unwrap();
        (metrics, UdpSocket::bind("127.0.0.2:53").unwrap())
    });
    let daemon = start(&host, ".:53 {\nbind 127.0.0.1 127.0.0.2\nwhoami\n}\n");
    daemon.wait_for_log("cannot listen for HTTP at :9253");
    assert_eq!(
        host.ask(SERVER, "web.test").response_code,
        ResponseCode::NoError
    );

    drop(squatters);
    daemon.wait_for_log("listening for DNS over UDP at 127.0.0.2:53");
    assert_eq!(
        host.ask("127.0.0.2:53", "web.test").response_code,
        ResponseCode::NoError
    );
    assert!(daemon.metrics().count("dnsebpf_bind_failures_total", &[]) >= 2);
}

#[test]
fn an_overlapping_instance_takes_over_the_hosts_port_with_no_loss() {
    let (old, upstream, host) = forwarding();
    upstream.respond(|request| Action::after(Duration::from_millis(100), request.default_reply()));
    let load = Load::start(&host, SERVER, 500, |n| format!("n{n}.test"));
    let new = start(&host, FORWARDING);
    new.wait_for_log("another instance holds");
    load.wait_for_more(200);
    assert!(old.stop().success());
    load.wait_for_more(200);
    load.finish().assert_all_answered();
    assert!(new.metrics().count("coredns_cache_misses_total", &[]) >= 200);
}
