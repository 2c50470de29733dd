//! The selectors and the opt-out label. Starting an API server is slow, so one goes through every
//! step.

mod canary;
mod opt_out;
mod syntax;

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::sources::import;
use crate::status;

const IMPORTED_NAME: &str = "db.test";

struct Scene {
    cluster: Cluster,
    /// `shop/web`, which has the label `app: web`.
    web: Pod,
    /// `shop/db`
    db: Pod,
    /// `default/other`
    other: Pod,
}

#[test]
fn only_the_chosen_pods_are_served() {
    let scene = Scene::new();
    syntax::the_api_server_reads_selectors_as_we_do(&scene);
    canary::what_cannot_be_read_chooses_no_pod(&scene);
    let rules = json!([reading("", &["namespaces"])]);
    scene.cluster.grant("names", rules);

    let daemon = scene
        .cluster
        .daemon(&[&format!("--local-ip={LOCAL_IP},{LOCAL_IP_V6}")]);
    opt_out::the_label_applies_both_ways_and_loses_no_query(&scene, &daemon);
    opt_out::policy_still_holds(&scene);
    opt_out::a_pod_on_the_hosts_network_takes_the_host_along(&scene);
    daemon.stop();

    for policy in ["respect", "ignore"] {
        canary::nothing_changes_outside_it(&scene, policy);
    }
    canary::a_restart_with_no_api_never_widens_it(&scene);
}

impl Scene {
    fn new() -> Self {
        let cluster = Cluster::new();
        cluster.api.apply(&namespace("shop"));
        let hosts = format!("192.0.2.10 {IMPORTED_NAME}");
        cluster.api.apply(&import("kube-system/lab", &hosts));
        Self {
            web: cluster.pod("shop/web", json!({ "app": "web" })),
            db: cluster.pod("shop/db", json!({})),
            other: cluster.pod("default/other", json!({})),
            cluster,
        }
    }

    fn status(&self) -> Value {
        wait_for("the status", || status::try_json(&self.cluster.node))
    }

    /// Waits until `status` gives this reason, and the pod's queries take the path that goes with it.
    #[track_caller]
    fn expect(&self, pod: &Pod, reason: &str) {
        wait_within(APPLIES, &format!("{} to be {reason}", pod.veth), || {
            let status = self.status();
            let mut rows = status["pods"].as_array().unwrap().iter();
            rows.any(|row| row["interface"] == *pod.veth && row["reason"] == reason)
        });
        match reason {
            "allowed" | "unchecked" => self.cluster.await_path(pod, Path::Daemon),
            _ => self.cluster.await_path(pod, Path::Cni),
        }
    }

    #[track_caller]
    fn expect_host(&self, path: Path) {
        wait_within(APPLIES, &format!("the host's path to be {path:?}"), || {
            self.cluster.path(&self.cluster.node, CLUSTER_IP) == Some(path)
        });
    }

    #[track_caller]
    fn assert_status_has(&self, texts: &[&str]) {
        let status = status::text(&self.cluster.node);
        assert!(texts.iter().all(|text| status.contains(text)), "{status}");
    }

    /// The machine may be short of CPU, which is not what these tests are about.
    fn problems(&self) -> Vec<String> {
        let status = self.status();
        let kinds = status["problems"].as_array().unwrap().iter();
        let kinds = kinds.map(|problem| problem["kind"].as_str().unwrap().to_owned());
        kinds.filter(|kind| kind != "short_of_cpu").collect()
    }
}

fn pods_left(daemon: &Daemon, reason: &str) -> u64 {
    let labels = [("verdict", "left"), ("reason", reason)];
    daemon.metrics().count("dnsebpf_pods", &labels)
}

fn is_the_imported_answer(reply: &Message) -> bool {
    addresses(reply) == [ip("192.0.2.10")]
}
