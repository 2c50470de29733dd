//! The programs of a cluster, and their configuration.

use std::net::IpAddr;

use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;

use super::sandbox::Sandbox;
use super::{BUSYBOX_IMAGE, CniPlugin, NODE_NAME, ProxyMode};
use crate::addresses::{CLUSTER_IP, NODE_IP};
use crate::apiserver::ApiServer;
use crate::namespace::Namespace;
use crate::paths::tools_dir;
use crate::process::Process;

const POD_SUBNET: &str = "10.244.0.0/24";

pub fn start_api_server(node: &Namespace) -> ApiServer {
    let flags = [
        "--allow-privileged",
        "--kubelet-preferred-address-types=InternalIP",
        &format!("--kubelet-client-certificate={}", ApiServer::CERTIFICATE),
        &format!("--kubelet-client-key={}", ApiServer::KEY),
    ];
    ApiServer::start(node, NODE_IP, &flags)
}

pub fn start_containerd(node: &Namespace, sandbox: &Sandbox, cni: CniPlugin) -> Process {
    let mut plugin = match cni {
        CniPlugin::Ptp => json!({"type": "ptp"}),
        CniPlugin::Bridge => json!({"type": "bridge", "isGateway": true, "hairpinMode": true}),
    };
    plugin["ipam"] =
        json!({"type": "host-local", "subnet": POD_SUBNET, "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]});
    node.write("/run/cni.d/pods.conflist", network.to_string());
    let plugins = tools_dir().join("bin/cni");
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX_IMAGE}"
        # Lowering a score takes CAP_SYS_RESOURCE, which a test machine may lack.
        restrict_oom_score_adj = true
        # A profile would be loaded for the whole machine.
        disable_apparmor = true
        cni = {{ bin_dir = {plugins:?}, conf_dir = "/run/cni.d" }}
        registry = {{ config_path = "/etc/containerd/certs.d" }}"#
    );
    let config = node.write("/run/containerd.toml", config);
    spawn(sandbox, "containerd", &format!("--config={config}"))
}

pub fn start_kubelet(
    node: &Namespace,
    sandbox: &Sandbox,
    kubeconfig: &str,
    name: &str,
    ip: IpAddr,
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
    let flags = format!(
        "--kubeconfig={kubeconfig} --config={kubelet_config} --node-ip={ip} --hostname-override={name}"
    );
    spawn(sandbox, "kubelet", &flags)
}

pub fn start_the_rest(
    node: &Namespace,
    sandbox: &Sandbox,
    api: &ApiServer,
    proxy: ProxyMode,
) -> Vec<Process> {
    let (ca, signing_key) = (ApiServer::CA, ApiServer::SERVICE_ACCOUNT_KEY);
    let mode = format!("{proxy:?}").to_lowercase();
    let alone = "--leader-elect=false --secure-port=0";
    let start = |program, user, flags: &str| {
        spawn(
            sandbox,
            program,
            &format!("--kubeconfig={} {flags}", api.kubeconfig(user)),
        )
    };
    vec![
        start_kubelet(node, sandbox, &api.kubeconfig("system:node:node"), NODE_NAME, NODE_IP),
        start(
            "kube-controller-manager",
            "system:kube-controller-manager",
            &format!(
                "{alone} --use-service-account-credentials --root-ca-file={ca}
                 --service-account-private-key-file={signing_key} --flex-volume-plugin-dir=/run/flex"
            ),
        ),
        start("kube-scheduler", "system:kube-scheduler", alone),
        start(
            "kube-proxy",
            "system:kube-proxy",
            // Zeroes leave the machine's conntrack settings alone.
            &format!(
                "--proxy-mode={mode} --cluster-cidr={POD_SUBNET} --hostname-override={NODE_NAME}
                 --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0
                 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0"
            ),
        ),
    ]
}

fn spawn(sandbox: &Sandbox, program: &str, flags: &str) -> Process {
    let mut command = sandbox.command(program);
    command.args(flags.split_whitespace());
    Process::spawn(command)
}
