//! Which pods are served ahead of the CNI.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::status;

pub fn egress_policy(name: &str, selected: Value, rules: Value) -> Value {
    let pods = json!({ "matchLabels": selected });
    let spec = json!({ "podSelector": pods, "policyTypes": ["Egress"], "egress": rules });
    let fields = json!({ "spec": spec });
    object("networking.k8s.io/v1", "NetworkPolicy", name, fields)
}

#[test]
fn a_pod_is_served_only_if_its_policies_let_it_ask_dns() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    let free = cluster.pod("default/free", json!({}));
    let locked = cluster.pod("default/locked", json!({ "tier": "locked" }));
    let unknown = node.pod();
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&free, Path::Daemon);
    cluster.await_path(&locked, Path::Daemon);
    cluster.await_path(&unknown, Path::Daemon);

    let tier = || json!({ "tier": "locked" });
    api.apply(&egress_policy("default/deny", tier(), json!([])));
    cluster.await_path(&locked, Path::Cni);
    cluster.await_path(&unknown, Path::Cni);

    // The operator's tools know each pod by name, and say why one is not served.
    let status = status::text(node);
    for (pod, text) in [
        (&free, "default/free"),
        (&locked, "no NetworkPolicy lets it ask DNS"),
        (&unknown, "its Pod is not known"),
    ] {
        let is_its_row = |row: &str| row.contains(&pod.veth) && row.contains(text);
        assert!(status.lines().any(is_its_row), "{text}: {status}");
    }
    let trace = Process::spawn(node.dnsebpf(&["trace", "--pod", "default/free"]));
    trace.wait_for_log("Ctrl-C stops");
    free.ask(CLUSTER_IP, "traced.test");
    assert!(trace.wait_for_log("traced.test").contains("default/free"));
    drop(trace);

    // With the CNI enforcing the policy, not even a name in the kernel's cache is answered.
    node.nft(&format!(
        "table inet cni {{ chain enforce {{ type filter hook forward priority 0; iifname {} drop; }}\n}}",
        locked.veth
    ));
    let cached = query("web.default.svc.cluster.local", RecordType::A);
    warm(&daemon, &free, &cached);
    for server in [CLUSTER_IP, LOCAL_IP] {
        let socket = locked.connect(Transport::Udp, server).unwrap();
        let socket = socket.timeout(std::time::Duration::from_millis(300));
        assert!(socket.exchange(&cached).is_err(), "{server} answered");
    }
    node.nft("delete table inet cni");

    api.apply(&labelled(
        namespace("kube-system"),
        json!({ "role": "system" }),
    ));
    let dns_pods = json!({
        "namespaceSelector": { "matchLabels": { "role": "system" } },
        "podSelector": { "matchLabels": { "k8s-app": "kube-dns" } },
    });
    // The Service sends queries on to another port, and policy applies after that.
    for (peer, port, path) in [(&dns_pods, 8053, Path::Daemon), (&dns_pods, 443, Path::Cni)] {
        let rules = json!([{ "to": [peer], "ports": [{ "protocol": "UDP", "port": port }] }]);
        api.apply(&egress_policy("default/allow", tier(), rules));
        cluster.await_path(&locked, path);
    }

    // The verdicts hold across a restart with no API.
    let late = cluster.pod("default/late", json!({}));
    cluster.await_path(&late, Path::Daemon);
    daemon.stop();
    cluster.cut_off_api();
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&free, Path::Daemon);
    assert_eq!(cluster.path(&late, CLUSTER_IP), Some(Path::Daemon));
    assert_eq!(cluster.path(&locked, CLUSTER_IP), Some(Path::Cni));
    assert_eq!(cluster.path(&unknown, CLUSTER_IP), Some(Path::Cni));
    cluster.reconnect_api();
    api.apply(&pod("default/locked", &[locked.ip, locked.ip_v6]));
    cluster.await_path(&locked, Path::Daemon);

    // With none of its kinds in the API, its policies must be somewhere else.
    for (interface, cni) in [("cilium_host", "Cilium"), ("vxlan.calico", "Calico")] {
        node.ip(&format!("link add {interface} type bridge"));
        cluster.await_path(&free, Path::Cni);
        daemon.wait_for_log(cni);
        node.ip(&format!("link delete {interface}"));
    }
    daemon.stop();

    node.ip("link add cilium_host type bridge");
    api.apply(&egress_policy("default/deny", json!({}), json!([])));
    let _daemon = cluster.daemon(&["--network-policy", "ignore"]);
    for pod in [&free, &locked, &unknown] {
        cluster.await_path(pod, Path::Daemon);
    }
}

#[test]
fn pods_are_served_when_policy_cannot_be_read() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    let pod = node.pod();
    let web = query("web.default.svc.cluster.local", RecordType::A);
    let serves = |daemon: Daemon, cause| {
        let line = daemon.wait_for_log("NetworkPolicy is bypassed");
        assert!(line.contains(cause), "{line}");
        warm(&daemon, &pod, &web);
        let hits = daemon.kernel_hits();
        wait_until("a hit at the ClusterIP", || {
            pod.exchange(Transport::Udp, CLUSTER_IP, &web);
            daemon.kernel_hits() > hits
        });
        daemon.stop();
        daemon.log()
    };
    let run = ["run", "--cluster-dns", &CLUSTER_IP.to_string()];
    serves(node.daemon(&run), "no Kubernetes credentials");

    // node-cache's pod has a service account with no rights.
    let account = "/run/secrets/kubernetes.io/serviceaccount";
    node.write(&format!("{account}/token"), "nobody");
    node.write(&format!("{account}/namespace"), "kube-system");
    node.write(&format!("{account}/ca.crt"), node.read(ApiServer::CA));
    let corefile = format!(
        ".:53 {{\n cache 30\n bind {LOCAL_IP} {CLUSTER_IP}\n forward . {CLUSTER_DNS}\n prometheus :9253\n}}"
    );
    let conf = node.write("/run/Corefile", corefile);
    let local_ips = format!("{LOCAL_IP},{CLUSTER_IP}");
    let mut node_cache = node.dnsebpf(&["-localip", &local_ips, "-conf", conf]);
    node_cache.env("KUBERNETES_SERVICE_HOST", GATEWAY.to_string());
    node_cache.env("KUBERNETES_SERVICE_PORT", "6443");
    let log = serves(Daemon::spawn(node, node_cache).ready(), "may not list");
    assert!(!log.contains("forbidden"), "{log}");

    let nobody = api.kubeconfig("nobody");
    let daemon = node.daemon(&[&run[..], &["--kubeconfig", &nobody]].concat());
    assert!(serves(daemon, "may not list").contains("pods is forbidden"));
}

#[test]
fn cluster_dns_pods_that_ask_the_cache_cause_no_loop() {
    let cluster = Cluster::new();
    let client = cluster.pod("default/client", json!({}));
    let coredns = cluster.pod("kube-system/coredns", json!({ "k8s-app": "kube-dns" }));
    let daemon = cluster.daemon(&["--manage-resolv-conf", "/etc/resolv.conf"]);
    daemon.wait_for_log("now lists");
    cluster.await_path(&client, Path::Daemon);
    let reaches_the_hosts_resolver =
        || cluster.path(&coredns, LOCAL_IP) == Some(Path::HostResolver);
    wait_within(
        APPLIES,
        "the pod to be recognised",
        reaches_the_hosts_resolver,
    );

    // Neither sees what was cached for the other.
    (cluster.upstream).respond(|request| request.address(30, ip("192.0.2.88")));
    for _ in 0..3 {
        let answer = |pod: &Pod| addresses(&pod.ask(LOCAL_IP, "split.test"));
        assert_eq!(answer(&client), [mock_address("split.test")]);
        assert_eq!(answer(&coredns), [ip("192.0.2.88")]);
    }

    daemon.freeze();
    wait_until("the bypass", || {
        cluster.path(&client, LOCAL_IP) == Some(Path::Cni)
    });
    assert!(reaches_the_hosts_resolver());
    daemon.kill();
    assert!(reaches_the_hosts_resolver());
    assert!(!daemon.log().contains("--upstream host"));
}
