//! The harness itself, with no daemon: other tests mean nothing unless these hold.

use std::time::Duration;

use dnsebpf_tests::*;

#[test]
fn every_client_reaches_cluster_dns_by_both_services() {
    let node = Node::builder().masquerade().strict_rp_filter().build();
    let cluster_dns = node.cluster_dns();
    let (routed, bridged) = (node.pod(), node.bridged_pod());
    let clients: [&Namespace; 3] = [&routed, &bridged, &node];
    for client in clients {
        for server in [
            CLUSTER_IP,
            CLUSTER_IP_V6,
            UPSTREAM_SERVICE_IP,
            UPSTREAM_SERVICE_IP_V6,
        ] {
            for transport in TRANSPORTS {
                let reply = client.exchange(transport, server, &query("a.test", RecordType::A));
                assert_eq!(addresses(&reply), [mock_address("a.test")]);
            }
        }
    }
    assert_eq!(cluster_dns.count("a.test"), 24);
    assert_eq!(cluster_dns.connections(), 12);
}

#[test]
fn there_is_no_route_out() {
    let node = Node::new();
    let routes = node
        .outside()
        .sh("ip route show default; ip -6 route show default");
    assert_eq!(routes, "");
}

#[test]
fn files_are_private_and_each_pod_has_its_own_resolver() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    let pod = node.pod();
    node.write("/etc/resolv.conf", "nameserver 192.0.2.99\n");
    let path = node.write("/run/only-in-this-node", "here");
    assert_eq!(pod.read(path), "here");
    assert!(node.path(path).exists() && !std::path::Path::new(path).exists());
    let address = mock_address("web.default.svc.cluster.local").to_string();
    assert!(pod.sh("getent ahostsv4 web").contains(&address));
}

#[test]
fn a_load_tells_answers_from_failures_and_losses() {
    let node = Node::new();
    let upstream = node.upstream();
    upstream.respond(|request| match request.name.as_str() {
        "3.test" => Action::Silence,
        "4.test" => request.address(30, GATEWAY).into(),
        _ => Action::after(Duration::from_millis(20), request.default_reply()),
    });
    let pod = node.pod();
    let load = Load::start(&pod, UPSTREAM, 500, |n| format!("{n}.test"));
    load.wait_for_more(50);
    let report = load.finish();
    assert_eq!((report.lost.len(), report.failed.len()), (1, 1), "{report}");
    assert_eq!(report.answered, report.sent - 2);
}

#[test]
fn a_dropped_mock_frees_its_ports() {
    let node = Node::builder().forward_drop().build();
    drop(node.upstream());
    let upstream = node.upstream();
    node.ask(UPSTREAM, "again.test");
    assert_eq!(upstream.total(), 1);
}
