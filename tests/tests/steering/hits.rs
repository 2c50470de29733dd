//! What the kernel answers by itself.

use std::time::Duration;

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::{CNAME, MX, NULL, PTR, SRV};
use nix::sys::socket::{setsockopt, sockopt};

const COOKIE: u16 = 10;

fn without_ttls(reply: &Message) -> Vec<(Name, RData)> {
    let records = reply.all_sections();
    records
        .map(|record| (record.name.clone(), record.data.clone()))
        .collect()
}

fn data_of_type(record_type: RecordType) -> RData {
    let target = dns_name("target.example.test");
    match record_type {
        RecordType::CNAME => RData::CNAME(CNAME(target)),
        RecordType::MX => RData::MX(MX::new(10, target)),
        RecordType::PTR => RData::PTR(PTR(target)),
        RecordType::SRV => RData::SRV(SRV::new(0, 5, 443, target)),
        RecordType::TXT => text_data(300),
        code => RData::Unknown {
            code,
            rdata: NULL::with(vec![0xc0, 0x0c, 0, 1]),
        },
    }
}

#[test]
fn any_type_denial_and_legal_name_is_answered_while_the_daemon_is_frozen() {
    use RecordType::*;
    let rig = Rig::new();
    rig.upstream.respond(|request| match request.record_type {
        A | AAAA | NS => request.default_reply(),
        other => request.answer(30, [data_of_type(other)]),
    });
    let pod = rig.pod();
    let daemon = rig.start(&[]);

    let longest = [63, 63, 63, 61].map(|length| "a".repeat(length)).join(".");
    let most_labels = ["b"; 127].join(".");
    let mut queries = [A, AAAA, CNAME, MX, NS, PTR, SRV, TXT, Unknown(65280)]
        .map(|kind| query("types.test", kind))
        .to_vec();
    queries.extend(
        ["nx.test", "x", ".", "_a._tcp.test", &longest, &most_labels].map(|name| query(name, A)),
    );
    let mut binary = query("binary.test", A);
    binary.queries[0].name =
        Name::from_labels([&b"\0.@[`{\xc1\xff "[..], b"test"]).expect("a legal name");
    queries.push(binary);

    let ask = |server, query: &Message| pod.exchange(Transport::Udp, server, query);
    let misses: Vec<_> = queries.iter().map(|query| ask(LOCAL_IP, query)).collect();
    assert_eq!(misses[9].response_code, ResponseCode::NXDomain);
    daemon.freeze();
    for (plain, miss) in queries.iter().zip(&misses) {
        let edns = with_edns(plain.clone(), 1232);
        let cookie = with_option(edns.clone(), COOKIE, b"8 bytes!");
        for query in [plain, &edns, &cookie] {
            for server in STEERED_IPS {
                let hit = ask(server, query);
                assert_eq!(hit.response_code, miss.response_code, "{query}");
                assert_eq!(without_ttls(&hit), without_ttls(miss), "{query}");
                assert_eq!(hit.edns.is_some(), query.edns.is_some(), "{query}");
            }
        }
    }
    daemon.thaw();
    assert_eq!(
        daemon.kernel_hits() as usize,
        queries.len() * 3 * STEERED_IPS.len()
    );
}

#[test]
fn the_questions_case_is_echoed_and_ttls_count_down() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    assert_eq!(pod.ask(LOCAL_IP, "case.test").answers[0].ttl, 30);
    daemon.freeze();
    assert_eq!(
        pod.ask(LOCAL_IP, "cAsE.TeSt").queries[0].name.to_ascii(),
        "cAsE.TeSt."
    );
    wait_until("the TTL to fall", || {
        pod.ask(LOCAL_IP, "case.test").answers[0].ttl < 29
    });
    assert_eq!(rig.cluster_dns.count("case.test"), 0);
}

#[test]
fn replies_of_up_to_1232_bytes_are_hits_and_the_clients_limit_holds() {
    let rig = Rig::new();
    rig.serve_sized_text();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    let fetch = |server, query: &Message| {
        let client = pod.connect(Transport::Udp, server).expect("a socket");
        client.send(query).expect("send");
        client.receive_bytes().expect("a reply")
    };
    let text = |size: usize| query(&format!("{size}.test"), RecordType::TXT);
    let overhead = fetch(LOCAL_IP, &with_edns(text(1000), 4096)).len() - 1000;
    let largest = text(1232 - overhead);
    fetch(LOCAL_IP, &with_edns(largest.clone(), 4096));

    for server in LOCAL_IPS {
        assert_eq!(fetch(server, &with_edns(largest.clone(), 1232)).len(), 1232);
        for (limit, query) in [
            (1231, with_edns(largest.clone(), 1231)),
            (512, largest.clone()),
        ] {
            let reply = fetch(server, &query);
            assert!(
                reply.len() <= limit,
                "{} bytes for a limit of {limit}",
                reply.len()
            );
            assert!(Message::from_vec(&reply).expect("a message").truncation);
        }
    }
    assert_eq!(daemon.kernel_hits(), 2);
}

/// A veth accepts a packet whose checksum is left to offload without looking at it, so the client
/// sits one hop behind the pod, as in a sandbox, and that hop finishes each reply's checksum.
#[test]
fn checksums_are_right_with_offload_on_and_off() {
    let rig = Rig::new();
    rig.serve_sized_text();
    let pod = rig.pod();
    let sandbox = pod.child("");
    pod.sysctl("net.ipv4.ip_forward", "1");
    pod.sysctl("net.ipv6.conf.all.forwarding", "1");
    pod.ip(&format!(
        "link add inner type veth peer name eth0 netns {}
         address add 10.244.99.1/24 dev inner
         address add fd00:10:244:99::1/64 dev inner nodad
         link set inner up",
        sandbox.netns_path()
    ));
    sandbox.ip("address add 10.244.99.2/24 dev eth0
         address add fd00:10:244:99::2/64 dev eth0 nodad
         link set eth0 up
         route add default via 10.244.99.1
         route add default via fd00:10:244:99::1");
    rig.ip(&format!("route add 10.244.99.0/24 via {} dev {} onlink\nroute add fd00:10:244:99::/64 via {} dev {1} onlink", pod.ip, pod.veth, pod.ip_v6));
    pod.sh("ethtool -K inner tx off rx off");
    sandbox.sh("ethtool -K eth0 rx off");
    let with_and_without_offload = |check: &dyn Fn()| {
        for offload in ["on", "off"] {
            pod.sh(&format!("ethtool -K eth0 tx {offload}"));
            check();
        }
    };

    let daemon = rig.start(&[]);
    with_and_without_offload(&|| {
        rig.assert_answerer(&sandbox, &STEERED_IPS, Answerer::Daemon);
        for size in [1, 2, 511, 1100] {
            let query = with_edns(query(&format!("{size}.test"), RecordType::TXT), 1232);
            for server in STEERED_IPS {
                assert_eq!(
                    sandbox.exchange(Transport::Udp, server, &query).answers[0].data,
                    text_data(size)
                );
            }
        }
    });
    assert_eq!(daemon.kernel_hits(), 2 * 4 * 4 - 4);
    daemon.kill();
    with_and_without_offload(&|| rig.assert_answerer(&sandbox, &LOCAL_IPS, Answerer::Fallback));
}

#[test]
fn every_query_of_a_segmented_send_is_answered() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    pod.ask(LOCAL_IP, "batch.test");
    let queries = [(); 3].map(|()| encode(&query("batch.test", RecordType::A)));
    let socket = pod.udp_socket(LOCAL_IP).expect("a socket");
    setsockopt(&socket, sockopt::UdpGsoSegment, &(queries[0].len() as i32)).expect("segmentation");
    let client = Client::Udp(socket).timeout(Duration::from_secs(10));
    client.send_bytes(&queries.concat()).expect("send");
    for query in &queries {
        assert_eq!(client.receive_bytes().expect("a reply")[..2], query[..2]);
    }
}

#[test]
fn each_packet_is_counted_under_one_outcome() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    for index in 0..30 {
        pod.ask(LOCAL_IP, &format!("{}.test", index % 10));
    }
    let other = daemon.packets("other_traffic");
    pod.ask(UPSTREAM, "other.test");
    assert!(daemon.packets("other_traffic") >= other + 2);
    assert_eq!(
        ["miss", "reply", "hit"].map(|outcome| daemon.packets(outcome)),
        [10, 10, 20]
    );
    assert_eq!(
        daemon.metrics().count("coredns_dns_requests_total", &[]),
        30
    );
}
