//! One client cannot use up the daemon.

use std::io::Write;
use std::net::TcpStream;

use dnsebpf_tests::*;

use crate::{Setup, a};

const MIB: u64 = 1 << 20;

impl Setup {
    fn wait_for_hooks(&self, pods: u64) {
        wait_until("the hooks", || {
            self.count("dnsebpf_pod_interfaces", &[("hooked", "true")]) == pods
        });
    }
}

#[test]
fn a_flood_at_a_silent_upstream_is_refused_and_its_neighbour_answered() {
    let setup = Setup::new("cache 30\nerrors");
    setup.upstream.respond(|request| {
        if request.name.starts_with("flood") {
            Action::Silence
        } else {
            request.default_reply().into()
        }
    });
    setup.ask("cached.test");
    let neighbour = setup.node.pod();
    setup.wait_for_hooks(2);

    let flood = Load::start(&setup.pod, LOCAL_IP, 5000, |n| format!("flood{n}.test"));
    let quiet = Load::start(&neighbour, LOCAL_IP, 10, |n| format!("quiet{n}.test"));
    let mut peak = 0;
    for _ in 0..6 {
        flood.wait_for_more(5000);
        peak = peak.max(setup.daemon.memory().total());
    }
    assert_eq!(
        addresses(&setup.tcp(&a("cached.test"))),
        [mock_address("cached.test")]
    );
    let quiet = quiet.finish();
    let overflowed = setup.count("dnsebpf_dropped_queries_total", &[("reason", "overflow")]);
    println!("neighbour: {quiet}; the socket overflowed by {overflowed}");
    quiet.assert_all_answered();
    let flood = flood.finish();
    println!("peak memory {} KiB; flood: {flood}", peak >> 10);

    assert!(peak < 48 * MIB, "{} MiB", peak / MIB);
    let refused = flood
        .failed
        .iter()
        .filter(|&&code| code == ResponseCode::Refused)
        .count();
    let metrics = setup.daemon.metrics();
    // A machine too busy to refuse them all discards some instead.
    let shed = metrics.count("dnsebpf_dropped_queries_total", &[]) as usize;
    assert!(refused > 0 && refused + shed > flood.sent / 2, "{flood}");
    let named = metrics.count(
        "dnsebpf_client_refused_queries_total",
        &[("interface", &setup.pod.veth)],
    );
    assert!(named >= refused as u64);
    assert_eq!(metrics.count("dnsebpf_refused_queries_total", &[]), named);
    assert!(
        setup.daemon.log().lines().count() < 400,
        "errors are not rate-limited"
    );
}

#[test]
fn a_flood_of_new_names_leaves_a_neighbours_in_the_kernel() {
    // With this limit both caches hold a few thousand names.
    let setup = Setup::with(
        &crate::corefile("cache {\nsuccess 9984 3600 600\n}"),
        &["--memory-limit", "16Mi"],
    );
    let flooder = setup.node.pod();
    setup.wait_for_hooks(2);
    let hot = || (0..100).map(|n| format!("hot{n}.test"));
    for _ in 0..10 {
        hot().for_each(|name| drop(setup.ask(&name)));
    }

    let client = flooder.connect(Transport::Udp, LOCAL_IP).unwrap();
    for n in 0..12_000 {
        client.exchange(&a(&format!("flood{n}.test"))).unwrap();
    }
    assert!(setup.count("coredns_cache_evictions_total", &[]) > 7000);
    let before = setup.daemon.kernel_hits();
    hot().for_each(|name| drop(setup.ask(&name)));
    assert_eq!(setup.daemon.kernel_hits() - before, 100);
}

#[test]
fn a_flood_that_outruns_the_daemon_loses_only_its_own_queries() {
    // The dataplane would send queries past a frozen daemon.
    let setup = Setup::with(&crate::corefile("cache 30"), &["--dataplane", "off"]);
    let neighbour = setup.node.pod();
    let connect = |pod: &Pod| pod.connect(Transport::Udp, NODE_IP).unwrap();
    let (flooder, quiet) = (connect(&setup.pod), connect(&neighbour));

    // Until the node knows a pod's MAC address, it queues only so many packets.
    for client in [&flooder, &quiet] {
        client.exchange(&a("web.test")).unwrap();
    }

    // Just short of what the socket holds.
    let backlog: Vec<_> = (0..2000)
        .map(|n| encode(&a(&format!("flood{n}.test"))))
        .collect();
    setup.daemon.freeze();
    for (n, packet) in backlog.iter().enumerate() {
        flooder.send_bytes(packet).unwrap();
        if n % 100 == 0 {
            quiet.send(&a(&format!("quiet{n}.test"))).unwrap();
        }
    }
    setup.daemon.thaw();
    for _ in 0..20 {
        assert_eq!(addresses(&quiet.receive().unwrap()).len(), 1);
    }
    assert!(setup.count("dnsebpf_dropped_queries_total", &[("reason", "shed")]) > 1000);
}

#[test]
fn new_names_stay_within_the_budget_and_spare_a_hot_one() {
    let corefile = crate::corefile("cache 600 {\nsuccess 1000000\n}");
    let setup = Setup::with(&corefile, &["--memory-limit", "24Mi"]);
    setup
        .upstream
        .respond(|request| request.answer(600, [text_data(1000)]));
    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let ask = |name: &str| {
        client
            .exchange(&with_edns(query(name, RecordType::TXT), 1232))
            .unwrap()
    };
    for n in 0..4000 {
        assert_eq!(ask(&format!("n{n}.test")).answers.len(), 1);
        if n % 50 == 0 {
            ask("hot.test");
        }
    }
    let metrics = setup.daemon.metrics();
    let [used, limit] =
        ["dnsebpf_cache_bytes", "dnsebpf_cache_limit_bytes"].map(|name| metrics.count(name, &[]));
    assert!(
        limit == 2 * MIB && (limit / 2..=limit).contains(&used),
        "{used} of {limit}"
    );
    assert!(metrics.count("coredns_cache_evictions_total", &[]) > 2000);
    assert_eq!(setup.upstream.count("hot.test"), 1);
}

#[test]
fn idle_and_slow_connections_starve_nobody() {
    let corefile = crate::corefile("cache 30\ntimeouts {\nread 1m\nidle 1m\n}");
    let setup = Setup::with(&corefile, &["--memory-limit", "24Mi"]);
    let neighbour = setup.node.pod();
    setup.wait_for_hooks(2);
    let early = neighbour.connect(Transport::Tcp, LOCAL_IP).unwrap();
    early.exchange(&a("early.test")).unwrap();

    let hoard = |_| {
        let mut stream = setup.pod.tcp_stream(LOCAL_IP).unwrap();
        stream.write_all(&[0]).unwrap();
        stream
    };
    let _hoard: Vec<TcpStream> = (0..300).map(hoard).collect();
    assert_eq!(
        addresses(&setup.tcp(&a("own.test"))),
        [mock_address("own.test")]
    );
    let late = neighbour.connect(Transport::Tcp, LOCAL_IP).unwrap();
    for client in [early, late] {
        assert_eq!(
            addresses(&client.exchange(&a("web.test")).unwrap()),
            [mock_address("web.test")]
        );
    }
    assert!(setup.count("dnsebpf_tcp_connections", &[]) <= 128);
    assert!(setup.count("dnsebpf_tcp_connections_evicted_total", &[]) >= 300 - 128);
}

#[test]
fn ten_thousand_entries_take_under_four_mebibytes() {
    let setup = Setup::new("cache 600");
    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let ask = |n| {
        client
            .exchange(&a(&format!("service-{n}.default.svc.cluster.local")))
            .unwrap()
    };
    setup
        .upstream
        .respond(|request| request.address(600, ip("10.0.0.1")));
    ask(0);
    let before = setup.daemon.memory();
    (1..10_000).for_each(|n| drop(ask(n)));
    let after = setup.daemon.memory();
    println!("from {before:?} to {after:?}");
    assert!(
        after.total() - before.total() < 4 * MIB,
        "from {before:?} to {after:?}"
    );
    assert_eq!(setup.count("coredns_cache_entries", &[]), 10_000);
}
