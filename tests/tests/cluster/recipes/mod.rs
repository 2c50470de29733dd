//! Runs docs/recipes.md from top to bottom on one cluster, and checks what pods see at each step.

mod names;
mod operating;
mod registry;

use std::time::Instant;

use dnsebpf_tests::cluster::{Cluster, CniPlugin, ProxyMode};
use dnsebpf_tests::*;

use crate::page::{self, Recipe};
use crate::waits::{wait_for_cluster_dns, wait_for_one_daemon};

struct Scene {
    /// The network namespace of `shop/web`.
    web: Namespace,
    /// That of a pod in another namespace.
    other: Namespace,
    /// The node's resolver, to which CoreDNS forwards.
    upstream: MockDns,
    cluster: Cluster,
}

#[test]
fn each_recipe_does_what_it_says() {
    let scene = Scene::start();
    let page = std::fs::read_to_string(workspace_dir().join("docs/recipes.md")).unwrap();
    for mut recipe in page::recipes(&page, &scene.cluster) {
        let check = match recipe.title {
            "A canary, and backing out" => operating::canary,
            "On call" => operating::on_call,
            "Custom hosts for each workload cluster" => names::custom_hosts,
            "host.k3d.internal that survives restarts" => names::k3d_host,
            "A registry behind a Service" => names::registry,
            "force_tcp for each zone" => names::force_tcp,
            title => panic!("no test runs the recipe {title:?}"),
        };
        let started = Instant::now();
        check(&scene, &mut recipe);
        recipe.assert_finished();
        println!("{}: {:.1?}", recipe.title, started.elapsed());
    }
}

impl Scene {
    fn start() -> Self {
        let cluster = Cluster::start(ProxyMode::Iptables, CniPlugin::Ptp);
        let manifest = cluster.write("/run/shop.yaml", include_str!("shop.yaml"));
        cluster.sh_as_admin(&format!("kubectl apply --filename={manifest}"));
        let [web, other] = ["web --namespace=shop", "other --namespace=kube-system"].map(|pod| {
            cluster.network_at(&cluster.sh_as_admin(&format!(
                "kubectl wait pod/{pod} --for=condition=Ready --timeout=3m >/dev/null
                 kubectl get pod/{pod} --output=jsonpath={{.status.podIP}}"
            )))
        });
        let upstream = cluster.upstream();
        wait_for_cluster_dns(&web, "a.test");
        Self {
            web,
            other,
            upstream,
            cluster,
        }
    }

    /// Runs a block that installs or upgrades the chart, and waits until the old pod has gone.
    #[track_caller]
    fn roll_out(&self, recipe: &mut Recipe, text: &str) {
        recipe.run(text);
        wait_for_one_daemon(&self.cluster);
    }

    /// Waits until `shop/web` gets this address.
    #[track_caller]
    fn expect_address(&self, name: &str, address: std::net::IpAddr) {
        wait_until(&format!("{name} to be {address}"), || {
            addresses(&self.web.ask(CLUSTER_IP, name)) == [address]
        });
    }
}
