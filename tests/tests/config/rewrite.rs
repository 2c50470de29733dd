//! `rewrite`.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use hickory_proto::rr::rdata::{CNAME, SRV};

use super::{Served, outline};

#[test]
fn names_are_rewritten_and_mapped_back() {
    let served = Served::with(
        r"cache 30
        rewrite name exact.test real.test
        rewrite name suffix .old.test .new.test answer auto
        rewrite stop {
            name regex ^(.*)\.eu\.test\.$ eu-{1}.test
            answer name ^eu-(.*)\.test {1}.eu.test
        }
        rewrite continue name first.test second.test
        rewrite name second.test third.test
        rewrite name prefix raw.a raw.b
        rewrite name regex ^(x+)\.long\.test {1}{1}.test
        forward . UPSTREAM",
    );
    served
        .upstream
        .respond(|request| match request.record_type {
            RecordType::SRV => request.answer(
                30,
                [RData::SRV(SRV::new(0, 0, 80, dns_name("host.new.test")))],
            ),
            _ => request.default_reply(),
        });
    for (asked, sent, owner) in [
        ("exact.test", "real.test", "exact.test"),
        ("db.old.test", "db.new.test", "db.old.test"),
        ("db.eu.test", "eu-db.test", "db.eu.test"),
        ("first.test", "third.test", "first.test"),
        ("raw.a.test", "raw.b.test", "raw.b.test"),
        ("other.test", "other.test", "other.test"),
    ] {
        assert_eq!(
            served.every_way(asked, RecordType::A),
            format!("{owner}. A {}", mock_address(sent))
        );
        assert_eq!(served.upstream.count(sent), 1);
    }
    assert_eq!(
        served.every_way("_a.old.test", RecordType::SRV),
        "_a.old.test. SRV 0 0 80 host.old.test."
    );
    assert_eq!(
        outline(&served.ask(&format!("{}.long.test", "x".repeat(40)), RecordType::A)),
        "ServFail"
    );
}

#[test]
fn types_ttls_rcodes_and_aliases_are_rewritten() {
    let served = Served::with(
        "cache 300
        rewrite type ANY A
        rewrite ttl suffix .short.test -10
        rewrite ttl long.test 200-
        rewrite rcode nx.quiet.test NXDOMAIN NOERROR
        rewrite cname cdn.test mirror.test
        forward . UPSTREAM",
    );
    served
        .upstream
        .respond(|request| match request.name.as_str() {
            "www.test" => {
                let mut reply = request.answer(30, [RData::CNAME(CNAME(dns_name("cdn.test")))]);
                reply.add_answer(Record::from_rdata(
                    dns_name("cdn.test"),
                    30,
                    address_data(ip("10.0.0.1")),
                ));
                reply
            }
            _ => request.default_reply(),
        });
    assert_eq!(
        addresses(&served.ask("any.test", RecordType::ANY)),
        [mock_address("any.test")]
    );
    let ttl = |name| served.ask(name, RecordType::A).answers[0].ttl;
    assert_eq!(
        [ttl("a.short.test"), ttl("long.test"), ttl("other.test")],
        [10, 200, 30]
    );
    assert_eq!(served.every_way("nx.quiet.test", RecordType::A), "NoError");
    assert_eq!(served.every_way("nx.loud.test", RecordType::A), "NXDomain");
    let redirected = format!(
        "www.test. CNAME mirror.test., mirror.test. A {}",
        mock_address("mirror.test")
    );
    assert_eq!(served.every_way("www.test", RecordType::A), redirected);
}

#[test]
fn options_reach_the_upstream_and_a_clients_subnet_is_not_cached() {
    let served = Served::with(
        "cache 30
        rewrite continue edns0 local set 0xffee 0xabcd
        rewrite edns0 subnet set 16 56 revert
        forward . UPSTREAM",
    );
    for _ in 0..2 {
        let reply = served.ask("a.test", RecordType::A);
        assert_eq!(
            (addresses(&reply), &reply.edns),
            (vec![mock_address("a.test")], &None)
        );
    }
    let requests = served.upstream.requests_for("a.test");
    assert_eq!((requests.len(), served.daemon.kernel_hits()), (2, 0));
    let edns = requests[0].message.edns.as_ref().unwrap();
    assert_eq!(
        edns.option(EdnsCode::Unknown(0xffee)),
        Some(&EdnsOption::Unknown(0xffee, vec![0xab, 0xcd]))
    );
    let Some(EdnsOption::Subnet(subnet)) = edns.option(EdnsCode::Subnet) else {
        panic!("no subnet in {edns:?}")
    };
    assert_eq!(
        (subnet.addr(), subnet.source_prefix()),
        (ip("10.244.0.0"), 16)
    );
}
