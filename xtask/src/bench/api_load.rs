//! `cargo xtask bench-kubernetes --policies`: what one node asks of the API server, what it keeps,
//! and how soon a policy applies.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use super::api_objects;
use super::kubernetes::{add_cluster_dns, in_parallel};
use super::memory::mebibytes;
use super::rounds::median;

const POLICIES_PER_NAMESPACE: u32 = 20;
const PODS: u32 = 30;
const CHANGES: u32 = 10;
/// The time after which each watch is renewed.
const IDLE: Duration = Duration::from_secs(120);
const LIST_LIMIT: Duration = Duration::from_secs(300);
const AUDIT_LOG: &str = "/run/audit.log";
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: [dnsebpf]}]";

struct Bench {
    api: ApiServer,
    node: Node,
    pods: Vec<Pod>,
}

/// Watches begun, other requests, and KiB sent to the node.
type Totals = [usize; 3];

pub fn measure(policies: u32) -> Result<()> {
    let namespaces = policies.div_ceil(POLICIES_PER_NAMESPACE).max(PODS);
    let mut bench = Bench::new();
    let _cluster_dns = add_cluster_dns(&bench.node, &bench.api);
    in_parallel(0..namespaces, |number| {
        bench.api.apply(&namespace(&format!("team-{number}")));
    });
    for number in 0..PODS {
        let made = bench.node.pod();
        let object = pod(&format!("team-{number}/web"), &[made.ip]);
        (bench.api).apply(&labelled(object, app_labels(number)));
        bench.pods.push(made);
    }
    println!("| Policies | While | Watches begun | Other requests | KiB sent |");
    println!("|---|---|---|---|---|");
    bench.start("None")?.stop();

    for number in 1..3 {
        bench.api.define_kind_of(&policy(number, namespaces));
    }
    in_parallel(0..policies, |number| {
        bench.api.apply(&policy(number, namespaces));
    });
    let policies = policies.to_string();
    let daemon = bench.start(&policies)?;
    bench.row(&policies, "Idle for 2 minutes", || thread::sleep(IDLE))?;
    let mut times = Vec::new();
    bench.row(&policies, &format!("{CHANGES} changes"), || {
        times = bench.time_changes(&daemon);
    })?;

    let metrics = daemon.metrics();
    let left_out = metrics.count("dnsebpf_kube_watches_over_limit", &[]);
    ensure!(left_out == 0, "the objects did not fit");
    let counted = mebibytes(metrics.count("dnsebpf_kube_object_bytes", &[]));
    let [peak, heap] = ["VmHWM:", "RssAnon:"].map(|label| mebibytes(daemon.status_bytes(label)));
    println!("\nMiB: objects as counted {counted:.1}, anonymous {heap:.1}, peak {peak:.1}.");
    let slowest = times.iter().copied().fold(0.0, f64::max);
    let median = median(times.into_iter());
    println!("A change applied in: median {median:.0} ms, slowest {slowest:.0} ms.");
    Ok(())
}

impl Bench {
    fn new() -> Self {
        let node = Node::new();
        let audit_policy = node.outside().write("/run/audit.yaml", AUDIT_POLICY);
        let flags = [
            "--disable-admission-plugins=ServiceAccount",
            &format!("--audit-log-path={AUDIT_LOG}"),
            &format!("--audit-policy-file={audit_policy}"),
        ];
        let api = ApiServer::start(node.outside(), GATEWAY, &flags);
        for object in grant("dnsebpf", "dnsebpf", json!([reading("*", &["*"])])) {
            api.apply(&object);
        }
        node.nft(
            "table inet api {
                counter sent {}
                chain in { type filter hook input priority 0; tcp sport 6443 counter name sent; }
            }",
        );
        let pods = Vec::new();
        Self { api, node, pods }
    }

    fn start(&self, policies: &str) -> Result<Daemon> {
        self.node.sh("rm -rf /var/lib/dnsebpf");
        let kubeconfig = self.api.kubeconfig("dnsebpf");
        let arguments = ["run", "--kubeconfig", &kubeconfig, "--node-name", NODE_NAME];
        self.row(policies, "Starting", || {
            let daemon = self.node.daemon(&arguments);
            wait_within(LIST_LIMIT, "every pod to be served", || {
                thread::sleep(Duration::from_secs(1));
                served(&daemon) == PODS
            });
            daemon
        })
    }

    /// Denies one pod, and allows it again. Returns the milliseconds that each change took.
    fn time_changes(&self, daemon: &Daemon) -> Vec<f64> {
        let spec = json!({ "endpointSelector": {}, "egressDeny": [{ "toEntities": ["all"] }] });
        let fields = json!({ "spec": spec });
        let deny = object("cilium.io/v2", "CiliumNetworkPolicy", "team-0/deny", fields);
        let time = |number: u32| {
            let denies = number.is_multiple_of(2);
            let started = Instant::now();
            if denies {
                self.api.apply(&deny);
            } else {
                self.api.delete(&deny);
            }
            wait_until("the change", || served(daemon) == PODS - u32::from(denies));
            let took = started.elapsed().as_secs_f64() * 1e3;
            // Uneven pauses, so that changes do not fall in step with a timer.
            thread::sleep(Duration::from_millis(137) * number);
            took
        };
        (0..CHANGES).map(time).collect()
    }

    fn row<T>(&self, policies: &str, what: &str, work: impl FnOnce() -> T) -> Result<T> {
        let before = self.totals()?;
        let made = work();
        let after = self.totals()?;
        let [watches, others, sent] = [0, 1, 2].map(|i| after[i] - before[i]);
        println!("| {policies} | {what} | {watches} | {others} | {sent} |");
        Ok(made)
    }

    fn totals(&self) -> Result<Totals> {
        let log = self.node.outside().read(AUDIT_LOG);
        let watches = log.matches(r#""verb":"watch""#).count();
        let counter = self.node.sh("nft list counter inet api sent");
        let mut words = counter.split_whitespace().skip_while(|it| *it != "bytes");
        let bytes: usize = words.nth(1).context("no count of bytes")?.parse()?;
        Ok([watches, log.lines().count() - watches, bytes >> 10])
    }
}

fn served(daemon: &Daemon) -> u32 {
    let metrics = daemon.metrics();
    metrics.count("dnsebpf_pods", &[("verdict", "served")]) as u32
}

fn app_labels(number: u32) -> Value {
    json!({ "app.kubernetes.io/name": format!("web-{number}") })
}

/// NetworkPolicy's, Cilium's and Calico's take turns. Each allows DNS and two other peers.
fn policy(number: u32, namespaces: u32) -> Value {
    let name = format!("team-{}/egress-{number}", number % namespaces);
    let database = format!("database-{number}");
    let (api_version, kind, spec) = match number % 3 {
        0 => return api_objects::policy(&name, number),
        1 => {
            let dns =
                json!({ "io.kubernetes.pod.namespace": "kube-system", "k8s-app": "kube-dns" });
            let rules = json!([
                { "toEndpoints": [{ "matchLabels": dns }], "toPorts": [{ "ports": [{ "port": "53" }] }] },
                { "toEndpoints": [{ "matchLabels": { "app.kubernetes.io/name": database } }] },
                { "toCIDRSet": [{ "cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"] }] },
            ]);
            let selector = json!({ "matchLabels": app_labels(number) });
            let spec = json!({ "endpointSelector": selector, "egress": rules });
            ("cilium.io/v2", "CiliumNetworkPolicy", spec)
        }
        _ => {
            let allow = |to| json!({ "action": "Allow", "protocol": "UDP", "destination": to });
            let rules = [
                json!({ "namespaceSelector": "all()", "selector": "k8s-app == 'kube-dns'", "ports": [53] }),
                json!({ "selector": format!("app.kubernetes.io/name == '{database}'") }),
                json!({ "notNets": ["10.0.0.0/8"] }),
            ];
            let spec = json!({
                "selector": format!("app.kubernetes.io/name == 'web-{number}'"),
                "types": ["Egress"],
                "egress": rules.map(allow),
            });
            ("crd.projectcalico.org/v1", "NetworkPolicy", spec)
        }
    };
    object(api_version, kind, &name, json!({ "spec": spec }))
}
