//! Misses go to the endpoints that kube-proxy would choose on this node.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;

/// Two endpoints share the node's zone, and the first of them is on the node.
const ENDPOINTS: [(&str, &str, &str); 3] = [
    ("10.244.1.1", NODE_NAME, "a"),
    ("10.244.1.2", "near", "a"),
    ("10.244.1.3", "far", "b"),
];

fn node_in(zone: &str) -> Value {
    let node = object("v1", "Node", NODE_NAME, json!({}));
    labelled(node, json!({ "topology.kubernetes.io/zone": zone }))
}

fn hinted_slice(endpoints: &[(&str, &str, &str)], for_nodes: bool) -> Value {
    let hinted = endpoints.iter().map(|(address, node, zone)| {
        let mut hints = json!({ "forZones": [{ "name": zone }] });
        if for_nodes {
            hints["forNodes"] = json!([{ "name": node }]);
        }
        merged(
            endpoint(address),
            json!({ "nodeName": node, "hints": hints }),
        )
    });
    dns_slice(53, &Vec::from_iter(hinted))
}

#[test]
fn hints_and_the_internal_traffic_policy_choose_the_upstreams() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    let client = cluster.pod("default/client", json!({}));
    let ips = ENDPOINTS.map(|(address, ..)| ip(address));
    node.outside().add_loopback_addresses(&ips);
    let [here, near, far] = ips.map(|ip| MockDns::start(node.outside(), ip));
    let servers = [
        ("here", &here),
        ("near", &near),
        ("far", &far),
        ("kube-proxy", &cluster.behind_kube_proxy),
    ];
    let await_routes = |expected: &[&str]| {
        wait_within(APPLIES, &format!("misses to go to {expected:?}"), || {
            let names = Vec::from_iter((0..24).map(|_| new_name()));
            for name in &names {
                client.ask(LOCAL_IP, name);
            }
            let asked = (servers.iter()).filter(|(_, s)| names.iter().any(|n| s.count(n) > 0));
            asked.map(|(name, _)| name).eq(expected)
        });
    };
    api.apply(&node_in("a"));
    api.apply(&hinted_slice(&ENDPOINTS, false));

    // A role that was written for an earlier release cannot read Nodes.
    let daemon = cluster.daemon(&[]);
    daemon.wait_for_log("may not list Nodes");
    await_routes(&["kube-proxy"]);
    let failing = daemon.metrics().count("dnsebpf_kube_watches_failing", &[]);
    assert_eq!(failing, 0);
    cluster.grant("zones", json!([reading("", &["nodes"])]));
    await_routes(&["here", "near"]);
    api.apply(&node_in("unserved"));
    await_routes(&["here", "near", "far"]);
    api.apply(&node_in("b"));
    await_routes(&["far"]);

    daemon.stop();
    cluster.cut_off_api();
    let daemon = cluster.daemon(&[]);
    await_routes(&["far"]);
    cluster.reconnect_api();

    api.apply(&hinted_slice(&ENDPOINTS, true));
    await_routes(&["here"]);

    let local = json!({ "spec": { "internalTrafficPolicy": "Local" } });
    api.apply(&merged(dns_service(), local));
    api.apply(&hinted_slice(&ENDPOINTS[1..], false));
    await_routes(&["kube-proxy"]);

    // The pod that stands in for a silent Service is chosen in the same way.
    node.nft("delete table inet kube-proxy");
    let mut moved = ENDPOINTS;
    (moved[0].1, moved[1].1) = ("near", NODE_NAME);
    api.apply(&hinted_slice(&moved, false));
    await_routes(&["near"]);
    // While the node had no endpoint of its own, any could stand in.
    daemon.wait_for_log(&format!("the fallback is its pod {}", moved[1].0));
}
