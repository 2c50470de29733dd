//! Going from observing to serving, and back.

use std::time::Duration;

use dnsebpf_tests::*;

#[test]
fn changing_the_mode_under_load_loses_no_query() {
    let rig = Rig::new();
    for mock in [&rig.upstream, &rig.cluster_dns] {
        mock.respond(|request| Action::after(Duration::from_millis(50), request.default_reply()));
    }
    let pods = [rig.pod(), rig.bridged_pod()];
    let mut daemon = rig.observe(&[]);
    let clients: [(&Namespace, _); 6] = [
        (&pods[0], CLUSTER_IP),
        (&pods[1], CLUSTER_IP_V6),
        (&pods[0], LOCAL_IP_V6),
        (&pods[1], LOCAL_IP),
        (&rig, CLUSTER_IP),
        (&rig, LOCAL_IP),
    ];
    let loads = clients.map(|(from, server)| {
        let name = move |n| format!("{}.load.test", if n % 2 == 0 { 0 } else { n });
        Load::start(from, server, 150, name)
    });
    // It was opened past the daemon, and must outlast every change.
    let connection = pods[0].connect(Transport::Tcp, CLUSTER_IP).unwrap();
    for round in 0..6 {
        loads[0].wait_for_more(50);
        let (next, answerer) = match round % 2 {
            0 => (rig.start(&[]), Answerer::Daemon),
            _ => (rig.observe(&[]), Answerer::Fallback),
        };
        loads[0].wait_for_more(20);
        for server in STEERED_IPS {
            let reply = pods[1].exchange(Transport::Tcp, server, &query("a.test", RecordType::A));
            assert_eq!(addresses(&reply), [mock_address("a.test")]);
        }
        std::mem::replace(&mut daemon, next).stop();
        // On a busy machine a query can take the fallback although the daemon serves.
        let name = wait_for("the new mode", || {
            let name = rig.new_name();
            for _ in 0..3 {
                pods[0].ask(CLUSTER_IP, &name);
            }
            let is_uncached = rig.cluster_dns.count(&name) >= 3;
            (is_uncached == (answerer == Answerer::Fallback)).then_some(name)
        });
        let reply = connection.exchange(&query(&name, RecordType::A)).unwrap();
        assert_eq!(addresses(&reply), [mock_address(&name)]);
    }
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
}

#[test]
fn an_instance_that_cannot_answer_still_backs_out_and_is_ready() {
    let rig = Rig::new();
    let pod = rig.pod();
    let serving = rig.start(&[]);
    rig.wait_until_steered(&pod);

    // Nothing listens there, so with this file an instance that serves would be held back.
    let broken = format!(".:53 {{\nforward . {UPSTREAM}:5399\n}}\n");
    let corefile = format!("--corefile={}", rig.write("/run/broken", broken));
    let flags = [
        &corefile,
        "--state-dir=/run/state",
        "--probe-socket=/run/probe",
    ];
    let _observing = rig.observe(&[&flags[..], &["--compare-rate=0"]].concat());
    let mut probe = rig.dnsebpf(&["probe", "ready"]);
    let probed = probe.env("DNSEBPF_PROBE_SOCKET", "/run/probe").output();
    assert!(probed.as_ref().unwrap().status.success(), "{probed:?}");
    serving.stop();
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Fallback);
}

#[test]
fn observing_leaves_a_running_node_cache_its_queries_and_its_port() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.leave_node_cache_behind("iptables-nft", &[LOCAL_IP, CLUSTER_IP]);
    let node_cache = MockDns::start_on_all(&rig, &[LOCAL_IP, CLUSTER_IP]);
    let daemon = rig.observe(&["--compare-rate=0"]);

    let name = rig.new_name();
    for from in [&*pod, &**rig] {
        for server in [LOCAL_IP, CLUSTER_IP] {
            for transport in TRANSPORTS {
                from.exchange(transport, server, &query(&name, RecordType::A));
            }
        }
    }
    assert_eq!(node_cache.count(&name), 8);
    rig.preview_when(|preview| preview["clients"][0]["estimate"]["queries"] == 4);

    // We have the metrics port, as after a reboot, and node-cache asks for it as CoreDNS does.
    daemon.metrics();
    rig.run(|| {
        let socket = socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::STREAM, None)?;
        socket.set_reuse_port(true)?;
        socket.bind(&"[::]:9253".socket_addr().into())?;
        socket.listen(1)
    })
    .expect("node-cache can listen");
}

#[test]
fn observing_gives_the_host_its_resolv_conf_back() {
    let rig = Rig::new();
    let original = format!("nameserver {UPSTREAM}\n");
    rig.write("/etc/resolv.conf", &original);
    let current = || std::fs::read_to_string(rig.path("/etc/resolv.conf")).unwrap();
    let flags = ["--manage-resolv-conf=/etc/resolv.conf"];
    let serving = rig.start(&flags);
    wait_until("the file to be managed", || current() != original);
    serving.kill();
    let _observing = rig.observe(&flags);
    wait_until("the file to be restored", || current() == original);
}
