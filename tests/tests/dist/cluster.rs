//! The release on a real cluster, installed with nothing but its own files.

use std::fs;

use dnsebpf_tests::cluster::{API_NAME, Cluster, CniPlugin, DAEMON_PODS, ProxyMode};
use dnsebpf_tests::*;

use crate::release::RELEASE;

#[test]
fn the_plain_manifests_and_then_the_chart_install_serve_and_uninstall() {
    let image = fs::read(RELEASE.file("-image.tar")).unwrap();
    let cluster = Cluster::start_with_image(ProxyMode::Nftables, CniPlugin::Ptp, &image);
    let _upstream = cluster.upstream();
    cluster.apply(include_str!("../cluster/manifests/clients.yaml"));
    cluster.wait_for_rollout("deployment/client");
    let pod = cluster.pod_network("app=client");
    let with_manifest = |verb, name| {
        let path = dist_dir().join(name);
        cluster.kubectl(&[verb, &format!("--filename={}", path.display())]);
    };

    with_manifest("apply", "dnsebpf.yaml");
    assert_serves(&cluster, &pod);
    with_manifest("delete", "dnsebpf.yaml");
    with_manifest("apply", "uninstall.yaml");
    cluster.wait_for_rollout("daemonset/dnsebpf-uninstall");
    with_manifest("delete", "uninstall.yaml");
    assert_is_gone(&cluster, &pod);

    let chart = RELEASE.file(".tgz").display().to_string();
    cluster.helm(&["install", "dnsebpf", &chart]);
    assert_serves(&cluster, &pod);
    cluster.helm(&["uninstall", "dnsebpf"]);
    assert_is_gone(&cluster, &pod);
}

fn assert_serves(cluster: &Cluster, pod: &Namespace) {
    cluster.wait_for_rollout("daemonset/dnsebpf");
    let images = cluster.pod_fields(DAEMON_PODS, "spec.containers[0].image");
    assert_eq!(images, [RELEASE.image.as_str()]);
    let node = cluster.first();
    let version = [("version", RELEASE.version.as_str())];
    assert_eq!(node.metrics().count("coredns_build_info", &version), 1);
    wait_until("a kernel hit", || {
        assert_resolves(pod);
        node.kernel_hits() > 0
    });
}

fn assert_is_gone(cluster: &Cluster, pod: &Namespace) {
    cluster.wait_for_pods(DAEMON_PODS, "metadata.name", <[_]>::is_empty);
    assert_eq!(cluster.sh("find /sys/fs/bpf -path '*dnsebpf*'"), "");
    assert_resolves(pod);
}

fn assert_resolves(pod: &Namespace) {
    assert_eq!(addresses(&pod.ask(CLUSTER_IP, API_NAME)), [ip("10.96.0.1")]);
}
