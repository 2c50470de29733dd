//! The daemon starts while it gets no answer.

use dnsebpf_tests::*;

use crate::Comparison;
use crate::firewall::{block_cluster_dns, unblock_cluster_dns};

#[test]
fn a_daemon_that_starts_cut_off_is_impaired_until_cluster_dns_answers() {
    let rig = Rig::new();
    block_cluster_dns(&rig, &NODE_IP.to_string(), "drop");
    let node = Comparison::on(rig);
    assert!(node.is_impaired_by("cluster_dns") && !node.is_ready());
    for transport in [Transport::Tcp, Transport::Udp] {
        node.assert_answered(transport, "private");
    }
    node.assert_all_answered();

    unblock_cluster_dns(&node.rig);
    node.wait_until_it_serves();
    assert!(!node.is_impaired_by("cluster_dns"));
}

#[test]
fn node_caches_flags_take_the_cluster_domain_from_the_corefile() {
    let node = Node::new();
    let (cluster_dns, pod) = (node.cluster_dns(), node.pod());
    let corefile = "prod.k8s {\ncache 30\nforward . __PILLAR__CLUSTER__DNS__\n}\n";
    node.write("/etc/Corefile", corefile);
    let start = |more_flags: &[&str]| {
        let steered = format!("-localip={LOCAL_IP},{CLUSTER_IP}");
        let flags = [&steered, "-conf=/etc/Corefile", "-upstreamsvc=upstream"];
        let mut command = node.dnsebpf(&[&flags, more_flags].concat());
        command.env("UPSTREAM_SERVICE_HOST", UPSTREAM_SERVICE_IP.to_string());
        Daemon::spawn(&node, command).ready()
    };

    let mistaken = start(&["-cluster-domain=cluster.local"]);
    mistaken.wait_for_log("set --cluster-domain");
    mistaken.stop();

    let daemon = start(&[]);
    daemon.wait_for_log("the cluster's domain is taken to be prod.k8s.");
    let name = "web.default.svc.prod.k8s";
    for _ in 0..2 {
        assert_eq!(addresses(&pod.ask(CLUSTER_IP, name)), [mock_address(name)]);
    }
    assert_eq!(cluster_dns.count(name), 1);
}
