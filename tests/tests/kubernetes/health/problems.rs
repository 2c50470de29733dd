//! The problems that the API shows, and those that it has.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::status;

/// Waits until the daemon is in `state` with exactly these problems, and returns what it prints.
#[track_caller]
fn await_problems(node: &Node, state: &str, kinds: &[&str]) -> String {
    wait_within(APPLIES, &format!("the problems to be {kinds:?}"), || {
        let status = status::json(node);
        let problems = status["problems"].as_array().unwrap().iter();
        problems
            .map(|it| it["kind"].as_str().unwrap())
            .eq(kinds.iter().copied())
            && status["state"] == state
    });
    let text = status::text(node);
    println!("{text}");
    text
}

pub fn a_service_with_no_endpoints_is_one_problem(cluster: &Cluster, pod: &Pod) {
    let (node, api) = (&cluster.node, &cluster.api);
    let unready = json!({ "conditions": { "ready": false } });
    let unready = merged(endpoint(CLUSTER_DNS), unready);
    api.apply(&dns_slice(ENDPOINT_PORT, &[unready]));
    await_problems(node, "serving", &["no_endpoints"]);

    cluster.behind_kube_proxy.go_silent();
    let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
    client
        .send(&query("a.cluster.local", RecordType::A))
        .unwrap();
    let text = await_problems(node, "waiting_for_cluster_dns", &["no_endpoints"]);
    assert!(text.contains("kube-system/kube-dns has no ready endpoints"));
    assert_eq!(text.matches(&format!("\n{UPSTREAM}:53")).count(), 1);

    cluster.behind_kube_proxy.reset();
    api.apply(&dns_slice(ENDPOINT_PORT, &[endpoint(CLUSTER_DNS)]));
    wait_within(APPLIES, "cluster DNS to be back", || {
        let status = status::json(node);
        status["state"] == "serving" && !status["problems"].to_string().contains("no_endpoints")
    });
}

/// On a first start, it also leaves the daemon with no upstream and every pod unknown.
pub fn an_outage_of_the_api_is_one_problem(cluster: &Cluster, daemon: Daemon) {
    let node = &cluster.node;
    daemon.stop();
    node.sh("rm -rf /var/lib/dnsebpf");
    cluster.cut_off_api();
    let _pods = [node.pod(), node.pod()];
    let _daemon = cluster.daemon(&[]);
    let text = await_problems(node, "waiting_for_cluster_dns", &["kubernetes_api"]);
    assert_eq!(text.matches("left to the CNI [1]").count(), 3);
    assert_eq!(text.matches("its Pod is not known yet").count(), 1);
}
