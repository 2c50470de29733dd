//! The programs of a cluster, and their configuration.

use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;

use super::images::BUSYBOX;
use super::network::{CniPlugin, Network, NodePlan, POD_RANGES, SERVICE_RANGES};
use super::sandbox::Sandbox;
use crate::addresses::{CLUSTER_IP, NODE_IP};
use crate::apiserver::ApiServer;
use crate::namespace::Namespace;
use crate::paths::tools_dir;
use crate::process::Process;

/// runc refuses a capability that it lacks itself, and a test machine may lack this one. Only Linux 5.10
/// has a use for it.
const RUNC_WITHOUT_SYS_RESOURCE: &str = r#"#!/bin/sh
for word; do
    case $flag in --bundle) spec=$word/config.json;; --process) spec=$word;; esac
    flag=$word
done
[ -z "$spec" ] || sed -i 's/,"CAP_SYS_RESOURCE"//g' "$spec"
exec runc "$@"
"#;

pub fn start_api_server(node: &Namespace, network: Network) -> ApiServer {
    let flags = [
        "--allow-privileged",
        &format!(
            "--service-cluster-ip-range={}",
            network.listed(SERVICE_RANGES)
        ),
        "--kubelet-preferred-address-types=InternalIP",
        &format!("--kubelet-client-certificate={}", ApiServer::CERTIFICATE),
        &format!("--kubelet-client-key={}", ApiServer::KEY),
    ];
    ApiServer::start(node, NODE_IP, &flags)
}

pub fn start_containerd(
    node: &Namespace,
    sandbox: &Sandbox,
    plan: &NodePlan,
    network: Network,
) -> Process {
    let mut plugin = match network.cni {
        CniPlugin::Ptp => json!({"type": "ptp"}),
        CniPlugin::Bridge => json!({"type": "bridge", "isGateway": true, "hairpinMode": true}),
    };
    let ranges = (network.in_use(plan.pod_subnets)).map(|subnet| json!([{"subnet": subnet}]));
    let routes = (network.in_use(["0.0.0.0/0", "::/0"])).map(|all| json!({"dst": all}));
    plugin["ipam"] = json!({
        "type": "host-local",
        "ranges": Vec::from_iter(ranges),
        "routes": Vec::from_iter(routes),
    });
    let list = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]});
    node.write("/run/cni.d/pods.conflist", list.to_string());
    let plugins = tools_dir().join("bin/cni");
    let runc = node.write("/run/runc-without-sys-resource", RUNC_WITHOUT_SYS_RESOURCE);
    node.sh(&format!("chmod +x {runc}"));
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        # Lowering a score takes CAP_SYS_RESOURCE, which a test machine may lack.
        restrict_oom_score_adj = true
        # A profile would be loaded for the whole machine.
        disable_apparmor = true
        cni = {{ bin_dir = {plugins:?}, conf_dir = "/run/cni.d" }}
        registry = {{ config_path = "/etc/containerd/certs.d" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ BinaryName = "{runc}" }}"#
    );
    let config = node.write("/run/containerd.toml", config);
    spawn(sandbox, "containerd", &format!("--config={config}"))
}

pub fn start_kubelet(
    node: &Namespace,
    sandbox: &Sandbox,
    kubeconfig: &str,
    plan: &NodePlan,
    network: Network,
) -> Process {
    let ca = ApiServer::CA;
    let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit on open files");
    node.sh("ln -s resolv.conf /etc/resolv.kubelet.conf");
    let kubelet_config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": false},
            "x509": {"clientCAFile": ca},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        // Check the machine-wide sysctls, and never write them.
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "maxOpenFiles": open_files.min(1_000_000),
        "clusterDNS": [CLUSTER_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "/etc/resolv.kubelet.conf",
        "volumePluginDir": "/run/flex",
        "evictionHard": {"memory.available": "50Mi"},
        // Imported images cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
    });
    let kubelet_config = node.write("/run/kubelet.json", kubelet_config.to_string());
    let (name, ips) = (plan.name, network.listed(plan.ips));
    let flags = format!(
        "--kubeconfig={kubeconfig} --config={kubelet_config} --node-ip={ips} --hostname-override={name}"
    );
    spawn(sandbox, "kubelet", &flags)
}

pub fn start_kube_proxy(
    sandbox: &Sandbox,
    kubeconfig: &str,
    plan: &NodePlan,
    network: Network,
) -> Process {
    let mode = format!("{:?}", network.proxy).to_lowercase();
    let (name, pods) = (plan.name, network.listed(POD_RANGES));
    // Zeroes leave the machine's conntrack settings alone.
    let flags = format!(
        "--kubeconfig={kubeconfig} --proxy-mode={mode} --cluster-cidr={pods}
         --hostname-override={name} --conntrack-max-per-core=0 --oom-score-adj=0
         --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
    );
    spawn(sandbox, "kube-proxy", &flags)
}

pub fn start_controllers(sandbox: &Sandbox, api: &ApiServer) -> [Process; 2] {
    let (ca, signing_key) = (ApiServer::CA, ApiServer::SERVICE_ACCOUNT_KEY);
    let start = |program: &str, flags: &str| {
        let kubeconfig = api.kubeconfig(&format!("system:{program}"));
        let alone = "--leader-elect=false --secure-port=0";
        spawn(
            sandbox,
            program,
            &format!("--kubeconfig={kubeconfig} {alone} {flags}"),
        )
    };
    // On a busy machine, the API server takes longer to restart than a node may usually be silent.
    let of_manager = format!(
        "--use-service-account-credentials --root-ca-file={ca} --node-monitor-grace-period=10m
         --service-account-private-key-file={signing_key} --flex-volume-plugin-dir=/run/flex"
    );
    [
        start("kube-controller-manager", &of_manager),
        start("kube-scheduler", ""),
    ]
}

fn spawn(sandbox: &Sandbox, program: &str, flags: &str) -> Process {
    let mut command = sandbox.command(program);
    command.args(flags.split_whitespace());
    Process::spawn(command)
}
