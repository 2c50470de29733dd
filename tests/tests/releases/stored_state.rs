//! The files that a release writes to its state directory take effect in today's binary, and today's
//! take effect in the release after a rollback.

use std::path::PathBuf;

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::{Cluster, Path, await_addresses};
use crate::corefile::{self, LOCAL_NAMES};

const CONFIG_JSON: &str = "/var/lib/dnsebpf/config.json";
const PODS_JSON: &str = "/var/lib/dnsebpf/pods.json";
const RESOLV_CONF: &str = "/etc/resolv.conf";

/// The binary that writes the files and the one that reads them, for each upgrade and each rollback.
fn writers_and_readers() -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let pairs = RELEASES
        .iter()
        .flat_map(|release| [(release.binary(), binary()), (binary(), release.binary())]);
    pairs.inspect(|(writer, reader)| println!("from {writer:?} to {reader:?}"))
}

/// Takes away the pinned programs and maps, as a reboot does, so that only the files are left.
fn remove_pins(node: &Node) {
    node.sh("rm -r /sys/fs/bpf/dnsebpf");
}

#[test]
fn config_json_stands_in_for_a_broken_corefile() {
    for (writer, reader) in writers_and_readers() {
        let rig = Rig::new();
        let pod = rig.pod();
        corefile::write_with_many_directives(&rig);
        let old = rig.start_binary(&writer, &[]);
        wait_until("config.json", || rig.path(CONFIG_JSON).exists());
        assert!(old.stop().success());
        remove_pins(&rig);
        rig.write(Rig::COREFILE, ". {\ncahce\n");
        rig.sh("rm /run/common");

        let new = rig.start_binary(&reader, &[]);
        for (name, address) in LOCAL_NAMES {
            let reply = pod.ask(CLUSTER_IP, name);
            assert_eq!(addresses(&reply), [ip(address)], "{name}");
        }
        rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
        // Only the imported file, which is gone, asks for metrics.
        assert_eq!(new.metrics().count("dnsebpf_config_source_error", &[]), 1);
    }
}

#[test]
fn config_json_and_pods_json_stand_in_for_the_api() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    let allowed = cluster.pod("default/allowed", json!({}));
    let denied = cluster.pod("default/denied", json!({ "egress": "none" }));
    let selector = json!({ "matchLabels": { "egress": "none" } });
    let spec = json!({ "spec": { "podSelector": selector, "policyTypes": ["Egress"] } });
    api.apply(&object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "default/deny",
        spec,
    ));
    let hosts = config_map(
        "kube-system/lab",
        json!({ "lab.hosts": "192.0.2.9 lab.test" }),
    );
    api.apply(&labelled(hosts, json!({ "dnsebpf/import": "" })));
    let arguments = cluster.arguments();

    // With no API and no files, it would know neither the ClusterIP, the endpoints nor any pod.
    let assert_knows_the_cluster = || {
        cluster.await_path(&allowed, Path::Daemon);
        assert_eq!(cluster.path(&denied, CLUSTER_IP), Some(Path::Cni));
        await_addresses(&allowed, CLUSTER_IP, "lab.test", &["192.0.2.9"]);
    };
    for (writer, reader) in writers_and_readers() {
        let old = node.daemon_of(&writer, &arguments);
        assert_knows_the_cluster();
        for (file, content) in [(CONFIG_JSON, "lab.test"), (PODS_JSON, "denied")] {
            wait_until(&format!("{content} in {file}"), || {
                node.path(file).exists() && node.read(file).contains(content)
            });
        }
        assert!(old.stop().success());
        remove_pins(node);
        node.sh("cp -a /var/lib/dnsebpf /run/written-state");

        cluster.cut_off_api();
        let new = node.daemon_of(&reader, &arguments);
        assert_knows_the_cluster();
        assert!(new.stop().success());
        cluster.reconnect_api();

        node.sh("rm -r /var/lib/dnsebpf; mv /run/written-state /var/lib/dnsebpf");
        node.uninstall();
        assert_eq!(node.sh("ls /var/lib/dnsebpf"), "");
    }
}

#[test]
fn resolv_conf_json_restores_the_hosts_file() {
    for (writer, reader) in writers_and_readers() {
        let rig = Rig::new();
        // Only resolv-conf.json records that the original was a link.
        let target = rig.write("/run/resolvers", format!("nameserver {UPSTREAM}\n"));
        rig.sh(&format!("ln -sf {target} {RESOLV_CONF}"));
        let flags = ["--manage-resolv-conf", RESOLV_CONF];
        let old = rig.start_binary(&writer, &flags);
        old.wait_for_log("now lists");
        old.kill();
        assert!(!rig.path(RESOLV_CONF).is_symlink());

        let new = rig.start_binary(&reader, &flags);
        rig.write(target, format!("nameserver {UPSTREAM_2}\n"));
        wait_until("the managed file to follow the link's target", || {
            rig.read(RESOLV_CONF).contains(&UPSTREAM_2.to_string())
        });
        assert!(new.stop().success());
        let link = rig.path(RESOLV_CONF).read_link().ok();
        assert_eq!(link, Some(target.into()));
    }
}

#[test]
fn overlapping_instances_leave_the_hosts_file_as_it_was() {
    for (first, second) in writers_and_readers() {
        let rig = Rig::new();
        let original = rig.read(RESOLV_CONF);
        let flags = ["--manage-resolv-conf", RESOLV_CONF];
        let old = rig.start_binary(&first, &flags);
        old.wait_for_log("now lists");
        let new = rig.start_binary(&second, &flags);

        // The old instance sees that another manages the file, and so does not restore it.
        assert!(old.stop().success());
        assert!(rig.read(RESOLV_CONF).contains(&LOCAL_IP.to_string()));
        new.wait_for_log("listening for operators");
        assert!(new.stop().success());
        assert_eq!(rig.read(RESOLV_CONF), original);
    }
}
