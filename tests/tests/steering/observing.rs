//! `--mode observe`: the daemon sees every question, and answers none.

use dnsebpf_tests::*;

const LISTED: &str = "listed.test";

#[test]
fn every_query_is_counted_and_reaches_cluster_dns_as_its_client_sent_it() {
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
        assert_eq!(requests[sent - 1].message, question);
        requests[sent - 1].source.ip()
    };
    for transport in TRANSPORTS {
        for pod in &pods {
            for server in STEERED_IPS {
                let source = ask(pod, transport, server);
                assert!(server.is_ipv6() || source == pod.ip, "{source}");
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

    // The fallback does not take this query, which has no other path.
    assert_eq!(
        rig.who_answers(&rig, Transport::Udp, LOCAL_IP),
        Answerer::Daemon
    );
}
