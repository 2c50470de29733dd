//! `coredns-custom`, as cluster DNS's Corefile and our rights change.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::sources::await_event;
use crate::status;

const IMPORTING: &str = ".:53 {\n import custom/*.override\n}\nimport custom/*.server\n";
const LEFT: &str = "left to cluster DNS";

#[test]
fn keys_apply_once_and_only_where_they_can_work() {
    let cluster = Cluster::new();
    let (api, pod) = (&cluster.api, cluster.pod("default/client", json!({})));
    let set_corefile = |text| {
        let data = json!({ "Corefile": text });
        api.apply(&config_map("kube-system/coredns", data));
    };
    let await_states = |expected: [&str; 3]| {
        wait_until(&format!("the states {expected:?}"), || {
            let text = status::text(&cluster.node);
            let rows = text.lines().filter(|it| it.starts_with("kube-system/"));
            let states = rows.filter_map(|row| Some(row.rsplit_once("  ")?.1));
            states.eq(expected)
        });
    };
    let await_sent = |server: &MockDns, asked: &str, sent: &str| {
        wait_within(APPLIES, &format!("{asked} to be sent as {sent}"), || {
            let name = new_name();
            pod.ask(CLUSTER_IP, &format!("{name}.{asked}"));
            server.count(&format!("{name}.{sent}")) > 0
        });
    };
    set_corefile(IMPORTING);
    let keys = json!({
        "a.server": "a.test {\n forward . 127.0.0.1\n}",
        "b.server": "b.test {\n kubernetes\n}",
        "c.override": "rewrite name suffix .shop.test .eu.shop.test answer auto",
    });
    api.apply(&config_map("kube-system/coredns-custom", keys));
    let daemon = cluster.daemon(&[]);
    await_states([LEFT; 3]);
    await_sent(&cluster.endpoint, "shop.test", "shop.test");
    assert!(!daemon.log().contains("set aside"), "{}", daemon.log());

    set_corefile(".:53 {\n}");
    await_states(["set aside", "set aside", "applied"]);
    await_sent(&cluster.endpoint, "shop.test", "eu.shop.test");
    await_sent(&cluster.endpoint, "b.test", "b.test");
    await_event(api, "coredns-custom");
    daemon.wait_for_log("cannot forward to loopback");
    daemon.wait_for_log("list and watch namespaces, services, endpointslices in");

    cluster.grant_directive_rights();
    await_states(["set aside", "applied", "applied"]);
    let service = "kube-dns.kube-system.svc.b.test";
    await_addresses(&pod, CLUSTER_IP, service, &[&CLUSTER_IP.to_string()]);

    set_corefile(IMPORTING);
    await_states([LEFT; 3]);
    wait_until("the Corefile to be saved", || {
        let saved = cluster.node.read("/var/lib/dnsebpf/config.json");
        saved.contains("import custom")
    });
    daemon.kill();
    cluster.cut_off_api();
    let daemon = cluster.daemon(&[]);
    await_states([LEFT; 3]);
    await_sent(&cluster.endpoint, "shop.test", "shop.test");

    daemon.kill();
    let _daemon = cluster.daemon(&["--upstream", "host"]);
    let partly = format!("applied; {LEFT} for cluster.local. in-addr.arpa. ip6.arpa.");
    await_states(["set aside", "applied", &partly]);
    await_sent(&cluster.upstream, "shop.test", "eu.shop.test");
}
