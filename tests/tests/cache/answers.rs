//! What is cached, for how long, and what each client is sent.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use dnsebpf_tests::*;
use hickory_proto::rr::DNSClass;
use hickory_proto::rr::rdata::CNAME;

use crate::{Setup, a, corefile, outlive};

fn numbered(count: u8) -> impl Iterator<Item = RData> {
    (0..count).map(|host| address_data(Ipv4Addr::new(10, 0, 0, host).into()))
}

fn with_edns_option(message: Message, code: u16, data: &[u8]) -> Message {
    with_option(with_edns(message, 1232), code, data)
}

#[test]
fn both_families_and_both_addresses_share_one_cache() {
    let (local, cluster) = (
        format!("{LOCAL_IP},{LOCAL_IP_V6}"),
        format!("{CLUSTER_IP},{CLUSTER_IP_V6}"),
    );
    let setup = Setup::with(
        &corefile("cache 30"),
        &["--local-ip", &local, "--cluster-dns", &cluster],
    );
    for server in STEERED_IPS {
        for transport in TRANSPORTS {
            let reply = setup.pod.exchange(transport, server, &a("web.test"));
            assert_eq!(addresses(&reply), [mock_address("web.test")]);
        }
    }
    assert_eq!(
        addresses(&setup.node.ask(LOCAL_IP, "web.test")),
        [mock_address("web.test")]
    );
    assert_eq!(setup.upstream.count("web.test"), 1);
    assert_eq!(setup.daemon.kernel_hits(), 4);
}

#[test]
fn a_denial_is_capped_and_then_gives_way_to_the_new_record() {
    let setup = Setup::new("cache {\nsuccess 100 20\ndenial 100 2\n}");
    setup.upstream.respond(|request| request.nxdomain(30));
    let miss = setup.ask("db-0.test");
    assert_eq!(
        (miss.response_code, miss.authorities[0].ttl),
        (ResponseCode::NXDomain, 2)
    );
    assert_eq!(
        setup.kernel_hit(&a("db-0.test")).response_code,
        ResponseCode::NXDomain
    );

    setup.upstream.reset();
    assert_eq!(setup.ask("counts-down.test").answers[0].ttl, 20);
    outlive(2);
    assert_eq!(
        addresses(&setup.ask("db-0.test")),
        [mock_address("db-0.test")]
    );
    for reply in [
        setup.kernel_hit(&a("counts-down.test")),
        setup.tcp(&a("counts-down.test")),
    ] {
        assert!((1..=18).contains(&reply.answers[0].ttl), "{reply}");
    }
}

#[test]
fn only_what_is_safe_to_repeat_is_cached() {
    let setup = Setup::new("cache 30 {\ndisable success off.test\n}");
    setup
        .upstream
        .respond(|request| match request.name.as_str() {
            "nodata.test" => request.nodata(30),
            "servfail.test" => request.empty(ResponseCode::ServFail),
            "refused.test" => request.empty(ResponseCode::Refused),
            "no-soa.test" => request.empty(ResponseCode::NXDomain),
            _ => request.default_reply(),
        });
    for (name, rcode, is_cached) in [
        ("nodata.test", ResponseCode::NoError, true),
        ("servfail.test", ResponseCode::ServFail, true),
        ("nx.off.test", ResponseCode::NXDomain, true),
        ("refused.test", ResponseCode::Refused, false),
        ("no-soa.test", ResponseCode::NXDomain, false),
        ("a.off.test", ResponseCode::NoError, false),
    ] {
        assert_eq!(setup.ask(name).response_code, rcode, "{name}");
        let asked = setup.upstream.count(name);
        assert_eq!(setup.ask(name).response_code, rcode, "{name}");
        assert_eq!(setup.upstream.count(name) == asked, is_cached, "{name}");
    }
}

#[test]
fn keepttl_stops_the_countdown_in_both_tiers() {
    let setup = Setup::new("cache 20 {\nkeepttl\n}");
    setup.ask("web.test");
    outlive(1);
    assert_eq!(setup.kernel_hit(&a("web.test")).answers[0].ttl, 20);
    assert_eq!(setup.tcp(&a("web.test")).answers[0].ttl, 20);
}

#[test]
fn a_small_client_gets_the_whole_records_that_fit() {
    let setup = Setup::new("cache 30");
    setup
        .upstream
        .respond(|request| request.answer(30, numbered(42)));
    assert_eq!(setup.udp(&with_edns(a("big.test"), 1232)).answers.len(), 42);

    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    client.send(&a("big.test")).unwrap();
    let bytes = client.receive_bytes().unwrap();
    let plain = Message::from_vec(&bytes).unwrap();
    assert!(
        (512 - 15..=512).contains(&bytes.len()),
        "{} bytes",
        bytes.len()
    );
    assert!(plain.truncation && plain.edns.is_none());
    assert_eq!(plain.answers.len(), 30);

    assert_eq!(setup.tcp(&a("big.test")).answers.len(), 42);
    assert_eq!(setup.upstream.count("big.test"), 1);
}

#[test]
fn class_do_and_cd_are_told_apart() {
    let setup = Setup::new("cache 30");
    setup.upstream.respond(|request| {
        let asked = &request.message;
        let dnssec_ok = asked
            .edns
            .as_ref()
            .is_some_and(|edns| edns.flags().dnssec_ok);
        let address = Ipv4Addr::new(10, 0, dnssec_ok.into(), asked.checking_disabled.into());
        match asked.queries[0].query_class {
            DNSClass::IN => request.address(30, address.into()),
            _ => request.nxdomain(30),
        }
    });
    let mut chaos = a("key.test");
    chaos.queries[0].query_class = DNSClass::CH;
    for _miss_then_hit in 0..2 {
        assert_eq!(setup.udp(&chaos).response_code, ResponseCode::NXDomain);
        for [dnssec_ok, unchecked] in [[false, true], [true, true], [false, false], [true, false]] {
            let mut query = with_edns(a("key.test"), 1232);
            query.edns.as_mut().unwrap().set_dnssec_ok(dnssec_ok);
            query.metadata.checking_disabled = unchecked;
            let expected = Ipv4Addr::new(10, 0, dnssec_ok.into(), unchecked.into());
            assert_eq!(addresses(&setup.udp(&query)), [IpAddr::from(expected)]);
        }
    }
    assert_eq!(setup.daemon.kernel_hits(), 4);
}

#[test]
fn the_first_client_decides_nothing_for_later_ones() {
    let setup = Setup::new("cache 30");
    setup.upstream.respond(|request| {
        if !request.message.recursion_desired {
            return request.empty(ResponseCode::NoError);
        }
        let mut reply = with_edns_option(request.default_reply(), 10, &[7; 16]);
        reply.metadata.authentic_data = request.message.authentic_data;
        reply
    });
    let mut first = with_edns_option(a("signed.test"), 10, &[1; 8]);
    first.metadata.recursion_desired = false;
    assert!(!setup.udp(&first).authentic_data);

    let mut second = with_edns_option(a("SiGnEd.TeSt"), 10, &[2; 8]);
    second.metadata.authentic_data = true;
    for reply in [setup.kernel_hit(&second), setup.tcp(&second)] {
        assert!(reply.authentic_data && reply.recursion_desired && !reply.authoritative);
        assert_eq!(addresses(&reply), [mock_address("signed.test")]);
        assert!(reply.queries[0].name.eq_case(&dns_name("SiGnEd.TeSt")));
        assert!(
            reply.edns.as_ref().unwrap().options().as_ref().is_empty(),
            "{reply}"
        );
    }
}

#[test]
fn an_answer_for_one_subnet_is_not_given_to_another_client() {
    let setup = Setup::new("cache 30");
    let tailored = with_edns_option(a("cdn.test"), 8, &[0, 1, 24, 0, 192, 0, 2]);
    setup
        .upstream
        .respond(|request| request.address(30, ip("10.9.9.9")));
    assert_eq!(addresses(&setup.udp(&tailored)), [ip("10.9.9.9")]);
    setup.upstream.reset();
    assert_eq!(
        addresses(&setup.ask("cdn.test")),
        [mock_address("cdn.test")]
    );
}

#[test]
fn kernel_hits_rotate_addresses_behind_their_cname() {
    const HITS: usize = 3000;
    let setup = Setup::new("cache 300\nloadbalance");
    setup.upstream.respond(|request| {
        let target = dns_name("backends.example");
        let mut reply = request.answer(300, [RData::CNAME(CNAME(target.clone()))]);
        reply.add_answers(numbered(3).map(|data| Record::from_rdata(target.clone(), 300, data)));
        reply
    });
    setup.ask("headless.test");
    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let mut firsts = HashMap::<IpAddr, usize>::new();
    for _ in 0..HITS {
        let reply = client.exchange(&a("headless.test")).unwrap();
        assert_eq!(reply.answers[0].record_type(), RecordType::CNAME);
        *firsts.entry(addresses(&reply)[0]).or_default() += 1;
    }
    assert_eq!(setup.daemon.kernel_hits(), HITS as u64);
    assert_eq!(firsts.len(), 3);
    assert!(
        firsts
            .values()
            .all(|times| (25..=42).contains(&(times * 100 / HITS))),
        "{firsts:?}"
    );
}

#[test]
fn local_answers_reach_the_kernel_without_a_cache() {
    let setup = Setup::new("hosts /run/none {\n10.1.1.1 db.corp.test\nttl 60\nfallthrough\n}");
    let no_data = query("db.corp.test", RecordType::AAAA);
    setup.ask("db.corp.test");
    setup.udp(&no_data);
    outlive(1);
    let hit = setup.kernel_hit(&a("db.corp.test"));
    assert_eq!(
        (addresses(&hit), hit.answers[0].ttl),
        (vec![ip("10.1.1.1")], 60)
    );
    let hit = setup.kernel_hit(&no_data);
    assert_eq!(
        (hit.response_code, hit.answers.len()),
        (ResponseCode::NoError, 0)
    );
    assert_eq!(setup.upstream.count("db.corp.test"), 0);

    setup.ask("web.test");
    setup.ask("web.test");
    assert_eq!(setup.upstream.count("web.test"), 2);
}

#[test]
fn a_thousand_identical_misses_share_one_upstream_query() {
    const CLIENTS: u16 = 10;
    const EACH: u16 = 100;
    let setup = Setup::new("cache 30");
    setup
        .upstream
        .respond(|request| Action::after(Duration::from_millis(200), request.default_reply()));
    let connect = |_| setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let clients: Vec<Client> = (0..CLIENTS).map(connect).collect();
    let mut question = a("stampede.test");
    for client in &clients {
        for id in 0..EACH {
            question.metadata.id = id;
            client.send(&question).unwrap();
        }
    }
    for client in &clients {
        let replies = (0..EACH).map(|_| client.receive().unwrap());
        let right = replies.filter(|reply| addresses(reply) == [mock_address("stampede.test")]);
        let mut ids: Vec<u16> = right.map(|reply| reply.id).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..EACH));
    }
    // If the daemon waits for a core, part of the burst takes the fallback to the same upstream.
    let mut asked = setup.upstream.requests_for("stampede.test");
    asked.retain(|request| request.source.ip() != setup.pod.ip);
    assert_eq!(asked.len(), 1);
    assert!(setup.count("dnsebpf_coalesced_queries_total", &[]) > 0);
}

#[test]
fn a_loop_of_cnames_fails_without_waiting_for_itself() {
    let template =
        |from, to| format!("template IN A {from} {{\nanswer \"{from}. 60 IN CNAME {to}.\"\n}}\n");
    let setup = Setup::new(&format!(
        "cache 30\n{}{}",
        template("a.test", "b.test"),
        template("b.test", "a.test")
    ));
    assert!(addresses(&setup.ask("a.test")).is_empty());
    assert_eq!(
        addresses(&setup.ask("web.test")),
        [mock_address("web.test")]
    );
}
