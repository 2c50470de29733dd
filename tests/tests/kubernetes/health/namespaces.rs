//! Metrics by namespace.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::new_pods::pending;
use crate::status;

/// The queries, kernel hits and failures of the namespace `shop`.
fn counts(daemon: &Daemon) -> [u64; 3] {
    let metrics = daemon.metrics();
    let count = |name: &str| {
        let name = format!("dnsebpf_namespace_{name}");
        let samples = metrics.samples.iter().filter(|sample| sample.name == name);
        let own = samples.filter(|sample| sample.labels["namespace"] == "shop");
        own.map(|sample| sample.value as u64).sum()
    };
    assert_eq!(
        count("query_duration_seconds_count"),
        count("queries_total")
    );
    ["queries_total", "kernel_hits_total", "failures_total"].map(count)
}

/// One miss and `hits` kernel hits.
fn ask(pod: &Pod, hits: usize) {
    let name = new_name();
    for _ in 0..=hits {
        pod.ask(CLUSTER_IP, &name);
    }
}

pub fn counts_last_as_long_as_their_namespace_is_on_the_node(cluster: &Cluster, daemon: &Daemon) {
    let api = &cluster.api;
    let row = |pod: &Pod| {
        let status = status::json(&cluster.node);
        let mut rows = status["interfaces"].as_array().unwrap().iter();
        rows.find(|row| row["name"] == *pod.veth).cloned()
    };
    let start = |name: &str| {
        api.apply(&pending(name, json!({})));
        let started = cluster.node.pod();
        wait_within(APPLIES, "the pod to be served", || {
            row(&started).is_some_and(|row| row["served"] == true)
        });
        started
    };
    let remove = |name: &str, started: Pod| {
        cluster.node.ip(&format!("link delete {}", started.veth));
        api.delete(&pod(name, &[started.ip]));
        wait_until("the interface to go", || row(&started).is_none());
    };
    api.apply(&namespace("shop"));

    // Its Pod has no address yet, so nothing tells whose queries these are.
    let web = start("shop/web");
    ask(&web, 4);
    assert_eq!(counts(daemon), [0, 0, 0]);
    api.apply(&pod("shop/web", &[web.ip]));
    wait_within(APPLIES, "them to count", || counts(daemon) == [5, 4, 0]);

    cluster.endpoint.respond(|request| match &*request.name {
        "broken.test" => request.empty(ResponseCode::ServFail),
        _ => request.default_reply(),
    });
    web.ask(CLUSTER_IP, "broken.test");
    web.ask(CLUSTER_IP, "nx.test");
    web.exchange(Transport::Tcp, CLUSTER_IP, &query("nx.test", RecordType::A));
    assert_eq!(counts(daemon), [8, 4, 1]);

    // No scrape comes between a pod's last hits and its end.
    let job = start("shop/job");
    api.apply(&pod("shop/job", &[job.ip]));
    wait_within(APPLIES, "the pod to be named", || {
        row(&job).is_some_and(|row| row["pod"] == "shop/job")
    });
    ask(&job, 9);
    remove("shop/job", job);
    assert_eq!(counts(daemon), [18, 13, 1]);

    ask(&web, 1);
    remove("shop/web", web);
    assert_eq!(counts(daemon), [20, 14, 1]);
    wait_within(APPLIES, "the series to go", || counts(daemon) == [0, 0, 0]);
    let others = [("namespace", "default")];
    assert!(
        daemon
            .metrics()
            .count("dnsebpf_namespace_queries_total", &others)
            > 0
    );
}
