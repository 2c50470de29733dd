//! `--mode observe`: the daemon sees every question, and answers none.

use dnsebpf_tests::*;

const LISTED: &str = "listed.test";

#[test]
fn every_query_is_counted_and_is_answered_by_cluster_dns() {
    let rig = Rig::new();
    rig.configure(&format!(
        "hosts {{\n192.0.2.9 {LISTED}\nfallthrough\n}}\nforward . {UPSTREAM}"
    ));
    let pods = [rig.pod(), rig.bridged_pod()];
    let daemon = rig.observe(&["--compare-rate=0"]);

    let mut sent = 0;
    let mut ask = |from: &Namespace, transport, server| {
        let question = query(LISTED, RecordType::A);
        let reply = from.exchange(transport, server, &question);
        assert_eq!(addresses(&reply), [mock_address(LISTED)], "at {server}");
        sent += 1;
        let requests = rig.cluster_dns.requests_for(LISTED);
        assert_eq!(requests.len(), sent, "at {server} over {transport:?}");
        // The daemon relays what is sent to a local address.
        assert!(LOCAL_IPS.contains(&server) || requests[sent - 1].message == question);
        requests[sent - 1].source.ip()
    };
    for transport in TRANSPORTS {
        for pod in &pods {
            for server in STEERED_IPS {
                let source = ask(pod, transport, server);
                assert!(server != CLUSTER_IP || source == pod.ip, "{source}");
            }
        }
        ask(&rig, transport, CLUSTER_IP);
    }
    assert_eq!(rig.upstream.count(LISTED), 0);

    let preview = rig.preview_when(|it| it["estimate"]["queries"] == sent);
    assert_eq!(preview["estimate"]["hits"], sent - 1, "{preview}");
    let clients = preview["clients"].as_array().unwrap().iter();
    let queries = Vec::from_iter(clients.map(|client| &client["estimate"]["queries"]));
    assert_eq!(queries, [8, 8, 2], "{preview}");
    assert_eq!(daemon.kernel_hits(), 0);

    // The host must resolve outside names there even while cluster DNS is down.
    assert_eq!(
        rig.who_answers(&rig, Transport::Udp, LOCAL_IP),
        Answerer::Daemon
    );
}

#[test]
fn a_pod_that_may_ask_only_the_local_address_still_resolves() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.sh(&format!(
        "nft 'add table inet cni
            add chain inet cni egress {{ type filter hook forward priority 0; }}
            add rule inet cni egress iifname {} drop'",
        pod.veth
    ));
    let _daemon = rig.observe(&["--compare-rate=0"]);
    rig.assert_answerer(&pod, &LOCAL_IPS, Answerer::Fallback);
}
