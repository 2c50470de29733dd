//! `cargo xtask bench-kubernetes --objects`: memory with many policies and labelled ConfigMaps.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use super::kubernetes::{add_cluster_dns, in_parallel};
use super::memory::mebibytes;

const POLICIES: u32 = 20_000;
const NAMESPACES: u32 = 1_000;
const SMALL_MAPS: u32 = 2_000;
const LARGE_MAPS: u32 = 60;
const LIST_LIMIT: Duration = Duration::from_secs(300);
/// Long enough for the daemon to give freed memory back.
const SETTLE: Duration = Duration::from_secs(15);

struct Bench {
    api: ApiServer,
    node: Node,
}

pub fn measure() -> Result<()> {
    println!("| Objects | After | Peak, MiB | Settled, MiB | Policies as counted, MiB |");
    println!("|---|---|---|---|---|");
    Bench::new().run("None", 0)?;

    let bench = Bench::new();
    in_parallel(0..LARGE_MAPS, |number| {
        let text = format!("192.0.2.1 large{number}.test\n#{}", "x".repeat(1_000_000));
        bench.api.apply(&import(&format!("large-{number}"), &text));
    });
    bench.run("Large ConfigMaps", 0)?;
    drop(bench);

    let bench = Bench::new();
    in_parallel(0..NAMESPACES, |number| {
        bench.api.apply(&namespace(&format!("team-{number}")));
    });
    in_parallel(0..POLICIES, |number| {
        let name = format!("team-{}/egress-{number}", number % NAMESPACES);
        bench.api.apply(&policy(&name, number));
    });
    in_parallel(1..SMALL_MAPS, |number| {
        let text = format!("192.0.2.1 small{number}.test");
        bench.api.apply(&import(&format!("small-{number}"), &text));
    });
    bench.run("Policies and ConfigMaps", SMALL_MAPS)
}

impl Bench {
    fn new() -> Self {
        let node = Node::new();
        let api = ApiServer::start(node.outside(), GATEWAY, &[]);
        let bench = Self { api, node };
        bench.mark(1);
        bench
    }

    /// Writes the ConfigMap and the policy by which `report` knows that the lists have been read.
    fn mark(&self, round: u8) {
        let text = format!("192.0.2.{round} marker.test");
        self.api.apply(&import("a-marker", &text));
        let selector = json!({ "matchLabels": { "a": "a".repeat(usize::from(round) * 30) } });
        let spec = json!({ "podSelector": selector, "policyTypes": ["Egress"] });
        self.api.apply(&network_policy("default/marker", spec));
    }

    fn run(&self, objects: &str, small_maps: u32) -> Result<()> {
        let Self { api, node } = self;
        let _cluster_dns = add_cluster_dns(node, api);
        let kubeconfig = api.kubeconfig("admin");
        let daemon = node.daemon(&["run", "--kubeconfig", &kubeconfig, "--node-name", NODE_NAME]);
        let policy_bytes = self.report(&daemon, objects, 1, 0)?;

        // A restarted API server has no history, so the daemon has to list everything again.
        node.nft(
            "table inet outage {
                chain out { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }
            }",
        );
        api.restart();
        self.mark(2);
        api.restart();
        std::fs::write(format!("/proc/{}/clear_refs", daemon.pid()), "5")?;
        node.nft("delete table inet outage");
        self.report(&daemon, objects, 2, policy_bytes)?;

        for number in 1..small_maps {
            let found = addresses(&node.ask(LOCAL_IP, &format!("small{number}.test")));
            ensure!(found == [ip("192.0.2.1")], "import {number} did not fit");
        }
        Ok(())
    }

    /// Prints a row once the round's marks have arrived, and returns the policies' size.
    fn report(&self, daemon: &Daemon, objects: &str, round: u8, earlier: u64) -> Result<u64> {
        let policies = [("resource", "networkpolicies")];
        let total = |name, labels: &[_]| daemon.metrics().count(name, labels);
        wait_within(LIST_LIMIT, "the lists", || {
            thread::sleep(Duration::from_secs(1));
            let marker = addresses(&self.node.ask(LOCAL_IP, "marker.test"));
            marker == [ip(&format!("192.0.2.{round}"))]
                && total("dnsebpf_kube_watches_failing", &[]) == 0
                && total("dnsebpf_kube_object_bytes", &policies) > earlier
        });
        thread::sleep(SETTLE);
        let left_out = total("dnsebpf_kube_watches_over_limit", &[]);
        ensure!(left_out == 0, "the objects did not fit");
        let policy_bytes = total("dnsebpf_kube_object_bytes", &policies);
        let [peak, settled] = ["VmHWM:", "VmRSS:"].map(|label| daemon.status_bytes(label));
        let [peak, settled, counted] = [peak, settled, policy_bytes].map(mebibytes);
        let after = if round == 1 { "Start" } else { "Relist" };
        println!("| {objects} | {after} | {peak:.1} | {settled:.1} | {counted:.1} |");
        Ok(policy_bytes)
    }
}

fn import(name: &str, hosts: &str) -> Value {
    let map = config_map(&format!("kube-system/{name}"), json!({ "hosts": hosts }));
    labelled(map, json!({ "dnsebpf/import": "" }))
}

fn network_policy(name: &str, spec: Value) -> Value {
    let fields = json!({ "spec": spec });
    object("networking.k8s.io/v1", "NetworkPolicy", name, fields)
}

/// All three rules allow UDP, so the daemon has to keep them all.
pub(super) fn policy(name: &str, number: u32) -> Value {
    let app = |name: &str| json!({ "matchLabels": { "app.kubernetes.io/name": format!("{name}-{number}") } });
    let cluster_dns = json!({
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "kube-system" } },
        "podSelector": { "matchLabels": { "k8s-app": "kube-dns" } },
    });
    let rules = json!([
        { "to": [cluster_dns], "ports": [{ "protocol": "UDP", "port": 53 }, { "port": 53 }] },
        { "to": [{ "podSelector": app("database") }] },
        { "to": [{ "ipBlock": { "cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"] } }] },
    ]);
    let spec = json!({ "podSelector": app("web"), "policyTypes": ["Egress"], "egress": rules });
    network_policy(name, spec)
}
