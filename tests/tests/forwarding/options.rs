//! The options that decide where a query goes, and the metrics that count it.

use std::net::SocketAddr;

use super::*;

#[test]
fn policies_share_queries_out() {
    for (policy, share) in [
        ("sequential", 60..=60),
        ("round_robin", 30..=30),
        ("random", 10..=50),
    ] {
        let rig = Rig::new(&format!("forward . U1 U2 {{\npolicy {policy}\n}}"));
        (0..60).for_each(|_| rig.assert_resolves("a.test"));
        let first = rig.first.count("a.test");
        assert!(
            share.contains(&first),
            "{policy} sent {first} of 60 to the first"
        );
    }
}

#[test]
fn the_first_line_that_matches_applies_but_for_its_exceptions() {
    let rig = Rig::new("forward corp.test U1 {\nexcept public.corp.test\n}\nforward . U2");
    for (name, counts) in [
        ("a.corp.test", (1, 0)),
        ("a.public.corp.test", (0, 1)),
        ("a.test", (0, 1)),
    ] {
        rig.assert_resolves(name);
        assert_eq!(
            (rig.first.count(name), rig.second.count(name)),
            counts,
            "{name}"
        );
    }
}

#[test]
fn denials_can_go_on_to_another_line_or_upstream() {
    let nxdomain: fn(&Request) -> Message = |request| request.nxdomain(30);
    let nodata: fn(&Request) -> Message = |request| request.nodata(30);
    for (directives, passed, kept) in [
        (
            "forward . U1 {\nnext NXDOMAIN\n}\nforward . U2",
            nxdomain,
            nodata,
        ),
        (
            "forward . U1 {\nnext_on_nodata\n}\nforward . U2",
            nodata,
            nxdomain,
        ),
        (
            "forward . U1 U2 {\npolicy sequential\nfailover NXDOMAIN\n}",
            nxdomain,
            nodata,
        ),
    ] {
        let rig = Rig::new(directives);
        rig.first.respond(passed);
        rig.assert_resolves("passed.test");
        rig.first.respond(kept);
        assert!(rig.ask("kept.test").answers.is_empty(), "{directives}");
    }
}

#[test]
fn the_transport_follows_the_client_unless_an_option_says_otherwise() {
    use Transport::{Tcp, Udp};
    for (options, expected) in [
        ("", [Udp, Tcp]),
        ("prefer_udp", [Udp, Udp]),
        ("force_tcp", [Tcp, Tcp]),
        ("prefer_udp\nforce_tcp", [Tcp, Tcp]),
    ] {
        let rig = Rig::new(&format!("forward . {UPSTREAM_V6} {{\n{options}\n}}"));
        for transport in [Udp, Tcp] {
            assert_resolved(
                &rig.exchange(transport, &query("a.test", RecordType::A)),
                "a.test",
            );
        }
        let used: Vec<_> = rig
            .first
            .requests_for("a.test")
            .iter()
            .map(|request| request.transport)
            .collect();
        assert_eq!(used, expected, "{options}");
    }
}

#[test]
fn queries_over_max_concurrent_are_refused() {
    let rig = Rig::new("forward . U1 {\nmax_concurrent 2\n}");
    rig.first
        .respond(|request| Action::after(SECOND / 2, request.default_reply()));
    let client = rig.node.connect(Transport::Udp, NODE_IP).unwrap();
    for n in 0..5 {
        client
            .send(&query(&format!("n{n}.test"), RecordType::A))
            .unwrap();
    }
    let codes: Vec<_> = (0..5)
        .map(|_| client.receive().unwrap().response_code)
        .collect();
    assert_eq!(codes[..3], [ResponseCode::Refused; 3]);
    assert_eq!(codes[3..], [ResponseCode::NoError; 2]);
    let rejects = rig
        .daemon
        .metrics()
        .count("coredns_forward_max_concurrent_rejects_total", &[]);
    assert_eq!(rejects, 3);
    rig.assert_resolves("later.test");
}

#[test]
fn max_connect_attempts_ends_a_query_early() {
    let rig = Rig::new("forward . U1:54 U2 {\npolicy sequential\nmax_connect_attempts 1\n}");
    assert_eq!(rig.ask("a.test").response_code, ResponseCode::ServFail);
    assert_eq!(rig.second.count("a.test"), 0);
    rig.daemon.wait_for_log("Connection refused");
}

#[test]
fn metrics_have_coredns_names_and_labels() {
    let rig = Rig::new("forward . U1 {\nforce_tcp\n}");
    for name in ["a.test", "b.test", "nx.test"] {
        rig.ask(name);
    }
    let metrics = rig.daemon.metrics();
    let count = |name, label| {
        metrics.count(
            name,
            &[("proxy_name", "forward"), ("to", "198.51.100.1:53"), label],
        )
    };
    let requests = "coredns_proxy_request_duration_seconds_count";
    let probes = rig.first.count("cluster.local") as u64;
    assert_eq!(count(requests, ("rcode", "NOERROR")), 2);
    assert_eq!(count(requests, ("rcode", "NXDOMAIN")), 1);
    assert_eq!(
        count("coredns_proxy_conn_cache_misses_total", ("proto", "tcp")),
        1
    );
    assert_eq!(
        count("coredns_proxy_conn_cache_hits_total", ("proto", "tcp")),
        2 + probes
    );
}

#[test]
fn queries_and_probes_come_from_the_source_address() {
    let node = Node::new();
    let (upstream, source) = (node.upstream(), ip("192.0.2.77"));
    node.ip(&format!("address add {source}/24 dev eth0"));
    let options = format!("source_address {source}\nhealth_check 10ms");
    let lines = format!("forward own.test U1 {{\n{options}\n}}\nforward . U1");
    let _daemon = start_daemon(&node, &lines);
    for transport in TRANSPORTS {
        for (name, from) in [("a.own.test", source), ("a.test", NODE_IP)] {
            assert_resolved(
                &node.exchange(transport, NODE_IP, &query(name, RecordType::A)),
                name,
            );
            let seen = upstream.requests_for(name).pop().unwrap();
            assert_eq!((seen.transport, seen.source.ip()), (transport, from));
        }
    }
    upstream.go_silent();
    let client = node.connect(Transport::Udp, NODE_IP).unwrap();
    client.send(&query("b.own.test", RecordType::A)).unwrap();
    let check = wait_for("a health check", || upstream.requests_for(".").pop());
    assert_eq!(check.source.ip(), source);
}

#[test]
fn an_upstream_may_be_link_local_or_named_as_on_the_host() {
    let node = Node::new();
    let upstream = node.upstream();
    let link = node
        .outside()
        .sh(&format!("ip -o address show to {GATEWAY}"));
    let device = link.split_whitespace().nth(1).unwrap();
    (node.outside()).ip(&format!("address add fe80::53/64 dev {device} nodad"));
    node.ip("address add fe80::2/64 dev eth0 nodad");
    let index: u32 = link.split(':').next().unwrap().parse().unwrap();
    let scoped: SocketAddr = format!("[fe80::53%{index}]:53").parse().unwrap();
    let on_link = MockDns::start(node.outside(), scoped);
    let second = MockDns::start(node.outside(), UPSTREAM_2);
    upstream.respond(|request| match request.name.as_str() {
        "unbound.lan.test" => request.address(30, UPSTREAM_2),
        _ => request.nxdomain(30),
    });
    node.write(
        "/etc/hosts",
        format!("{UPSTREAM_2} listed\n{NODE_IP} node-1\n"),
    );
    node.write(
        "/etc/resolv.conf",
        format!("search lan.test\nnameserver {UPSTREAM}\n"),
    );
    let daemon = start_daemon(
        &node,
        "forward link.test fe80::53%absent0 fe80::53%eth0\nforward listed.test listed:53\n\
         forward searched.test unbound\nhealth node-1:8080\n\
         log . \"{name} {/forward/upstream} {/log/class} {/log/type}\"",
    );
    daemon.wait_for_log("there is no interface `absent0`");
    for (name, mock) in [
        ("link.test", &on_link),
        ("listed.test", &second),
        ("searched.test", &second),
    ] {
        assert_resolved(&node.ask(NODE_IP, name), name);
        assert_eq!(mock.count(name), 1);
    }
    node.ask(NODE_IP, "nx.listed.test");
    daemon.wait_for_log(&format!("searched.test. {UPSTREAM_2}:53 success NOERROR"));
    daemon.wait_for_log(&format!("nx.listed.test. {UPSTREAM_2}:53 denial NXDOMAIN"));
    wait_until("/health", || {
        node.http_get((NODE_IP, 8080), "/health").is_ok()
    });
    assert!(node.tcp_stream("127.0.0.1:8080").is_err());
}

#[test]
fn a_named_upstream_is_found_by_a_slow_resolver_and_in_the_family_that_has_a_route() {
    let node = Node::new();
    node.ip("route delete default");
    let upstream = node.upstream();
    let resolver = MockDns::start(node.outside(), GATEWAY);
    resolver.respond(|request| match request.record_type {
        RecordType::A => Action::after(SECOND * 3 / 5, request.address(30, UPSTREAM)),
        _ => request.address(30, UPSTREAM_V6).into(),
    });
    node.write(
        "/etc/hosts",
        format!("{UPSTREAM} listed\n{UPSTREAM_V6} listed\n"),
    );
    let _daemon = start_daemon(
        &node,
        &format!("forward listed.test listed\nforward . dns.test {{\nresolver {GATEWAY}\n}}"),
    );
    for name in ["listed.test", "a.test"] {
        assert_resolved(&node.ask(NODE_IP, name), name);
        assert!(upstream.requests_for(name)[0].source.is_ipv6());
    }
}
