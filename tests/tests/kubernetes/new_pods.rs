//! A pod asks before kubelet has put its address in its Pod's status.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::policy::egress_policy;
use crate::sources::import;
use crate::status;

const IMPORTED: &str = "192.0.2.10";

pub fn pending(name: &str, labels: Value) -> Value {
    let mut pod = pod(name, &[LOCAL_IP]);
    pod.as_object_mut().unwrap().remove("status");
    labelled(pod, labels)
}

fn names_not_seen(cluster: &Cluster) -> Option<String> {
    let problem = status::problem(&cluster.node, "names_not_seen")?;
    Some(problem["message"].to_string())
}

/// Waits until the pod's row in `status` has this value, and returns the row.
fn await_row(cluster: &Cluster, pod: &Pod, field: &str, value: Value) -> Value {
    wait_for(&format!("{} to have {field} {value}", pod.veth), || {
        let status = status::json(&cluster.node);
        let mut rows = status["interfaces"].as_array()?.iter();
        let row = rows.find(|row| row["name"] == *pod.veth && row[field] == value);
        row.cloned()
    })
}

fn new_hooked_pod(cluster: &Cluster) -> Pod {
    let pod = cluster.node.pod();
    await_row(cluster, &pod, "hooked", true.into());
    pod
}

fn sees_import(pod: &Pod) -> bool {
    addresses(&pod.ask(CLUSTER_IP, "db.test")) == [ip(IMPORTED)]
}

#[test]
fn a_new_pod_gets_our_names_at_once_unless_a_policy_could_deny_it() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    let locked = || json!({ "tier": "locked" });
    api.apply(&import("kube-system/lab", &format!("{IMPORTED} db.test")));
    let old = cluster.pod("default/old", json!({}));
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&old, Path::Daemon);
    await_addresses(&old, CLUSTER_IP, "db.test", &[IMPORTED]);

    // With no policy, not even the Pod has to be known.
    let stranger = new_hooked_pod(&cluster);
    assert!(sees_import(&stranger));
    assert_eq!(names_not_seen(&cluster), None);

    api.apply(&egress_policy("default/deny", locked(), json!([])));
    cluster.await_path(&stranger, Path::Cni);
    let message = wait_for("the problem", || names_not_seen(&cluster));
    assert!(message.contains(&stranger.veth), "{message}");
    assert!(!message.contains("default/old"), "{message}");
    node.ip(&format!("link delete {}", stranger.veth));

    // It can only be a Pod that is allowed. A new pod of cluster DNS does not hold it back.
    api.apply(&pending("default/web", json!({})));
    let dns_labels = json!({ "k8s-app": "kube-dns" });
    api.apply(&pending("kube-system/coredns", dns_labels));
    let web = node.pod();
    await_row(&cluster, &web, "served", true.into());
    assert!(sees_import(&web));

    // The watches are stalled, so the daemon knows only of Pods that are allowed.
    node.nft(
        "table inet outage {
            chain in { type filter hook input priority 0; tcp sport 6443 drop; }
        }",
    );
    let denied_pod = pending("default/denied", locked());
    api.apply(&denied_pod);
    let denied = new_hooked_pod(&cluster);
    assert!(!sees_import(&denied));

    // A veth does not inherit the role of one whose index it takes, however soon.
    let (name, namespace) = (&old.veth, old.netns_path());
    let index = node.sh(&format!("ip -o link show {name} | cut -d: -f1"));
    daemon.freeze();
    node.ip(&format!(
        "link delete {name}
         link add {name} index {} type veth peer name eth0 netns {namespace}
         link set {name} up",
        index.trim()
    ));
    old.ip(&format!("address add {}/32 dev eth0", old.ip));
    daemon.thaw();
    await_row(&cluster, &old, "served", false.into());

    // Nor does a pod gain by getting the address of one that was allowed.
    node.ip(&format!("link delete {}", old.veth));
    let heir = new_hooked_pod(&cluster);
    heir.ip(&format!("address add {}/32 dev eth0", old.ip));
    let row = await_row(&cluster, &heir, "pod", "default/old".into());
    assert_eq!(row["served"], false);
    assert!(row["reason"].to_string().contains("another Pod"), "{row}");
    assert!(sees_import(&web));

    // Once the denied Pod has its address, it is no longer a suspect for the others.
    cluster.reconnect_api();
    api.apply(&merged(denied_pod, pod("default/denied", &[denied.ip])));
    await_row(&cluster, &heir, "served", true.into());
    assert!(!sees_import(&denied));
}
