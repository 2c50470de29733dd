//! A killed node-cache leaves its interface and its rules behind.

use dnsebpf_tests::*;

const NAME: &str = "web.default.svc.cluster.local";

fn has_interface(node: &Node) -> bool {
    node.ip("link show").contains("nodelocaldns")
}

fn start_as_node_cache(node: &Node) -> Daemon {
    let corefile = format!(
        ".:53 {{\n cache 30\n bind {LOCAL_IP} {CLUSTER_IP}\n forward . __PILLAR__CLUSTER__DNS__\n}}\n"
    );
    node.write("/etc/coredns/Corefile.base", corefile);
    let local_ips = format!("-localip={LOCAL_IP},{CLUSTER_IP}");
    let mut command = node.dnsebpf(&[
        &local_ips,
        "-conf=/etc/Corefile",
        "-upstreamsvc=kube-dns-upstream",
    ]);
    command.env(
        "KUBE_DNS_UPSTREAM_SERVICE_HOST",
        UPSTREAM_SERVICE_IP.to_string(),
    );
    // As in the image, there is no iptables program to run.
    command.env("PATH", "/nowhere");
    Daemon::spawn(node, command).ready()
}

fn survives_leftovers_in(iptables: &str, named_as: &str) {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    let pod = node.pod();
    node.leave_node_cache_behind(iptables, &[LOCAL_IP, CLUSTER_IP]);
    let ruleset = || {
        node.sh(&format!(
            "nft --stateless list ruleset; cat /proc/net/ip*_tables_names; {iptables} -S; {iptables} -t raw -S"
        ))
    };
    let before = ruleset();

    let daemon = start_as_node_cache(&node);
    let warning = daemon.wait_for_log("NodeLocal DNS Cache: skip conntrack");
    for part in [
        &format!("{named_as} raw PREROUTING"),
        &CLUSTER_IP.to_string(),
    ] {
        assert!(warning.contains(part), "{warning}");
    }
    wait_until("the interface to go", || !has_interface(&node));
    assert_eq!(addresses(&node.ask(LOCAL_IP, NAME)), [mock_address(NAME)]);

    daemon.kill();
    for server in [LOCAL_IP, CLUSTER_IP] {
        for transport in TRANSPORTS {
            let name = format!("{transport:?}.{server}.test").to_lowercase();
            let reply = pod.exchange(transport, server, &query(&name, RecordType::A));
            assert_eq!(addresses(&reply), [mock_address(&name)]);
        }
    }
    assert_eq!(ruleset(), before);
}

#[test]
fn the_fallback_works_in_spite_of_rules_in_nftables() {
    survives_leftovers_in("iptables-nft", "nftables ip");
}

#[test]
fn the_fallback_works_in_spite_of_rules_in_legacy_iptables() {
    survives_leftovers_in("iptables-legacy", "iptables-legacy");
}

#[test]
fn the_interface_stays_until_node_cache_stops_listening() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    node.leave_node_cache_behind("iptables-nft", &[LOCAL_IP]);
    let node_cache = MockDns::start(&node, LOCAL_IP);
    let daemon = start_as_node_cache(&node);
    daemon.wait_for_log("still listens");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(has_interface(&node));

    drop(node_cache);
    daemon.wait_for_log("removed node-cache's interface");
    assert!(!has_interface(&node));
    assert_eq!(addresses(&node.ask(LOCAL_IP, NAME)), [mock_address(NAME)]);
}
