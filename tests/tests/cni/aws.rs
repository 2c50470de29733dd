//! EKS, where kube-proxy does not know the pods' range, and only the pods' addresses are masqueraded.
//! `fail_open` has the test of its policy agent.

use dnsebpf_tests::*;

#[test]
fn the_host_and_unhooked_pods_have_a_fallback_though_no_rule_names_the_transit_address() {
    let rig = Rig::new();
    rig.start(&[]).kill();
    let pod = rig.pod();
    rig.assert_answerer(&pod, &LOCAL_IPS, Answerer::Fallback);
    for (server, node_ip) in LOCAL_IPS.into_iter().zip([NODE_IP, NODE_IP_V6]) {
        let name = format!("{}.svc.cluster.local", rig.new_name());
        assert_eq!(addresses(&rig.ask(server, &name)), [mock_address(&name)]);
        assert_eq!(rig.cluster_dns.requests_for(&name)[0].source.ip(), node_ip);
    }
}
