//! `template`, `whoami`, `dns64`, `bufsize`, `nsid` and `chaos`, and an upstream that is given by name.

use dnsebpf_tests::*;
use hickory_proto::rr::DNSClass;

use super::{Served, outline};

#[test]
fn templates_answer_ahead_of_hosts_and_upstreams() {
    let served = Served::with(
        r#"cache 30
        template IN A ip.test {
            match ^(?P<a>[0-9]+)-(?P<b>[0-9]+)[.]
            answer "{{ .Name }} 60 IN A 10.0.{{ .Group.a }}.{{ .Group.b }}"
            fallthrough
        }
        template IN ANY alias.test {
            answer "{{ .Name }} 60 IN CNAME target.test."
        }
        template ANY ANY blocked.test {
            match ^ads
            rcode NXDOMAIN
            authority "{{ .Zone }} 60 IN SOA ns.test. admin.test. (1 60 60 60 60)"
        }
        template ANY ANY filtered.test {
            rcode REFUSED
            ederror 15 "not here"
        }
        template ANY AAAA
        hosts {
            10.9.9.9 1-2.ip.test plain.ip.test
            fallthrough
        }
        forward . UPSTREAM"#,
    );
    let chased = format!(
        "alias.test. CNAME target.test., target.test. A {}",
        mock_address("target.test")
    );
    for (name, record_type, expected) in [
        ("1-2.ip.test", RecordType::A, "1-2.ip.test. A 10.0.1.2"),
        ("plain.ip.test", RecordType::A, "plain.ip.test. A 10.9.9.9"),
        ("alias.test", RecordType::A, &chased),
        ("ads.blocked.test", RecordType::TXT, "NXDomain"),
        ("outside.test", RecordType::AAAA, "NoError"),
    ] {
        assert_eq!(served.every_way(name, record_type), expected);
        assert_eq!(served.upstream.count(name), 0);
    }
    for name in ["1-999.ip.test", "unmatched.blocked.test"] {
        assert_eq!(outline(&served.ask(name, RecordType::A)), "ServFail");
    }
    assert!(
        served
            .pod
            .sh(&format!("dig @{LOCAL_IP} filtered.test"))
            .contains("EDE: 15 (Blocked): (not here)")
    );
    let metrics = served.daemon.metrics();
    assert_eq!(
        metrics.count(
            "coredns_template_rr_failures_total",
            &[("section", "answer")]
        ),
        1
    );
    assert_eq!(
        metrics.count(
            "coredns_template_matches_total",
            &[("zone", "ip.test."), ("type", "A")]
        ),
        2
    );
}

#[test]
fn an_answer_that_depends_on_the_client_is_never_shared() {
    let served = Served::with(
        r#"cache 30
        template IN A me.test {
            answer "{{ .Name }} 60 IN A {{ .Remote }}"
        }
        template IN A alias.test {
            answer "{{ .Name }} 60 IN CNAME me.test."
        }
        rewrite name renamed.test me.test
        whoami"#,
    );
    let neighbour = served.node.pod();
    wait_until("the neighbour is served", || {
        let client = neighbour.connect(Transport::Udp, LOCAL_IP).unwrap();
        client
            .exchange(&query("me.test", RecordType::A))
            .is_ok_and(|reply| !reply.answers.is_empty())
    });
    for pod in [&served.pod, &neighbour, &served.pod] {
        for name in ["me.test", "alias.test", "renamed.test"] {
            assert_eq!(addresses(&pod.ask(LOCAL_IP, name)), [pod.ip], "{name}");
        }
        let reply = pod.ask(LOCAL_IP, "who.test");
        assert_eq!(reply.additionals[0].data, address_data(pod.ip));
        assert_eq!(reply.additionals[1].name, dns_name("_udp.who.test"));
    }
    assert_eq!(served.daemon.kernel_hits(), 0);
}

#[test]
fn dns64_translates_for_ipv6_clients_only() {
    let served = Served::with("dns64\ncache 30\nforward . UPSTREAM");
    served.upstream.respond(
        |request| match (request.name.as_str(), request.record_type) {
            ("v4.test", RecordType::A) => request.address(30, ip("192.0.2.33")),
            ("v4.test", _) => request.nodata(30),
            _ => request.default_reply(),
        },
    );
    let ask = |server, name| {
        outline(
            &served
                .pod
                .exchange(Transport::Udp, server, &query(name, RecordType::AAAA)),
        )
    };
    for _ in 0..2 {
        assert_eq!(ask(LOCAL_IP, "v4.test"), "NoError");
        assert_eq!(
            ask(LOCAL_IP_V6, "v4.test"),
            "v4.test. AAAA 64:ff9b::c000:221"
        );
        assert_eq!(ask(LOCAL_IP_V6, "nx.test"), "NXDomain");
        assert_eq!(
            ask(LOCAL_IP_V6, "both.test"),
            format!("both.test. AAAA {}", mock_address_v6("both.test"))
        );
    }
    assert_eq!(
        (
            served.upstream.count("v4.test"),
            served.daemon.kernel_hits()
        ),
        (2, 2)
    );
}

#[test]
fn bufsize_limits_every_udp_reply() {
    let served = Served::with("bufsize 600\ncache 30\nforward . UPSTREAM");
    served.upstream.respond(|request| {
        request.answer(
            30,
            [text_data(if request.name == "big.test" {
                700
            } else {
                400
            })],
        )
    });
    let ask = |transport, name| {
        served.pod.exchange(
            transport,
            LOCAL_IP,
            &with_edns(query(name, RecordType::TXT), 4096),
        )
    };
    for _ in 0..2 {
        assert!(ask(Transport::Udp, "big.test").truncation);
        let small = ask(Transport::Udp, "small.test");
        assert_eq!((small.answers.len(), small.max_payload()), (1, 600));
        assert_eq!(ask(Transport::Tcp, "big.test").answers.len(), 1);
    }
    assert_eq!(served.daemon.kernel_hits(), 1);
}

#[test]
fn nsid_and_chaos_name_the_server() {
    let served = Served::with("nsid node one\nchaos v1 b a\ncache 30\nforward . UPSTREAM");
    served.every_way("a.test", RecordType::A);
    let dig = |flag: &str| served.pod.sh(&format!("dig @{LOCAL_IP} {flag} a.test"));
    assert!(dig("+nsid").contains("(\"node one\")"));
    assert!(!dig("+nonsid").contains("NSID"));
    assert_eq!(served.upstream.count("a.test"), 1);

    let chaos = |name| {
        let mut query = query(name, RecordType::TXT);
        query.queries[0].query_class = DNSClass::CH;
        outline(&served.pod.exchange(Transport::Udp, LOCAL_IP, &query))
    };
    assert_eq!(chaos("VERSION.bind"), "version.bind. TXT v1");
    assert_eq!(
        chaos("authors.bind"),
        "authors.bind. TXT a, authors.bind. TXT b"
    );
    assert_eq!(
        outline(&served.ask("version.bind", RecordType::TXT)),
        "NoError"
    );
}

#[test]
fn an_upstream_may_be_named_by_a_host_name() {
    let node = Node::new();
    let resolver = MockDns::start(node.outside(), UPSTREAM_2);
    resolver.respond(|request| request.address(30, UPSTREAM));
    let served = Served::on(
        node,
        &format!("forward . dns.corp.test {{\n resolver {UPSTREAM_2}\n}}"),
    );
    assert_eq!(
        addresses(&served.ask("a.test", RecordType::A)),
        [mock_address("a.test")]
    );
    assert!(resolver.count("dns.corp.test") > 0 && resolver.count("a.test") == 0);
}
