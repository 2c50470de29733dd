//! A query that the daemon cannot answer goes back through the kernel, and takes the fallback.

use dnsebpf_tests::*;

#[test]
fn every_kind_of_client_gets_the_fallbacks_answer() {
    let rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    let pods = [rig.pod(), rig.bridged_pod(), rig.pod(), rig.pod()];
    pods[2].sh("ethtool -K eth0 tx off rx off");
    let daemon = rig.start(&["--exclude-interface", &pods[3].veth]);
    rig.nft(&format!(
        "table ip broken {{ chain output {{ type filter hook output priority 0; ip daddr {UPSTREAM} drop; }}; }}"
    ));
    for pod in &pods {
        for server in STEERED_IPS {
            let answerer = rig.who_answers(pod, Transport::Udp, server);
            assert_eq!(answerer, Answerer::Fallback, "{} at {server}", pod.veth);
        }
    }
    for server in LOCAL_IPS {
        let name = format!("{}.svc.cluster.local", rig.new_name());
        assert_eq!(addresses(&rig.ask(server, &name)), [mock_address(&name)]);
        let outside = rig.ask(server, &rig.new_name());
        assert_eq!(outside.response_code, ResponseCode::ServFail);
    }
    // The excluded pod's queries to the ClusterIPs never reach us.
    assert_eq!(daemon.packets("handed_back"), 16);
}
