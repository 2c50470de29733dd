//! A real Kubernetes cluster in a sealed node: the control plane, kubelet, containerd, kube-proxy,
//! a CNI plugin and CoreDNS. A [`Worker`] is a second node.

mod cgroups;
mod components;
mod images;
mod member;
mod network;
mod sandbox;
pub mod traffic;
mod worker;

use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::addresses::{CLUSTER_IP, CLUSTER_IP_V6};
use crate::apiserver::ApiServer;
use crate::namespace::Namespace;
use crate::node::Node;
use crate::process::Process;
use crate::wait::wait_within;
pub use images::image_under_test;
pub use member::Member;
pub use network::{CniPlugin, ProxyMode};
use network::{FIRST_NODE, Network};
pub use worker::Worker;

/// How long anything in the cluster may take, allowing for a busy machine.
pub const CLUSTER_PATIENCE: Duration = Duration::from_secs(180);
/// Selects the chart's pods.
pub const DAEMON_PODS: &str = "app.kubernetes.io/name=dnsebpf";
/// The API server's Service, which every cluster has.
pub const API_NAME: &str = "kubernetes.default.svc.cluster.local";

/// Dereferences to its first [`Node`]. Dropping it ends everything that runs there.
pub struct Cluster {
    // The fields are dropped in this order.
    api: ApiServer,
    _controllers: [Process; 2],
    first: Member,
    node: Node,
    network: Network,
}

impl Cluster {
    /// Returns once CoreDNS runs behind the kube-dns Service. It forwards to the node's resolver.
    pub fn start(proxy: ProxyMode, cni: CniPlugin) -> Self {
        Self::start_with_image(proxy, cni, image_under_test())
    }

    /// Like [`Self::start`], with this archive in place of the image of the binary under test. The
    /// image keeps the name that the archive gives it.
    pub fn start_with_image(proxy: ProxyMode, cni: CniPlugin, archive: &[u8]) -> Self {
        let network = Network {
            proxy,
            cni,
            is_dual_stack: false,
        };
        Self::start_on(network, archive)
    }

    /// Like [`Self::start`], with IPv6 too for nodes, pods and the kube-dns Service.
    pub fn start_dual_stack(proxy: ProxyMode, cni: CniPlugin) -> Self {
        let network = Network {
            proxy,
            cni,
            is_dual_stack: true,
        };
        let cluster = Self::start_on(network, image_under_test());
        let spec = json!({
            "ipFamilyPolicy": "RequireDualStack",
            "clusterIPs": [CLUSTER_IP, CLUSTER_IP_V6],
        });
        let patch = json!({"spec": spec}).to_string();
        cluster.kubectl(&["patch", "service/kube-dns", "--patch", &patch]);
        cluster
    }

    fn start_on(network: Network, archive: &[u8]) -> Self {
        let node = Node::builder().without_kube_proxy().build();
        node.ip(&format!("link delete {}", crate::pod::BRIDGE));
        let mut first = Member::prepare(&node, FIRST_NODE, network, archive);
        let api = components::start_api_server(&node, network);
        let controllers = components::start_controllers(&first.sandbox, &api);
        first.register(&api);
        let cluster = Self {
            api,
            _controllers: controllers,
            first,
            node,
            network,
        };
        cluster.apply(include_str!("coredns.yaml"));
        cluster.wait_for_rollout("deployment/coredns");
        cluster
    }

    /// The node that also runs the control plane.
    pub fn first(&self) -> &Member {
        &self.first
    }

    pub fn api(&self) -> &ApiServer {
        &self.api
    }

    /// Runs kubectl in the kube-system namespace and returns its output. Panics if it fails.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        output_of(self.client("kubectl").args(args))
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> String {
        output_of(self.client("helm").args(args))
    }

    /// Runs a script as the cluster's administrator, and returns its output. Panics if it fails.
    #[track_caller]
    pub fn sh_as_admin(&self, script: &str) -> String {
        let kubeconfig = self.api.kubeconfig("admin");
        self.sh(&format!("export KUBECONFIG={kubeconfig}\n{script}"))
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.node.command(program);
        command.env("KUBECONFIG", self.api.kubeconfig("admin"));
        command.arg("--namespace=kube-system");
        command
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.kubectl(&[
            "apply",
            "--filename",
            self.write("/run/manifest.yaml", yaml),
        ]);
    }

    #[track_caller]
    pub fn wait_for_rollout(&self, workload: &str) {
        let timeout = format!("--timeout={}s", CLUSTER_PATIENCE.as_secs());
        self.kubectl(&["rollout", "status", workload, &timeout]);
    }

    /// A field, as a JSONPath below the pod, of each pod that has the label.
    #[track_caller]
    pub fn pod_fields(&self, label: &str, path: &str) -> Vec<String> {
        let output = format!("--output=jsonpath={{.items[*].{path}}}");
        let fields = self.kubectl(&["get", "pods", "--selector", label, &output]);
        fields.split_whitespace().map(String::from).collect()
    }

    /// Waits until [`Self::pod_fields`] gives what `is_expected` accepts.
    #[track_caller]
    pub fn wait_for_pods(&self, label: &str, path: &str, is_expected: impl Fn(&[String]) -> bool) {
        wait_within(CLUSTER_PATIENCE, &format!("{path} of {label}"), || {
            // Running kubectl with no pause would take the cores from the cluster.
            std::thread::sleep(Duration::from_millis(300));
            is_expected(&self.pod_fields(label, path))
        });
    }

    /// Sends SIGKILL to the container of the one pod that has the label.
    #[track_caller]
    pub fn kill_container(&self, label: &str) {
        self.signal_container(label, "SIGKILL");
    }

    #[track_caller]
    pub fn signal_container(&self, label: &str, signal: &str) {
        let ids = self.pod_fields(label, "status.containerStatuses[0].containerID");
        let id = ids[0].trim_start_matches("containerd://");
        self.first.signal_container(id, signal);
    }

    /// The network namespace of the one pod that has the label.
    #[track_caller]
    pub fn pod_network(&self, label: &str) -> Namespace {
        self.network_at(&self.pod_fields(label, "status.podIP")[0])
    }

    /// The network namespace of the first node's pod that has the address.
    #[track_caller]
    pub fn network_at(&self, address: &str) -> Namespace {
        self.first.network_at(address)
    }
}

impl Deref for Cluster {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for args in [
            "get pods --output=wide",
            "get events",
            "logs --selector=app.kubernetes.io/instance --all-containers --prefix --tail=60",
            "logs --selector=k8s-app --all-containers --prefix --tail=60",
        ] {
            let mut kubectl = self.client("kubectl");
            if let Ok(output) = kubectl
                .arg("--request-timeout=10s")
                .args(args.split(' '))
                .output()
            {
                eprintln!(
                    "--- kubectl {args}\n{}",
                    String::from_utf8_lossy(&output.stdout)
                );
            }
        }
    }
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("start the command");
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?} failed:\n{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout.into_owned()
}
