//! What still resolves, and for whom, while the daemon is dead.

use dnsebpf_tests::*;

#[test]
fn listed_names_resolve_as_they_did_though_nobody_had_asked() {
    let rig = Rig::new();
    let long = format!("{0}.{0}.{0}.{1}.test", "a".repeat(63), "b".repeat(56));
    let hosts = |extra: &str| {
        rig.configure(&format!(
            "template IN A taken.test {{\nanswer \"{{{{ .Name }}}} 5 IN A 192.0.2.9\"\n}}
             hosts {{
                192.0.2.1 db.test taken.test {long} {extra}
                192.0.2.2 db.test
                2001:db8::1 db.test
                fallthrough
             }}
             forward . {UPSTREAM}"
        ));
    };
    hosts("removed.test");
    let pod = rig.pod();
    let first = rig.start(&[]);
    let questions = [
        query("DB.test", RecordType::A),
        with_edns(query("db.test", RecordType::AAAA), 4096),
        query("db.test", RecordType::MX),
        query(&long, RecordType::A),
        query(&long, RecordType::AAAA),
    ];
    let ask = |transport| {
        questions
            .each_ref()
            .map(|question| pod.exchange(transport, LOCAL_IP, question))
    };
    let from_daemon = ask(Transport::Udp);
    first.kill();

    // A successor inherits no answer of `hosts`.
    let daemon = rig.start(&[]);
    hosts("added.test");
    daemon.wait_for_log("reloaded");
    wait_until("the names to be listed", || {
        daemon.freeze();
        std::thread::sleep(std::time::Duration::from_millis(800));
        let is_listed = addresses(&pod.ask(CLUSTER_IP, "added.test")) == [GATEWAY];
        daemon.thaw();
        is_listed
    });
    daemon.kill();

    assert_eq!(ask(Transport::Udp), from_daemon);
    let unhooked = rig.pod();
    for (client, server) in [
        (&*pod, CLUSTER_IP_V6),
        (&*unhooked, LOCAL_IP),
        (&**rig, LOCAL_IP_V6),
    ] {
        assert_eq!(addresses(&client.ask(server, "added.test")), [GATEWAY]);
    }
    for name in ["removed.test", "taken.test", "sub.db.test", "xdb.test"] {
        assert_eq!(addresses(&pod.ask(CLUSTER_IP, name)), [mock_address(name)]);
    }
}

#[test]
fn a_wildcard_covers_the_names_below_it_and_not_those_of_another_block() {
    let rig = Rig::new();
    rig.write(
        Rig::COREFILE,
        format!(
            ". {{\ntemplate ANY AAAA {{\nrcode NOERROR\n}}\nhosts {{\n{GATEWAY} *.apps.test\n{NODE_IP} one.apps.test\nfallthrough\n}}\nforward . {UPSTREAM}\n}}
             stub.apps.test {{\nforward . {UPSTREAM}\n}}"
        ),
    );
    let pod = rig.pod();
    rig.start(&[]).kill();
    let ask = |name| addresses(&pod.ask(CLUSTER_IP, name));
    assert_eq!(ask("one.apps.test"), [NODE_IP]);
    for name in ["a.apps.test", "b.one.apps.test"] {
        assert_eq!(ask(name), [GATEWAY]);
    }
    for name in ["apps.test", "myapps.test", "db.stub.apps.test"] {
        assert_eq!(ask(name), [mock_address(name)]);
    }
}

#[test]
fn the_host_gets_cluster_names_from_cluster_dns() {
    let rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    rig.start(&[]).kill();
    let name = "registry.kube-system.svc.CLUSTER.local";
    for server in LOCAL_IPS {
        let answer = addresses(&rig.ask(server, name));
        assert_eq!(answer, [mock_address(&name.to_lowercase())]);
        let outside = rig.ask(server, "registry.notcluster.local");
        assert_eq!(outside.response_code, ResponseCode::Refused);
    }
}

#[test]
fn the_hooks_yield_to_another_cache_at_the_local_address() {
    let rig = Rig::new();
    rig.configure(&format!(
        "hosts {{\n{GATEWAY} db.test\nfallthrough\n}}\nforward . {UPSTREAM}"
    ));
    let pods = [rig.pod(), rig.bridged_pod()];
    rig.start(&[]).kill();

    let on_every_address = MockDns::start(&rig, "0.0.0.0");
    rig.assert_answerer(&pods[0], &LOCAL_IPS, Answerer::Fallback);
    drop(on_every_address);

    rig.add_loopback_addresses(&LOCAL_IPS);
    let other_cache = MockDns::start_on_all(&rig, &LOCAL_IPS);
    other_cache.respond(|request| request.address(30, NODE_IP));
    for pod in &pods {
        for server in LOCAL_IPS {
            for transport in TRANSPORTS {
                let reply = pod.exchange(transport, server, &query("db.test", RecordType::A));
                assert_eq!(addresses(&reply), [NODE_IP], "{server} over {transport:?}");
            }
        }
    }
    drop(other_cache);
    rig.assert_answerer(&pods[0], &LOCAL_IPS, Answerer::Fallback);
}
