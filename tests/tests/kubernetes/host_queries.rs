//! What the API and a socket load balancer change for the host's queries to the ClusterIP.

use dnsebpf_tests::cni::SocketBalancer;
use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;

/// Whether a second query for a new name is a kernel hit.
fn is_cached(daemon: &Daemon, client: &Client) -> bool {
    let name = new_name();
    let hits = daemon.kernel_hits();
    for _ in 0..2 {
        let reply = client.exchange(&query(&name, RecordType::A)).unwrap();
        assert_eq!(addresses(&reply), [mock_address(&name)]);
    }
    daemon.kernel_hits() > hits
}

fn is_cached_over_tcp(cluster: &Cluster) -> bool {
    let name = new_name();
    let question = query(&name, RecordType::A);
    for _ in 0..2 {
        cluster.node.exchange(Transport::Tcp, CLUSTER_IP, &question);
    }
    cluster.endpoint.count(&name) == 1
}

#[test]
fn the_host_is_cached_behind_either_balancer_unless_cluster_dns_shares_its_network() {
    let cgroup = Cgroup::enter();
    let cluster = Cluster::new();
    let node = &cluster.node;
    let dns_pod = (CLUSTER_DNS, ENDPOINT_PORT);
    node.set_backends([dns_pod.socket_addr(), CLUSTER_DNS_V6.socket_addr()]);
    let daemon = cluster.daemon(&[]);
    let connect = || node.connect(Transport::Udp, CLUSTER_IP).unwrap();
    let await_cached = |client: &Client, expected: bool| {
        let what = format!("the host to be cached: {expected}");
        wait_within(APPLIES, &what, || is_cached(&daemon, client) == expected);
    };

    let long_lived = connect();
    await_cached(&long_lived, true);
    assert!(is_cached_over_tcp(&cluster));
    let direct = node.connect(Transport::Udp, dns_pod).unwrap();
    assert!(!is_cached(&daemon, &direct));

    let on_host = json!({ "spec": { "hostNetwork": true } });
    let on_host = merged(pod("kube-system/coredns", &[NODE_IP]), on_host);
    let on_host = labelled(on_host, json!({ "k8s-app": "kube-dns" }));
    cluster.api.apply(&on_host);
    await_cached(&long_lived, false);
    assert!(!is_cached_over_tcp(&cluster));
    (cluster.api).apply(&labelled(on_host, json!({ "k8s-app": "other" })));
    await_cached(&long_lived, true);

    // With a balancer, unconnected sockets need no --cgroup.
    node.nft("flush chain inet kube-proxy services");
    let mut balancer = SocketBalancer::attach(&cgroup).only_in(node);
    balancer.set_backends(&[CLUSTER_DNS], ENDPOINT_PORT);
    let clients = [connect(), node.unconnected(CLUSTER_IP)];
    for client in &clients {
        await_cached(client, true);
    }
    assert!(is_cached_over_tcp(&cluster));

    // kubelet's TCP probe of a DNS pod on this node must reach that pod.
    let local = merged(endpoint(CLUSTER_DNS), json!({ "nodeName": NODE_NAME }));
    cluster.api.apply(&dns_slice(ENDPOINT_PORT, &[local]));
    wait_within(APPLIES, "TCP to be left alone", || {
        !is_cached_over_tcp(&cluster)
    });
    assert!(is_cached(&daemon, &clients[0]));
    (cluster.api).apply(&dns_slice(ENDPOINT_PORT, &[endpoint(CLUSTER_DNS)]));
    wait_within(APPLIES, "TCP to be cached", || is_cached_over_tcp(&cluster));

    daemon.kill();
    for client in &clients {
        let name = new_name();
        let reply = client.exchange(&query(&name, RecordType::A)).unwrap();
        assert_eq!(addresses(&reply), [mock_address(&name)]);
    }
    assert!(!is_cached_over_tcp(&cluster));
}
