//! Waiting for a cluster to settle.

use std::time::Duration;

use dnsebpf_tests::cluster::{Cluster, DAEMON_PODS};
use dnsebpf_tests::*;

/// Waits until the pod gets a reply for `name` at the ClusterIP.
#[track_caller]
pub fn wait_for_cluster_dns(pod: &Namespace, name: &str) {
    wait_until("kube-proxy to lead to CoreDNS", || {
        let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
        let client = client.timeout(Duration::from_millis(500));
        client.exchange(&query(name, RecordType::A)).is_ok()
    });
}

/// Waits until the chart's DaemonSet has rolled out, and its old pod has gone.
#[track_caller]
pub fn wait_for_one_daemon(cluster: &Cluster) {
    cluster.wait_for_rollout("daemonset/dnsebpf");
    cluster.wait_for_pods(DAEMON_PODS, "metadata.name", |names| names.len() == 1);
}
