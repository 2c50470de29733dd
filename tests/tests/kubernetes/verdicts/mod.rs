//! Each pod's verdict, as the API's kinds, objects and rights change. Starting an API server is
//! slow, so one goes through every step, and each step leaves both pods served.

mod cnis;
mod kinds;
mod rights;
mod standard;

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::status;

struct Scene {
    cluster: Cluster,
    /// `default/app`, which has the label `app: app`.
    app: Pod,
    /// `team/other`
    other: Pod,
}

#[test]
fn each_pod_is_served_that_the_cni_would_let_ask_and_no_other() {
    let scene = Scene::new();
    rights::the_first_releases_role_is_safe_and_what_it_lacks_is_named(&scene);

    let daemon = scene.cluster.daemon(&[]);
    scene.expect_both("allowed", "");
    standard::ingress_policy_on_cluster_dns_counts(&scene);
    standard::a_rule_must_reach_the_pods_of_cluster_dns(&scene);
    standard::a_port_is_named_by_the_container(&scene);
    kinds::each_vendors_kinds_are_followed_as_they_come_and_go(&scene);
    kinds::what_is_not_known_leaves_the_pods_that_it_could_govern(&scene);
    cnis::calico_is_found_with_no_interface_of_its_own(&scene);
    cnis::awss_strict_mode_is_found(&scene);
    cnis::cilium_is_read_with_its_settings(&scene, daemon);
}

impl Scene {
    fn new() -> Self {
        let cluster = Cluster::new();
        cluster.api.apply(&namespace("team"));
        cluster
            .api
            .apply(&object("v1", "Node", NODE_NAME, json!({})));
        let port = json!({ "name": "resolver", "containerPort": 8053, "protocol": "UDP" });
        let container = json!({ "name": "coredns", "image": "none", "ports": [port] });
        let spec = json!({ "spec": { "nodeName": "elsewhere", "containers": [container] } });
        let coredns = merged(pod("kube-system/coredns", &[CLUSTER_DNS]), spec);
        let labels = json!({ "k8s-app": "kube-dns", "tier": "system" });
        cluster.api.apply(&labelled(coredns, labels));
        Self {
            app: cluster.pod("default/app", json!({ "app": "app" })),
            other: cluster.pod("team/other", json!({})),
            cluster,
        }
    }

    fn status_text(&self) -> String {
        status::text(&self.cluster.node)
    }

    fn status(&self) -> Value {
        status::json(&self.cluster.node)
    }

    /// Waits until `status` gives this reason, with `text` in its object or detail. The pod's
    /// queries must then take the path that goes with the reason.
    #[track_caller]
    fn expect(&self, pod: &Pod, reason: &str, text: &str) {
        let mut last = Value::Null;
        let what = format!("{} to be {reason} ({text})", pod.veth);
        wait_within(APPLIES, &what, || {
            let status = self.status();
            let mut rows = status["pods"].as_array().unwrap().iter();
            let row = rows.find(|row| row["interface"] == *pod.veth);
            let row = row.cloned().unwrap_or_default();
            if row != last {
                println!("{row}");
            }
            last = row;
            let why = format!("{} {}", last["object"], last["detail"]);
            last["reason"] == reason && why.contains(text)
        });
        let is_served = reason == "allowed";
        assert_eq!(last["served"], is_served);
        let path = if is_served { Path::Daemon } else { Path::Cni };
        self.cluster.await_path(pod, path);
    }

    #[track_caller]
    fn expect_both(&self, reason: &str, text: &str) {
        self.expect(&self.app, reason, text);
        self.expect(&self.other, reason, text);
    }

    /// Deletes the objects, after which nothing may keep a pod from us.
    #[track_caller]
    fn clear(&self, objects: &[&Value]) {
        for object in objects {
            self.cluster.api.delete(object);
            self.cluster.api.await_absence(object);
        }
        self.expect_both("allowed", "");
    }
}

fn with_spec(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    object(api_version, kind, name, json!({ "spec": spec }))
}

fn the_app() -> Value {
    json!({ "matchLabels": { "app": "app" } })
}

fn cilium_policy(name: &str, egress: Value) -> Value {
    let spec = json!({ "endpointSelector": the_app(), "egress": [egress] });
    with_spec("cilium.io/v2", "CiliumNetworkPolicy", name, spec)
}
