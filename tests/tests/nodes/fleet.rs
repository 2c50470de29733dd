//! Two nodes, each with a pod for dnsebpf to serve and a control pod that it never hooks.

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::cluster::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

const CLUSTER_DNS_PODS: &str = "k8s-app=kube-dns";

pub struct Fleet {
    /// The network namespaces of these pods, in the order of [`Self::nodes`].
    pub clients: Vec<Namespace>,
    pub controls: Vec<Namespace>,
    _upstream: MockDns,
    // A failing test's report needs both kubelets, so the worker is dropped last.
    pub cluster: Cluster,
    worker: Worker,
}

impl Fleet {
    /// Cluster DNS starts on the worker.
    pub fn start(proxy: ProxyMode, cni: CniPlugin) -> Self {
        let cluster = Cluster::start_dual_stack(proxy, cni);
        let mut fleet = Self {
            clients: Vec::new(),
            controls: Vec::new(),
            _upstream: cluster.upstream(),
            worker: Worker::join(&cluster, image_under_test()),
            cluster,
        };
        fleet.cluster.apply(include_str!("clients.yaml"));
        fleet.move_cluster_dns(&fleet.worker);
        [fleet.clients, fleet.controls] = ["app=client", "app=control"].map(|label| {
            (fleet.cluster).wait_for_pods(label, "status.podIP", |ips| ips.len() == 2);
            Vec::from(fleet.nodes().map(|node| fleet.pod_network(label, node)))
        });
        for pod in fleet.clients.iter().chain(&fleet.controls) {
            for server in CLUSTER_IPS {
                wait_until(&format!("kube-proxy to lead {server} to CoreDNS"), || {
                    let client = pod.connect(Transport::Udp, server).unwrap();
                    let client = client.timeout(Duration::from_millis(500));
                    client.exchange(&query("a.test", RecordType::A)).is_ok()
                });
            }
        }
        fleet
    }

    pub fn nodes(&self) -> [&Member; 2] {
        [self.cluster.first(), &self.worker]
    }

    /// The host's end of each control pod's veth.
    pub fn control_veths(&self) -> [String; 2] {
        [0, 1].map(|index| {
            // The pod's end is listed as `2: eth0@if7: …`, and the host's as `7: NAME@if2: …`.
            let own = self.controls[index].ip("link show eth0");
            let (_, peer) = own.split_once("@if").unwrap();
            let start = format!("{}: ", peer.split(':').next().unwrap());
            let links = self.nodes()[index].ip("link show");
            let link = links.lines().find_map(|line| line.strip_prefix(&start));
            link.unwrap().split('@').next().unwrap().to_owned()
        })
    }

    /// Replaces its pod by one on `node`, as a Deployment's rollout does. Returns the new address
    /// once the old pod has gone.
    pub fn move_cluster_dns(&self, node: &Member) -> String {
        let pod = json!({"nodeSelector": {"kubernetes.io/hostname": node.name()}});
        let patch = json!({"spec": {"replicas": 1, "template": {"spec": pod}}}).to_string();
        (self.cluster).kubectl(&["patch", "deployment/coredns", "--patch", &patch]);
        self.cluster.wait_for_rollout("deployment/coredns");
        (self.cluster).wait_for_pods(CLUSTER_DNS_PODS, "spec.nodeName", |it| it == [node.name()]);
        self.pod_field(CLUSTER_DNS_PODS, node, "status.podIP")
    }

    /// Waits until `count` daemons are ready, and no other is left.
    pub fn wait_for_daemons(&self, count: usize) {
        self.cluster.wait_for_rollout("daemonset/dnsebpf");
        let ready = "status.containerStatuses[0].ready";
        (self.cluster).wait_for_pods(DAEMON_PODS, ready, |all| all == vec!["true"; count]);
    }

    /// Returns its network namespace.
    pub fn start_pod(&self, name: &str, node: &Member) -> Namespace {
        let container = json!({"name": "busybox", "image": "localhost/busybox:test"});
        self.cluster.api().apply(&json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": "kube-system", "labels": {"app": name}},
            "spec": {"nodeName": node.name(), "containers": [container]},
        }));
        let label = format!("app={name}");
        (self.cluster).wait_for_pods(&label, "status.podIP", |ips| ips.len() == 1);
        self.pod_network(&label, node)
    }

    fn pod_network(&self, label: &str, node: &Member) -> Namespace {
        node.network_at(&self.pod_field(label, node, "status.podIP"))
    }

    /// A field, as a JSONPath below the pod, of the node's one pod that has the label.
    pub fn pod_field(&self, label: &str, node: &Member, path: &str) -> String {
        self.cluster.kubectl(&[
            "get",
            "pods",
            &format!("--selector={label}"),
            &format!("--field-selector=spec.nodeName={}", node.name()),
            &format!("--output=jsonpath={{.items[0].{path}}}"),
        ])
    }
}

/// What the node's daemon says, once there is one. It needs no API server.
#[track_caller]
pub fn status(node: &Member) -> Value {
    wait_for("the daemon's status", || {
        // Running the tool with no pause would take the cores from the cluster.
        sleep(Duration::from_millis(200));
        let output = node.dnsebpf(&["status", "--json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).ok()
    })
}

/// Waits until kubelet has started a container in place of the daemon's that was `killed`.
pub fn wait_for_successor(node: &Member, killed: &str) {
    wait_within(CLUSTER_PATIENCE, "the daemon to be restarted", || {
        sleep(Duration::from_millis(500));
        (node.running_containers("dnsebpf").iter()).any(|id| id != killed)
    });
}
