//! Changes of configuration.

use std::time::Duration;

use dnsebpf_tests::*;

use crate::{Setup, a, corefile};

const APPLIED_WITHIN: Duration = Duration::from_secs(2);

impl Setup {
    #[track_caller]
    fn wait_for_address(&self, name: &str, address: std::net::IpAddr) {
        wait_within(APPLIED_WITHIN * slowdown(), "the change", || {
            addresses(&self.ask(name)) == [address]
        });
    }
}

fn fixed_zone(zone: &str, address: &str) -> String {
    format!(
        "{zone}:53 {{\ncache 30\ntemplate IN A {{\nanswer \"{{{{ .Name }}}} 60 IN A {address}\"\n}}\n}}\n"
    )
}

#[test]
fn only_the_names_of_a_changed_block_are_replaced() {
    let with = |extra: &str| corefile("cache 30") + extra;
    let setup = Setup::with(&with(""), &[]);
    setup.ask("web.test");
    setup.ask("db.corp.test");
    setup.kernel_hit(&a("db.corp.test"));

    for address in ["10.0.0.1", "10.0.0.2"] {
        setup
            .node
            .write("/run/Corefile", with(&fixed_zone("corp.test", address)));
        setup.wait_for_address("db.corp.test", ip(address));
    }
    setup.node.write("/run/Corefile", with(""));
    setup.wait_for_address("db.corp.test", mock_address("db.corp.test"));

    setup.kernel_hit(&a("web.test"));
    assert_eq!(setup.upstream.count("web.test"), 1);
}

#[test]
fn a_hosts_edit_replaces_denials_and_rewritten_names() {
    let setup = Setup::new(
        "cache 300\nrewrite name alias.test nx.test\nhosts /run/hosts {\nfallthrough\n}",
    );
    setup.ask("web.test");
    for name in ["nx.test", "alias.test"] {
        setup.ask(name);
        assert_eq!(
            setup.kernel_hit(&a(name)).response_code,
            ResponseCode::NXDomain
        );
    }
    for address in ["10.0.0.1", "10.0.0.2"] {
        setup
            .node
            .write("/run/hosts", format!("{address} nx.test\n"));
        setup.wait_for_address("nx.test", ip(address));
        assert_eq!(addresses(&setup.ask("alias.test")), [ip(address)]);
    }
    setup.kernel_hit(&a("web.test"));
}

#[test]
fn a_miss_that_began_before_a_change_is_not_cached_after_it() {
    let setup = Setup::new("cache 300\nhosts /run/hosts {\nfallthrough\n}");
    setup
        .upstream
        .respond(|request| Action::after(Duration::from_secs(2), request.default_reply()));
    let early = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    early.send(&a("db.test")).unwrap();
    wait_until("the miss", || setup.upstream.count("db.test") > 0);

    setup.node.write("/run/hosts", "10.0.0.1 db.test\n");
    setup.daemon.signal(Signal::SIGUSR1);
    setup.daemon.wait_for_log("reloaded");
    assert_eq!(
        addresses(&early.receive().unwrap()),
        [mock_address("db.test")]
    );
    assert_eq!(addresses(&setup.ask("db.test")), [ip("10.0.0.1")]);
}

#[test]
fn the_last_good_configuration_outlives_a_bad_edit_and_a_restart() {
    let setup = Setup::with(
        &(corefile("cache 30") + &fixed_zone("corp.test", "10.0.0.1")),
        &[],
    );
    let is_saved = || {
        setup
            .node
            .sh("grep -rl corp.test /var/lib/dnsebpf || true")
            .contains('/')
    };
    wait_until("the configuration to be saved", is_saved);
    setup.node.write("/run/Corefile", corefile("cahce 30"));
    wait_until("the failure", || {
        setup.count("coredns_reload_failed_total", &[]) == 1
    });
    setup.daemon.wait_for_log("cahce");
    assert_eq!(addresses(&setup.ask("a.corp.test")), [ip("10.0.0.1")]);

    setup.daemon.stop();
    let daemon = setup.node.daemon(&["run", "--corefile", "/run/Corefile"]);
    assert_eq!(addresses(&setup.ask("b.corp.test")), [ip("10.0.0.1")]);
    let broken = || daemon.metrics().count("dnsebpf_config_source_error", &[]);
    assert_eq!(broken(), 1);

    setup.node.write("/run/Corefile", corefile("cache 30"));
    setup.wait_for_address("b.corp.test", mock_address("b.corp.test"));
    assert_eq!(broken(), 0);
}

#[test]
fn a_restart_inherits_only_what_its_blocks_would_still_answer() {
    let with = |ttl: u32, hosts: &str| {
        let root = corefile(&format!(
            "cache 300\nhosts /run/none {{\n{hosts}\nfallthrough\n}}"
        ));
        format!("{root}corp.test:53 {{\ncache {ttl}\nforward . {UPSTREAM}\n}}\n")
    };
    let setup = Setup::with(&with(300, "10.0.0.1 unlisted.test"), &[]);
    for name in ["web.test", "db.corp.test", "listed.test", "unlisted.test"] {
        setup.ask(name);
    }
    setup.daemon.stop();
    let daemon = setup
        .node
        .daemon_with_corefile(&with(200, "10.0.0.2 listed.test"), &[]);

    setup.ask("web.test");
    setup.tcp(&a("web.test"));
    assert_eq!(
        (daemon.kernel_hits(), setup.upstream.count("web.test")),
        (1, 1)
    );
    setup.ask("db.corp.test");
    assert_eq!(setup.upstream.count("db.corp.test"), 2);
    assert_eq!(addresses(&setup.ask("listed.test")), [ip("10.0.0.2")]);
    assert_eq!(
        addresses(&setup.ask("unlisted.test")),
        [mock_address("unlisted.test")]
    );
}

#[test]
fn a_flush_reaches_a_miss_in_flight() {
    let setup = Setup::new("cache 300");
    let slow = |request: &Request| {
        Action::after(Duration::from_secs(2), request.address(300, ip("10.0.0.1")))
    };
    setup.upstream.respond(slow);
    let early = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    early.send(&a("db.test")).unwrap();
    wait_until("the miss", || setup.upstream.count("db.test") > 0);

    assert!(
        setup
            .node
            .dnsebpf(&["cache", "flush", "db.test"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(addresses(&early.receive().unwrap()), [ip("10.0.0.1")]);
    setup.upstream.reset();
    assert_eq!(addresses(&setup.ask("db.test")), [mock_address("db.test")]);
}

#[test]
fn a_corefile_that_binds_too_many_addresses_gives_way_to_the_last_good_one() {
    let setup = Setup::new("cache 30");
    wait_until("the configuration to be saved", || {
        setup.node.path("/var/lib/dnsebpf/config.json").exists()
    });
    setup.daemon.stop();
    let binds: String = (1..10).map(|n| format!("bind 10.96.1.{n}\n")).collect();
    let daemon = setup.node.daemon_with_corefile(&corefile(&binds), &[]);
    daemon.wait_for_log("more than 8 addresses");
    assert_eq!(addresses(&setup.ask("a.test")), [mock_address("a.test")]);
}
