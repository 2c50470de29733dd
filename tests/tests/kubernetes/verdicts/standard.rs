//! NetworkPolicy, as a CNI applies it: at both ends, and to the pod that the Service leads to.

use super::*;
use crate::policy::egress_policy;

fn allowing(rule: Value) -> Value {
    egress_policy("default/egress", json!({ "app": "app" }), json!([rule]))
}

pub fn ingress_policy_on_cluster_dns_counts(scene: &Scene) {
    let api = &scene.cluster.api;
    // Only the Pod has this label. The Service's selector does not.
    let spec = json!({
        "podSelector": { "matchLabels": { "tier": "system" } },
        "ingress": [{ "from": [{ "namespaceSelector": { "matchLabels": { "dns": "yes" } } }] }],
    });
    let name = "kube-system/ingress";
    let policy = with_spec("networking.k8s.io/v1", "NetworkPolicy", name, spec);
    api.apply(&policy);
    scene.expect_both("denied", name);
    api.apply(&labelled(namespace("team"), json!({ "dns": "yes" })));
    scene.expect(&scene.other, "allowed", name);
    scene.expect(&scene.app, "denied", name);
    assert_eq!(scene.status()["host_verdict"]["served"], false);
    scene.clear(&[&policy]);
    assert_eq!(scene.status()["host_verdict"]["served"], true);
}

pub fn a_rule_must_reach_the_pods_of_cluster_dns(scene: &Scene) {
    let Scene { cluster, app, .. } = scene;
    let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];
    for block in [
        json!({ "cidr": "169.254.0.0/16" }),
        json!({ "cidr": "0.0.0.0/0", "except": private }),
    ] {
        let policy = allowing(json!({ "to": [{ "ipBlock": block }] }));
        cluster.api.apply(&policy);
        scene.expect(app, "denied", "default/egress");
        // The CNI lets these through, and the cache is behind it.
        assert_eq!(cluster.path(app, LOCAL_IP), Some(Path::Daemon));
        scene.clear(&[&policy]);
    }
}

pub fn a_port_is_named_by_the_container(scene: &Scene) {
    let to_port = |name| allowing(json!({ "ports": [{ "protocol": "UDP", "port": name }] }));
    for (name, reason) in [("dns", "denied"), ("resolver", "allowed")] {
        scene.cluster.api.apply(&to_port(name));
        scene.expect(&scene.app, reason, "default/egress");
    }
    scene.clear(&[&to_port("dns")]);
}
