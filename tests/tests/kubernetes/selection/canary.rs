//! `--namespace-selector` and `--pod-selector`.

use super::*;
use crate::new_pods::pending;

const SHOP: &str = "--namespace-selector=kubernetes.io/metadata.name=shop";
const WEB: &str = "--pod-selector=app in (web, api)";
const PODS_JSON: &str = "/var/lib/dnsebpf/pods.json";

/// The daemon has the first release's role, which may not list Namespaces.
pub fn what_cannot_be_read_chooses_no_pod(scene: &Scene) {
    let Scene { cluster, web, .. } = scene;
    let daemon = cluster.daemon(&[SHOP]);
    scene.expect(web, "missing_right");
    scene.expect_host(Path::Cni);
    daemon.wait_for_log("the selectors choose no pod: we may not list and watch namespaces");
    scene.assert_status_has(&["the right to list and watch namespaces"]);
    assert!(scene.problems().contains(&"left_to_cni".to_owned()));
    daemon.stop();

    let daemon = cluster.daemon(&[WEB]);
    scene.expect(web, "allowed");
    scene.expect(&scene.db, "not_selected");
    daemon.stop();

    // As in node-cache's DaemonSet, whose service account has no rights.
    let node = &cluster.node;
    let corefile = format!(". {{\nforward . {UPSTREAM}\n}}");
    let daemon = node.daemon(&[
        &format!("-localip={LOCAL_IP},{CLUSTER_IP}"),
        &format!("-conf={}", node.write("/run/Corefile", corefile)),
        &format!("-kubeconfig={}", cluster.api.kubeconfig("nobody")),
        "-state-dir=/run/node-cache",
        "-pod-selector=app=web",
    ]);
    scene.expect(web, "missing_right");
    assert!(cluster.path(web, LOCAL_IP).is_some());
    daemon.stop();
}

pub fn nothing_changes_outside_it(scene: &Scene, policy: &str) {
    let Scene { cluster, db, .. } = scene;
    let served = if policy == "ignore" {
        "unchecked"
    } else {
        "allowed"
    };
    let coredns = cluster.pod("kube-system/coredns", json!({ "k8s-app": "kube-dns" }));
    let daemon = cluster.daemon(&[SHOP, WEB, "--network-policy", policy]);
    scene.expect(&scene.web, served);
    scene.expect(db, "not_selected");
    scene.expect(&scene.other, "not_selected");
    scene.expect(&coredns, "cluster_dns");
    assert_eq!(cluster.path(&cluster.node, CLUSTER_IP), Some(Path::Cni));
    assert_eq!(cluster.path(db, LOCAL_IP), Some(Path::Cni));
    assert_eq!(cluster.path(&coredns, LOCAL_IP), Some(Path::HostResolver));
    scene.assert_status_has(&[
        "Namespaces with kubernetes.io/metadata.name=shop",
        "Pods with app in (web, api)",
        "not selected: --pod-selector does not match (Pod shop/db)",
        "not selected: --namespace-selector does not match (Namespace default)",
        "not selected: the host has no labels",
    ]);
    assert_eq!(pods_left(&daemon, "not_selected"), 2);

    // A pod is not served before its Pod is seen, and a chosen one need not wait for its status.
    let stranger = cluster.node.pod();
    scene.expect(&stranger, "not_selected");
    assert_eq!(scene.problems(), [""; 0]);
    let pending = pending("shop/api", json!({ "app": "api" }));
    cluster.api.apply(&pending);
    let api = cluster.node.pod();
    cluster.await_path(&api, Path::Daemon);

    daemon.stop();
    cluster.api.delete(&pending);
    cluster.api.delete(&pod("kube-system/coredns", &[LOCAL_IP]));
    for pod in [coredns, stranger, api] {
        cluster.node.ip(&format!("link delete {}", pod.veth));
    }
}

pub fn a_restart_with_no_api_never_widens_it(scene: &Scene) {
    let Scene {
        cluster,
        web,
        other,
        ..
    } = scene;
    let node = &cluster.node;
    // The host has no labels, so a selector that only leaves out chooses it.
    let all_but_default = "--namespace-selector=kubernetes.io/metadata.name!=default";
    let daemon = cluster.daemon(&[all_but_default]);
    scene.expect(web, "allowed");
    scene.expect_host(Path::Daemon);
    wait_until("pods.json", || node.read(PODS_JSON).contains("!=default"));
    daemon.stop();
    cluster.cut_off_api();

    let daemon = cluster.daemon(&[all_but_default]);
    scene.expect(web, "allowed");
    scene.expect(other, "not_selected");
    daemon.stop();

    let saved = node.read(PODS_JSON);
    for release in RELEASES {
        let old = node.daemon_of(&release.binary(), &cluster.arguments());
        cluster.await_path(web, Path::Daemon);
        assert_eq!(cluster.path(other, CLUSTER_IP), Some(Path::Cni));
        old.stop();
        node.write(PODS_JSON, &saved);
    }

    let _daemon = cluster.daemon(&["--namespace-selector=tier=canary"]);
    scene.expect(web, "not_read");
    scene.expect_host(Path::Cni);
    cluster.reconnect_api();
    scene.expect(web, "not_selected");
    let canary = labelled(namespace("shop"), json!({ "tier": "canary" }));
    cluster.api.apply(&canary);
    scene.expect(web, "allowed");
}
