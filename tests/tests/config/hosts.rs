//! `hosts`.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use super::{Served, outline};

fn served(hosts: &str, cache: &str) -> Served {
    let node = Node::new();
    node.write("/run/hosts", hosts);
    Served::on(
        node,
        &format!("{cache}\nhosts /run/hosts {{\n ttl 60\n fallthrough\n}}\nforward . UPSTREAM"),
    )
}

#[test]
fn listed_names_never_reach_the_upstream() {
    for cache in ["cache 300", ""] {
        let served = served(
            "\u{feff}10.0.0.1\tDB.corp.test \r\n10.0.0.2 *.apps.test\r\nfd00::3 api.apps.test\r\n",
            cache,
        );
        for (name, record_type, expected) in [
            ("db.Corp.test", RecordType::A, "db.corp.test. A 10.0.0.1"),
            ("db.corp.test", RecordType::AAAA, "NoError"),
            ("db.corp.test", RecordType::HTTPS, "NoError"),
            ("a.b.apps.test", RecordType::A, "a.b.apps.test. A 10.0.0.2"),
            (
                "api.apps.test",
                RecordType::AAAA,
                "api.apps.test. AAAA fd00::3",
            ),
            ("api.apps.test", RecordType::A, "NoError"),
            (
                "1.0.0.10.in-addr.arpa",
                RecordType::PTR,
                "1.0.0.10.in-addr.arpa. PTR db.corp.test.",
            ),
        ] {
            assert_eq!(served.every_way(name, record_type), expected);
            assert_eq!(served.upstream.count(name), 0);
        }
        assert_eq!(
            addresses(&served.ask("apps.test", RecordType::A)),
            [mock_address("apps.test")]
        );
        assert_eq!(
            served
                .daemon
                .metrics()
                .count("coredns_hosts_entries", &[("hostsfile", "/run/hosts")]),
            3
        );
    }
}

#[test]
fn a_changed_file_replaces_its_names_in_the_kernel_and_keeps_the_rest() {
    let served = served(
        "10.0.0.1 moved.test\n10.0.0.2 gone.test\n",
        "cache 300\nrewrite name alias.test moved.test",
    );
    assert_eq!(served.every_way("nx.test", RecordType::A), "NXDomain");
    for name in ["moved.test", "gone.test", "alias.test", "warm.test"] {
        served.every_way(name, RecordType::A);
    }

    served
        .node
        .write("/run/hosts", "10.0.0.3 moved.test nx.test\n");
    let written = Instant::now();
    let answer = |name| outline(&served.ask(name, RecordType::A));
    wait_until("the denial is replaced", || {
        answer("nx.test") == "nx.test. A 10.0.0.3"
    });
    assert!(
        written.elapsed() < Duration::from_secs(2),
        "took {:?}",
        written.elapsed()
    );
    assert_eq!(
        [answer("moved.test"), answer("alias.test")],
        ["moved.test. A 10.0.0.3", "alias.test. A 10.0.0.3"]
    );
    assert_eq!(
        answer("gone.test"),
        format!("gone.test. A {}", mock_address("gone.test"))
    );

    let hits = served.daemon.kernel_hits();
    answer("warm.test");
    assert_eq!(
        (
            served.daemon.kernel_hits(),
            served.upstream.count("warm.test")
        ),
        (hits + 1, 1)
    );
}

#[test]
fn without_fallthrough_an_unlisted_name_fails() {
    let served = Served::with(
        "hosts /dev/null corp.test {\n 10.0.0.1 db.corp.test\n no_reverse\n}\nforward . UPSTREAM",
    );
    assert_eq!(
        outline(&served.ask("other.corp.test", RecordType::A)),
        "ServFail"
    );
    served.ask("1.0.0.10.in-addr.arpa", RecordType::PTR);
    served.ask("outside.test", RecordType::A);
    let counts = ["other.corp.test", "1.0.0.10.in-addr.arpa", "outside.test"]
        .map(|name| served.upstream.count(name));
    assert_eq!(counts, [0, 1, 1]);
}
