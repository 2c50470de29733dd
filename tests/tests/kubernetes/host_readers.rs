//! `--manage-resolv-conf` on hosts where kubelet, k3s or musl reads the file too.

use dnsebpf_tests::*;

use crate::cluster::new_name;
use crate::host::{
    ORIGINAL, PATH, await_refusal, await_resolvers, refusal, start, unreachable_cluster,
};

const KUBELET_FILE: &str = "/etc/resolv.kubelet.conf";
const KUBELET_REMEDY: &str = "--kubelet-resolv-conf";
/// The host's file as a pod sees it. [`PATH`] is then the pod's own.
const MOUNTED: &str = "/run/host/etc/resolv.conf";

fn start_in_pod(node: &Node, flags: &[&str]) -> Daemon {
    let usual = ["run", "--upstream", "host", "--manage-resolv-conf", MOUNTED];
    let mut command = node.dnsebpf(&[&usual, flags].concat());
    command.env("KUBERNETES_SERVICE_HOST", GATEWAY.to_string());
    command.args(["--kubeconfig", unreachable_cluster(node)]);
    Daemon::spawn(node, command).ready()
}

#[test]
fn a_reader_that_would_be_harmed_ends_the_managing_and_pods_are_still_served() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    let pod = node.pod();
    node.write(PATH, ORIGINAL);
    let daemon = start(&node, PATH, &[]);
    for (path, text, cause, remedy) in [
        (
            "/var/lib/kubelet/config.yaml",
            "",
            "after an uninstall",
            KUBELET_REMEDY,
        ),
        (
            "/etc/rancher/node/password",
            "",
            "8.8.8.8",
            "`resolv-conf: ",
        ),
        ("/etc/alpine-release", "3.22.0", "musl", "/etc/hosts"),
    ] {
        await_resolvers(&node, PATH, "198.51.100.1");
        node.write(path, text);
        await_refusal(&node, &daemon, cause, remedy);
        assert_eq!(node.read(PATH), ORIGINAL);
        let name = new_name();
        assert_eq!(addresses(&pod.ask(LOCAL_IP, &name)), [mock_address(&name)]);
        node.sh("rm -rf /var/lib/kubelet /etc/rancher /etc/alpine-release");
    }
    wait_until("the refusal to end", || refusal(&node).is_none());
}

#[test]
fn kubelets_link_holds_the_original_for_as_long_as_the_file_is_managed() {
    let node = Node::new();
    node.write(PATH, ORIGINAL);
    node.sh(&format!("ln -s resolv.conf {KUBELET_FILE}"));
    let kubelet = "/var/lib/kubelet/config.yaml";
    let k3s = "/etc/rancher/k3s/config.yaml";
    let assert_kubelet_gets = |original: &str| {
        let text = node.read(KUBELET_FILE);
        let (comment, rest) = text.split_once('\n').unwrap();
        assert!(comment.starts_with('#') && rest == original, "{text}");
    };
    let assert_restored = |original: &str| {
        assert_eq!(node.read(PATH), original);
        assert_eq!(
            node.sh(&format!("readlink {KUBELET_FILE}")),
            "resolv.conf\n"
        );
    };

    node.write(kubelet, format!("resolvConf: {KUBELET_FILE}\n"));
    let daemon = start(&node, PATH, &[]);
    await_resolvers(&node, PATH, "198.51.100.1");
    assert_kubelet_gets(ORIGINAL);
    let renewed = "nameserver 198.51.100.2\n";
    node.write(PATH, renewed);
    await_resolvers(&node, PATH, "198.51.100.2");
    assert_kubelet_gets(renewed);

    node.write(kubelet, format!("resolvConf: {PATH}\n"));
    await_refusal(&node, &daemon, "after an uninstall", KUBELET_REMEDY);
    assert_restored(renewed);

    node.write(k3s, format!("resolv-conf: {KUBELET_FILE}\n"));
    await_resolvers(&node, PATH, "198.51.100.2");
    assert_kubelet_gets(renewed);
    daemon.kill();
    node.uninstall();
    assert_restored(renewed);
}

#[test]
fn in_a_pod_the_flag_is_needed_and_is_checked_against_the_pods_own_file() {
    let node = Node::new();
    let _upstream = node.upstream();
    let linked = "/run/NetworkManager/resolv.conf";
    node.write(&format!("/run/host{linked}"), ORIGINAL);
    node.sh(&format!("mkdir /run/host/etc; ln -s {linked} {MOUNTED}"));
    let assert_left_alone = || assert_eq!(node.sh(&format!("readlink {MOUNTED}")).trim(), linked);
    let stated = [KUBELET_REMEDY, linked];

    let daemon = start_in_pod(&node, &[]);
    await_refusal(&node, &daemon, "after an uninstall", KUBELET_REMEDY);
    assert_left_alone();
    // The host's resolvers are found behind the link, which leads nowhere in the pod.
    let name = new_name();
    assert_eq!(addresses(&node.ask(LOCAL_IP, &name)), [mock_address(&name)]);
    daemon.stop();

    let daemon = start_in_pod(&node, &stated);
    await_resolvers(&node, MOUNTED, "198.51.100.1");
    assert_eq!(node.read(&format!("/run/host{linked}")), ORIGINAL);
    daemon.kill();

    // The flag was wrong: kubelet has given the next pod the managed file's resolvers.
    node.write(
        PATH,
        format!("nameserver {LOCAL_IP}\nnameserver {UPSTREAM}\n"),
    );
    let daemon = start_in_pod(&node, &stated);
    await_refusal(&node, &daemon, "this very pod", "Delete any pod");
    assert_left_alone();
}
