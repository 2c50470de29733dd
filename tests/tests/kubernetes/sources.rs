//! ConfigMaps that add names and server blocks.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;

/// Only invalidation, never expiry, can change a cached answer under this Corefile.
const LONG_CACHE: &str = ".:53 {
    cache 600
    forward . __PILLAR__CLUSTER__DNS__
    prometheus :9253
}";

const WORKLOAD: &str = "edge1.hosts edge1.lab {
    hosts {
        192.168.100.3 api.edge1.lab
        fallthrough
    }
    whoami
}";

pub fn import(name: &str, text: &str) -> Value {
    let map = config_map(name, json!({ "custom.hosts": text }));
    labelled(map, json!({ "dnsebpf/import": "" }))
}

/// The messages of the Events about a ConfigMap in kube-system.
fn events(api: &ApiServer, name: &str) -> Vec<String> {
    let about = format!("fieldSelector=involvedObject.name={name}");
    let list = api.get(&format!("/api/v1/namespaces/kube-system/events?{about}"));
    let items = list["items"].as_array().unwrap().iter();
    items.map(|event| event["message"].to_string()).collect()
}

#[track_caller]
pub fn await_event(api: &ApiServer, name: &str) -> String {
    wait_for(&format!("an Event about {name}"), || {
        events(api, name).pop()
    })
}

#[test]
fn every_kind_of_source_applies_while_running() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    let stub = MockDns::start(cluster.node.outside(), UPSTREAM_2);
    let resolver = MockDns::start(cluster.node.outside(), UPSTREAM_3);
    api.apply(&namespace("trusted"));
    cluster.grant("all-maps", json!([reading("", &["configmaps"])]));
    let daemon = cluster.daemon(&["--import-namespace", "trusted"]);
    cluster.await_path(&pod, Path::Daemon);
    let becomes = |name, address| await_addresses(&pod, CLUSTER_IP, name, &[address]);
    let reaches = |server: &MockDns, suffix: &str| {
        wait_within(APPLIES, &format!("a query under {suffix}"), || {
            let name = format!("{}.{suffix}", new_name());
            pod.ask(CLUSTER_IP, &name);
            server.count(&name) == 1
        });
    };

    api.apply(&import("default/stranger", "192.0.2.66 stranger.test"));
    api.apply(&import("trusted/friend", "192.0.2.9 friend.test"));
    api.apply(&import("kube-system/edge1", WORKLOAD));
    let node_hosts = json!({ "NodeHosts": "172.22.0.2 registry\n", "Corefile": "not read" });
    api.apply(&config_map("kube-system/coredns", node_hosts));
    let custom = json!({
        "lab.server": format!("lab.test:53 {{\n forward . {UPSTREAM_2}\n}}"),
        "pin.override": "hosts {\n 192.0.2.10 pinned.test\n fallthrough\n}",
        "README": "not read",
    });
    api.apply(&config_map("kube-system/coredns-custom", custom));
    becomes("friend.test", "192.0.2.9");
    becomes("api.edge1.lab", "192.168.100.3");
    becomes("registry", "172.22.0.2");
    becomes("pinned.test", "192.0.2.10");
    reaches(&stub, "lab.test");
    let stranger = addresses(&pod.ask(CLUSTER_IP, "stranger.test"));
    assert_eq!(stranger, [mock_address("stranger.test")]);

    let kube_dns = json!({
        "stubDomains": json!({ "corp.test": [UPSTREAM_2] }).to_string(),
        "upstreamNameservers": json!([UPSTREAM_3]).to_string(),
    });
    let kube_dns = config_map("kube-system/kube-dns", kube_dns);
    api.apply(&kube_dns);
    reaches(&stub, "corp.test");
    reaches(&resolver, "test");
    reaches(&cluster.endpoint, "cluster.local");
    api.delete(&kube_dns);
    reaches(&cluster.endpoint, "corp.test");

    let corefile = LONG_CACHE.replace("__PILLAR__CLUSTER__DNS__", &UPSTREAM_3.to_string());
    let corefile = json!({ "Corefile": corefile });
    api.apply(&config_map("kube-system/dnsebpf", corefile));
    reaches(&resolver, "cluster.local");
    becomes("api.edge1.lab", "192.168.100.3");
    assert!(!daemon.log().contains("set aside"), "{}", daemon.log());
}

#[test]
fn bad_sources_are_set_aside_and_good_ones_outlast_a_restart() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    cluster.endpoint.respond(|request| request.nxdomain(600));
    let corefile = json!({ "Corefile": LONG_CACHE });
    api.apply(&config_map("kube-system/dnsebpf", corefile));
    api.apply(&import("kube-system/edge1", WORKLOAD));
    api.apply(&import("kube-system/apps", "192.0.2.20 *.apps.c1.test"));
    api.apply(&import("kube-system/garbled", "broken.test {\n forward\n"));
    let daemon = cluster.daemon(&[]);
    let other_node = cluster.node.outside().daemon(&[
        "run",
        "--dataplane=off",
        "--node-name=other",
        "--state-dir=/run/other/state",
        "--run-dir=/run/other/run",
        "--health-address=127.0.0.1:8081",
        "--corefile",
        cluster
            .node
            .write("/run/other/Corefile", ". {\n bind 127.0.0.1\n}"),
        "--kubeconfig",
        &api.kubeconfig("dnsebpf"),
    ]);
    cluster.await_path(&pod, Path::Daemon);
    let is = |name, expected: &[&str]| await_addresses(&pod, CLUSTER_IP, name, expected);
    is("shop.apps.c1.test", &["192.0.2.20"]);
    is("api.edge1.lab", &["192.168.100.3"]);

    // Additions and deletions reach the kernel, over a cached denial too.
    let exact = import(
        "kube-system/exact",
        "192.0.2.21 shop.apps.c1.test db.c1.test",
    );
    for name in ["shop.apps.c1.test", "db.c1.test"] {
        warm(&daemon, &pod, &query(name, RecordType::A));
    }
    api.apply(&exact);
    is("shop.apps.c1.test", &["192.0.2.21"]);
    is("db.c1.test", &["192.0.2.21"]);
    warm(&daemon, &pod, &query("db.c1.test", RecordType::A));
    api.delete(&exact);
    is("db.c1.test", &[]);
    api.apply(&exact);

    let secret = cluster
        .node
        .write("/run/secret", "192.0.2.66 secret.test\n");
    let block = |body: &str| format!("secret.test {{\n {body}\n}}");
    let refused = [
        ("edge1", WORKLOAD.replace("whoami", "whoareyou")),
        ("rival", WORKLOAD.replace("100.3", "100.66")),
        ("reads-hosts", block(&format!("hosts {secret}"))),
        ("reads-import", block(&format!("import {secret}"))),
        ("reads-resolv", block(&format!("forward . {secret}"))),
        ("opens-port", "secret.test:1053 {\n whoami\n}".into()),
        ("opens-bind", block("bind 127.0.0.1")),
        ("opens-health", block("health :8099")),
    ];
    for (name, text) in &refused {
        api.apply(&import(&format!("kube-system/{name}"), text));
    }
    for (name, _) in &refused {
        daemon.wait_for_log(&format!("kube-system/{name}/custom.hosts"));
        assert!(!await_event(api, name).contains("192.0.2.66"));
    }
    assert!(await_event(api, "edge1").contains("whoareyou"));
    wait_until("the metric", || {
        let metrics = daemon.metrics();
        metrics.count("dnsebpf_config_source_error", &[]) == refused.len() as u64 + 1
    });
    let all_is_well = || {
        is("api.edge1.lab", &["192.168.100.3"]);
        is("shop.apps.c1.test", &["192.0.2.21"]);
        is("mail.apps.c1.test", &["192.0.2.20"]);
        is("secret.test", &[]);
    };
    all_is_well();
    other_node.wait_for_log("kube-system/garbled/custom.hosts");

    // Without the pins, nothing but the saved state is left to answer from.
    daemon.kill();
    cluster.node.sh("rm -r /sys/fs/bpf/dnsebpf");
    cluster.cut_off_api();
    let _daemon = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    all_is_well();

    cluster.reconnect_api();
    api.apply(&import(
        "kube-system/edge1",
        &WORKLOAD.replace(".3 ", ".4 "),
    ));
    is("api.edge1.lab", &["192.168.100.4"]);
    assert_eq!(events(api, "garbled").len(), 1);
}

#[test]
fn imports_past_the_limits_are_set_aside() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    let _daemon = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    let resolves = |name, address| await_addresses(&pod, CLUSTER_IP, name, &[address]);
    let large = |line: &str| format!("{line}\n#{}", "x".repeat(900_000));
    api.apply(&import("kube-system/a", &large("192.0.2.1 a.test")));
    api.apply(&import("kube-system/b", &large("192.0.2.2 b.test")));
    api.apply(&import("kube-system/c", "192.0.2.3 c.test"));
    resolves("c.test", "192.0.2.3");

    api.apply(&import("kube-system/c", &large("192.0.2.4 c.test")));
    assert!(await_event(api, "c").contains("2 MiB"));
    resolves("b.test", "192.0.2.2");
    resolves("c.test", "192.0.2.3");
    api.delete(&import("kube-system/a", ""));
    resolves("c.test", "192.0.2.4");

    let keys = (0..5000).map(|number| (format!("key-{number}"), json!("")));
    let many = config_map("kube-system/many", keys.collect());
    api.apply(&labelled(many, json!({ "dnsebpf/import": "" })));
    assert!(await_event(api, "many").contains("2,000 keys"));
    resolves("c.test", "192.0.2.4");
    assert_eq!(events(api, "many").len(), 1);
}

/// `helm upgrade` changes the ConfigMap, and starts a new pod beside the old one.
#[test]
fn an_upgrade_to_a_wrong_corefile_is_reported_and_never_ready() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    let _old = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    let load = Load::start(&pod, CLUSTER_IP, 200, |n| {
        format!("web{n}.default.svc.cluster.local")
    });

    let corefile = format!(". {{\nforward . {UPSTREAM_2}\n}}");
    let map = config_map("kube-system/dnsebpf", json!({ "Corefile": corefile }));
    api.apply(&map);
    let new = Daemon::spawn(&cluster.node, cluster.node.dnsebpf(&cluster.arguments()));
    assert!(await_event(api, "dnsebpf").contains("cluster.local. would no longer resolve"));
    assert!(await_event(api, NODE_NAME).contains("the new dnsebpf instance is set aside"));
    assert!(!new.log().contains("ready to serve"));

    api.delete(&map);
    new.wait_for_log("ready to serve");
    load.finish().assert_all_answered();
}
