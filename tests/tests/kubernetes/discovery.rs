//! With no flag but credentials, the kube-dns Service says what to steer and whom to ask.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;

#[test]
fn the_service_gives_the_addresses_and_its_endpoints_the_upstreams() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    assert_eq!(cluster.path(&pod, CLUSTER_IP_V6), Some(Path::Daemon));
    assert_eq!(cluster.path(&pod, LOCAL_IP), Some(Path::Daemon));
    let web = query("web.default.svc.cluster.local", RecordType::A);
    warm(&daemon, &pod, &web);

    // A name that cluster DNS overrides keeps the answer that it had before we were installed.
    (cluster.endpoint).respond(|request| request.address(30, ip("192.0.2.77")));
    await_addresses(&pod, CLUSTER_IP, "git.corp.test", &["192.0.2.77"]);
    assert_eq!(cluster.upstream.count("git.corp.test"), 0);

    // Endpoints that have gone stale do not take cluster names down.
    cluster.endpoint.go_silent();
    let db = "db.default.svc.cluster.local";
    assert_eq!(addresses(&pod.ask(CLUSTER_IP, db)), [mock_address(db)]);
    assert_eq!(cluster.behind_kube_proxy.count(db), 1);

    let moved = MockDns::start(cluster.node.outside(), (UPSTREAM_2, 1053));
    let unready = MockDns::start(cluster.node.outside(), (UPSTREAM_3, 1053));
    let not_ready = json!({ "conditions": { "ready": false, "serving": false } });
    let endpoints = [
        endpoint(UPSTREAM_2),
        merged(endpoint(UPSTREAM_3), not_ready),
    ];
    api.apply(&dns_slice(1053, &endpoints));
    let reaches_moved = || {
        let name = new_name();
        pod.ask(CLUSTER_IP, &name);
        moved.count(&name) == 1
    };
    wait_within(APPLIES, "the new endpoint", reaches_moved);
    assert!((0..20).all(|_| reaches_moved()));
    assert_eq!(unready.total(), 0);

    // What happens while the API server is away is found by the list that follows.
    let failing = || daemon.metrics().count("dnsebpf_kube_watches_failing", &[]);
    assert_eq!(failing(), 0);
    cluster.cut_off_api();
    api.restart();
    wait_until("the outage to show", || failing() > 0);
    assert!(reaches_moved());
    api.delete(&dns_slice(1053, &endpoints));
    cluster.reconnect_api();
    wait_until("the ClusterIP to stand in for the endpoints", || {
        cluster.path(&pod, LOCAL_IP) == Some(Path::Cni)
    });
    daemon.stop();

    let ports = json!([{ "name": "dns", "port": 53, "protocol": "UDP" }]);
    let spec = json!({ "clusterIP": "10.96.0.99", "ports": ports });
    api.apply(&service("kube-system/resolver", spec));
    let ports = json!([{ "name": "dns", "port": 1053, "protocol": "UDP" }]);
    api.apply(&endpoint_slice("kube-system/resolver", ports, &endpoints));
    let flags = "--dns-service resolver --cluster-domain k8s.test --upstream host";
    let _daemon = cluster.daemon(&flags.split(' ').collect::<Vec<_>>());
    wait_within(APPLIES, "the other Service", || {
        cluster.path(&pod, ip("10.96.0.99")) == Some(Path::HostResolver)
    });
    pod.ask("10.96.0.99", "web.default.svc.k8s.test");
    assert_eq!(moved.count("web.default.svc.k8s.test"), 1);
}

#[test]
fn the_apis_corefile_shows_the_clusters_domain_and_so_does_its_saved_copy() {
    let cluster = Cluster::new();
    let pod = cluster.pod("default/client", json!({}));
    let corefile = format!(
        "prod.k8s {{\nforward . __PILLAR__CLUSTER__DNS__\n}}\n. {{\nforward . {UPSTREAM}\n}}"
    );
    let map = config_map("kube-system/dnsebpf", json!({ "Corefile": corefile }));
    cluster.api.apply(&map);
    let start = || {
        let daemon = cluster.daemon(&[]);
        daemon.wait_for_log("the cluster's domain is taken to be prod.k8s.");
        wait_until("a cluster name to go to the endpoint", || {
            let name = format!("{}.svc.prod.k8s", new_name());
            pod.ask(CLUSTER_IP, &name);
            cluster.endpoint.count(&name) == 1
        });
        assert_eq!(cluster.upstream.count("cluster.local"), 0);
        daemon
    };
    start().stop();
    cluster.cut_off_api();
    start();
}

#[test]
fn without_kube_proxy_an_endpoint_answers_at_the_local_address_of_a_stopped_daemon() {
    let cluster = Cluster::on(Node::builder().without_kube_proxy().masquerade().build());
    cluster.api.apply(&dns_slice(53, &[endpoint(CLUSTER_DNS)]));
    let hooked = cluster.pod("default/hooked", json!({}));
    let daemon = cluster.daemon(&[]);
    warm(&daemon, &hooked, &query(&new_name(), RecordType::A));
    daemon.wait_for_log(&format!("the fallback is its pod {CLUSTER_DNS}"));
    assert!(daemon.stop().success());

    for pod in [hooked, cluster.node.pod()] {
        for transport in TRANSPORTS {
            let name = format!("{}.svc.cluster.local", new_name());
            let reply = pod.exchange(transport, LOCAL_IP, &query(&name, RecordType::A));
            assert_eq!(addresses(&reply), [mock_address(&name)], "{reply}");
        }
    }
}

#[test]
fn expired_answers_outlast_the_last_pod_of_cluster_dns() {
    let cluster = Cluster::new();
    let pod = cluster.pod("default/client", json!({}));
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    let web = "web.default.svc.cluster.local";
    (cluster.endpoint).respond(|request| request.address(1, ip("192.0.2.77")));
    pod.ask(CLUSTER_IP, web);

    let reloads = || daemon.log().matches("reloaded the configuration").count();
    let before = reloads();
    drop((cluster.endpoint, cluster.behind_kube_proxy));
    cluster.api.apply(&dns_slice(53, &[]));
    wait_until("the endpoint to go", || reloads() > before);
    wait_until("an expired answer", || {
        assert_eq!(addresses(&pod.ask(CLUSTER_IP, web)), [ip("192.0.2.77")]);
        let metrics = daemon.metrics();
        metrics.count("coredns_cache_served_stale_total", &[]) > 0
    });
}

#[test]
fn an_unusable_kubeconfig_is_named() {
    let node = Node::new();
    for (path, cause) in [
        ("/run/absent", "No such file"),
        (node.write("/run/garbled", "clusters: ["), "malformed"),
    ] {
        let daemon = Daemon::spawn(&node, node.dnsebpf(&["run", "--kubeconfig", path]));
        assert_eq!(daemon.wait().code(), Some(1));
        let log = daemon.log();
        assert!(log.contains(path) && log.contains(cause), "{log}");
    }
}
