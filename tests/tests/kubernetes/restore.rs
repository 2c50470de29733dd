//! etcd is restored from a snapshot, so the daemon's resource versions lie in the future.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::policy::egress_policy;
use crate::sources::import;

/// More than an API server makes as it starts.
const WRITES_AFTER_SNAPSHOT: usize = 100;

#[test]
fn the_daemon_follows_a_restored_etcd() {
    let cluster = Cluster::new();
    let (api, client) = (&cluster.api, cluster.pod("default/client", json!({})));
    let set_address = |address: &str| {
        api.apply(&import("kube-system/lab", &format!("{address} db.test")));
    };
    let await_address = |address| await_addresses(&client, LOCAL_IP, "db.test", &[address]);
    set_address("192.0.2.10");
    let _daemon = cluster.daemon(&[]);
    api.save_snapshot();

    for number in 0..WRITES_AFTER_SNAPSHOT {
        let data = json!({ "number": number.to_string() });
        api.apply(&config_map("default/busy", data));
    }
    set_address("192.0.2.11");
    api.apply(&egress_policy("default/deny", json!({}), json!([])));
    await_address("192.0.2.11");
    cluster.await_path(&client, Path::Cni);

    // What the restore undid is undone, and what changes afterwards is seen.
    api.restore();
    await_address("192.0.2.10");
    cluster.await_path(&client, Path::Daemon);
    set_address("192.0.2.12");
    await_address("192.0.2.12");
}
