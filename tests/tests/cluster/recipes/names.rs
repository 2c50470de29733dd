//! The recipes that change what is answered, or how.

use dnsebpf_tests::cluster::DAEMON_PODS;
use serde_json::{Value, json};

use super::*;

pub fn custom_hosts(scene: &Scene, recipe: &mut Recipe) {
    let (outside, server) = (scene.cluster.outside(), ip("192.168.20.181"));
    outside.add_loopback_addresses(&[server]);
    let site = MockDns::start(outside, server);
    site.respond(|request| request.address(30, ip("192.168.100.5")));
    scene.upstream.respond(|request| request.nxdomain(30));
    let names = [
        ("api.edge1.lab", "192.168.100.3"),
        ("api-int.edge1.lab", "192.168.100.3"),
        ("console.apps.edge1.lab", "192.168.100.4"),
        ("bmc.site.edge1.lab", "192.168.100.5"),
    ];
    let are_all_denied = || {
        let mut replies = names
            .iter()
            .map(|(name, _)| scene.web.ask(CLUSTER_IP, name));
        replies.all(|reply| reply.response_code == ResponseCode::NXDomain)
    };
    assert!(are_all_denied());

    recipe.run("kubectl apply");
    for (name, address) in names {
        scene.expect_address(name, ip(address));
    }
    recipe.run("kubectl delete");
    wait_until("the names to go", are_all_denied);
    scene.upstream.reset();
}

pub fn k3d_host(scene: &Scene, recipe: &mut Recipe) {
    let (cluster, name, address) = (&scene.cluster, "host.k3d.internal", ip("192.168.65.2"));
    let set_node_hosts = |lines: &str| {
        let patch = json!({ "data": { "NodeHosts": lines } }).to_string();
        cluster.kubectl(&["patch", "configmap", "coredns", "--patch", &patch]);
    };
    set_node_hosts(&format!("172.22.0.4 server-0\n{address} {name}\n"));
    recipe.run("create configmap");

    set_node_hosts("172.22.0.4 server-0\n172.22.0.5 agent-0\n");
    scene.expect_address("agent-0", ip("172.22.0.5"));
    let assert_resolves = || assert_eq!(addresses(&scene.web.ask(CLUSTER_IP, name)), [address]);
    assert_resolves();
    cluster.kill_container(DAEMON_PODS);
    for (field, value) in [("restartCount", "1"), ("ready", "true")] {
        let path = format!("status.containerStatuses[0].{field}");
        cluster.wait_for_pods(DAEMON_PODS, &path, |found| {
            assert_resolves();
            found == [value]
        });
    }
    assert_resolves();
}

pub fn registry(scene: &Scene, recipe: &mut Recipe) {
    registry::start(&scene.web, 5000);
    scene.roll_out(recipe, "helm upgrade");
    wait_until("the host's resolv.conf to list the cache", || {
        (scene.cluster.read("/etc/resolv.conf")).contains(&LOCAL_IP.to_string())
    });
    assert!(
        recipe
            .run("kubectl -n shop run")
            .contains("pod/app condition met")
    );
}

pub fn force_tcp(scene: &Scene, recipe: &mut Recipe) {
    scene.roll_out(recipe, "helm upgrade");
    // CoreDNS forwards over the transport by which it was asked.
    for (name, transport) in [
        ("a.corp.example", Transport::Tcp),
        ("a.example", Transport::Udp),
    ] {
        scene.expect_address(name, mock_address(name));
        assert_eq!(scene.upstream.requests_for(name)[0].transport, transport);
    }
    scene.expect_address("kubernetes.default.svc.cluster.local", ip("10.96.0.1"));
    let status = [
        "exec",
        "daemonset/dnsebpf",
        "--",
        "dnsebpf",
        "status",
        "--json",
    ];
    let status: Value = serde_json::from_str(&scene.cluster.kubectl(&status)).unwrap();
    let upstreams = status["upstreams"].as_array().unwrap().iter();
    let over_tcp = upstreams.filter(|it| it["protocol"] == "tcp" && it["replies"] != 0);
    let zones = String::from_iter(over_tcp.map(|it| it["zones"].to_string()));
    assert!(zones.contains("cluster.local"), "{status}");
}
