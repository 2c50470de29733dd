//! `loadbalance`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::CNAME;

use super::Served;

const BACKENDS: [&str; 3] = ["10.0.0.1", "10.0.0.2", "10.1.0.3"];

/// The upstream answers with a CNAME and then the three backends.
fn served(node: Node, directive: &str) -> Served {
    let served = Served::on(node, &format!("{directive}\ncache 300\nforward . UPSTREAM"));
    served.upstream.respond(|request| {
        let target = dns_name("backends.test");
        let mut reply = request.answer(300, [RData::CNAME(CNAME(target.clone()))]);
        reply.add_answers(
            BACKENDS
                .map(|backend| Record::from_rdata(target.clone(), 300, address_data(ip(backend)))),
        );
        reply
    });
    served
}

/// The percentage of replies in which each backend came first.
fn first_places(served: &Served, transport: Transport, name: &str, queries: usize) -> [usize; 3] {
    let client = served.pod.connect(transport, LOCAL_IP).unwrap();
    let mut counts: BTreeMap<IpAddr, usize> = BTreeMap::new();
    for _ in 0..queries {
        let reply = client.exchange(&query(name, RecordType::A)).unwrap();
        assert_eq!(reply.answers[0].record_type(), RecordType::CNAME);
        let mut found = addresses(&reply);
        *counts.entry(found[0]).or_default() += 1;
        found.sort();
        assert_eq!(found, BACKENDS.map(ip));
    }
    BACKENDS.map(|backend| counts.get(&ip(backend)).unwrap_or(&0) * 100 / queries)
}

#[test]
fn round_robin_rotates_kernel_and_userspace_hits() {
    let served = served(Node::new(), "loadbalance");
    for (transport, queries) in [(Transport::Udp, 3001), (Transport::Tcp, 1500)] {
        let shares = first_places(&served, transport, "web.test", queries);
        assert!(
            shares.iter().all(|share| (25..=42).contains(share)),
            "{transport:?}: {shares:?}"
        );
    }
    assert_eq!(
        (
            served.daemon.kernel_hits(),
            served.upstream.count("web.test")
        ),
        (3000, 1)
    );
}

#[test]
fn weights_decide_who_comes_first() {
    let node = Node::new();
    node.write("/run/weights", "web.test\n10.0.0.1 1\n10.0.0.2 18\n");
    let served = served(node, "loadbalance weighted /run/weights");
    let shares = first_places(&served, Transport::Udp, "web.test", 1000);
    assert!((84..=95).contains(&shares[1]), "{shares:?}");
    assert_eq!(
        first_places(&served, Transport::Udp, "unlisted.test", 20),
        [100, 0, 0]
    );
    assert_eq!(served.daemon.kernel_hits(), 19);
}

#[test]
fn a_preferred_network_always_comes_first() {
    let served = served(
        Node::new(),
        "loadbalance round_robin {\n prefer 10.1.0.0/16\n}",
    );
    assert_eq!(
        first_places(&served, Transport::Udp, "web.test", 50),
        [0, 0, 100]
    );
}
