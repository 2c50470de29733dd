//! A normal first start logs no warning, and `status` has no problem but what node-cache's pod lacks.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::status;

/// As Kubernetes's own add-on has it.
fn stock_corefile() -> String {
    let block = |zone: &str, cache: &str, forward: &str| {
        format!(
            "{zone}:53 {{\nerrors\n{cache}\nreload\nloop\nbind {LOCAL_IP} {CLUSTER_IP}\n\
             forward . {forward}\nprometheus :9253\n}}\n"
        )
    };
    let cluster_dns = "__PILLAR__CLUSTER__DNS__ {\nforce_tcp\n}";
    let cache = format!("cache {{\nsuccess 9984 30\ndenial 9984 5\n}}\nhealth {LOCAL_IP}:8080");
    block("cluster.local", &cache, cluster_dns)
        + &block("in-addr.arpa", "cache 30", cluster_dns)
        + &block("ip6.arpa", "cache 30", cluster_dns)
        + &block(".", "cache 30", "__PILLAR__UPSTREAM__SERVERS__")
}

/// Checks the daemon once it caches for the pod, and leaves the node as it was before. `remedies`
/// has some text of each problem's.
#[track_caller]
fn assert_quiet(node: &Node, pod: &Pod, daemon: Daemon, remedies: &[&str]) {
    warm(&daemon, pod, &query(&new_name(), RecordType::A));
    let status = status::json(node);
    let problems = status["problems"].as_array().unwrap();
    assert_eq!(problems.len(), remedies.len(), "{problems:?}");
    for (problem, text) in problems.iter().zip(remedies) {
        assert!(problem["remedy"].to_string().contains(text), "{problem}");
    }
    assert_eq!(status["state"], "serving");
    assert!(daemon.stop().success());
    let log = daemon.log();
    let is_info = |line: &str| line.split_whitespace().nth(1) == Some("INFO");
    assert!(log.lines().all(is_info), "{log}");
    node.uninstall();
    node.sh("rm -rf /var/lib/dnsebpf");
}

pub fn no_usual_way_to_start_logs_a_warning(cluster: &Cluster, cgroup: &Cgroup, pod: &Pod) {
    let (node, api) = (&cluster.node, &cluster.api);
    api.apply(&object("v1", "Node", NODE_NAME, json!({})));

    let mut arguments = Vec::new();
    for object in chart::objects("uninstall.hook=false") {
        let name = match object["kind"].as_str().unwrap() {
            "ClusterRole" => "dnsebpf",
            "Role" => "kube-system/dnsebpf",
            "DaemonSet" => {
                let container = &object["spec"]["template"]["spec"]["containers"][0];
                arguments =
                    serde_json::from_value::<Vec<String>>(container["args"].clone()).unwrap();
                continue;
            }
            _ => continue,
        };
        cluster.grant(name, object["rules"].clone());
    }
    let in_this_node = |flag: &String| flag.replace("/host/cgroup", &cgroup.path());
    let mut manifest = node.dnsebpf(&[]);
    manifest.args(arguments.iter().map(in_this_node));
    manifest.args(["--kubeconfig", &api.kubeconfig("dnsebpf")]);
    manifest.env("NODE_NAME", NODE_NAME);
    let daemon = Daemon::spawn(node, manifest).ready();
    let ready = daemon.wait_for_log("ready to serve");
    assert!(ready.contains(&CLUSTER_IP.to_string()), "{ready}");
    assert_quiet(node, pod, daemon, &[]);

    let without_api = node.daemon(&["run", "--cluster-dns", &CLUSTER_IP.to_string()]);
    assert_quiet(node, pod, without_api, &[]);

    node.write("/etc/coredns/Corefile.base", stock_corefile());
    let node_cache = |flags: &[&str]| {
        let mut command = node.dnsebpf(&["-localip", &format!("{LOCAL_IP},{CLUSTER_IP}")]);
        command.args(["-conf", "/etc/Corefile", "-health-port", "8080"]);
        command.args(["-pidfile", "/run/not/there/node-cache.pid"]);
        command.args(["-upstreamsvc", "kube-dns-upstream"]);
        let upstream_service = UPSTREAM_SERVICE_IP.to_string();
        command.env("KUBE_DNS_UPSTREAM_SERVICE_HOST", upstream_service);
        command.env("KUBERNETES_SERVICE_HOST", GATEWAY.to_string());
        command.args(flags);
        Daemon::spawn(node, command).ready()
    };
    // node-cache's service account has no rights, and some installers mount no token.
    let daemon = node_cache(&["-kubeconfig", &api.kubeconfig("nobody")]);
    daemon.wait_for_log("NetworkPolicy is bypassed");
    assert_quiet(node, pod, daemon, &["deploy/node-cache-rbac.yaml"]);
    assert_quiet(node, pod, node_cache(&[]), &["automount"]);

    // Nor does its DaemonSet name the node.
    let daemon = node_cache(&["-kubeconfig", &api.kubeconfig("dnsebpf")]);
    wait_until("the host's name to be doubted", || {
        status::json(node)["problems"][0]["kind"] == "node_name"
    });
    daemon.stop();
    node.uninstall();
}
