//! What the log, `status` and the metrics say of a cluster. The steps share one API server.

mod first_start;
mod namespaces;
mod problems;

use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;

#[test]
fn a_healthy_node_is_quiet_and_each_fault_is_told_once() {
    let cgroup = Cgroup::enter();
    let cluster = Cluster::new();
    let pod = cluster.pod("default/app", json!({}));
    first_start::no_usual_way_to_start_logs_a_warning(&cluster, &cgroup, &pod);

    let daemon = cluster.daemon(&[]);
    cluster.await_path(&pod, Path::Daemon);
    namespaces::counts_last_as_long_as_their_namespace_is_on_the_node(&cluster, &daemon);
    problems::a_service_with_no_endpoints_is_one_problem(&cluster, &pod);
    problems::an_outage_of_the_api_is_one_problem(&cluster, daemon);
}
