//! Many or large API objects. Starting an API server is slow, so one goes through every step.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::policy::egress_policy;
use crate::sources::{await_event, import};
use crate::status;

const COREFILE: &str = "cluster.local in-addr.arpa {
    kubernetes {
        fallthrough in-addr.arpa
        ttl 600
    }
    forward . /etc/resolv.conf
    cache 600
}
. {
    forward . __PILLAR__CLUSTER__DNS__
    prometheus :9253
}";

#[test]
fn what_fits_is_applied_and_what_does_not_is_left_out_until_it_fits() {
    let cluster = Cluster::new();
    cluster.grant_directive_rights();
    cluster.api.apply(&namespace("large"));
    cluster.upstream.respond(|request| request.nxdomain(600));
    let pods = ["default/client", "large/client"].map(|name| cluster.pod(name, json!({})));
    an_import_that_did_not_fit_is_fetched_once_it_does(&cluster, &pods[0]);

    let corefile = cluster.node.write("/run/Corefile", COREFILE);
    let daemon = cluster.daemon(&["--memory-limit=16Mi", "--corefile", corefile]);
    too_many_policies_leave_their_namespace_to_the_cni(&cluster, &daemon, &pods);
    too_many_endpoints_get_no_name_denied(&cluster, &daemon, &pods[0]);
}

fn an_import_that_did_not_fit_is_fetched_once_it_does(cluster: &Cluster, client: &Pod) {
    let api = &cluster.api;
    // Two fit, and the texts of at most four are kept.
    let imports = [0, 1, 2, 3, 4, 5].map(|number| {
        let text = format!("192.0.2.1 large{number}.test\n#{}", "x".repeat(1_000_000));
        import(&format!("kube-system/large-{number}"), &text)
    });
    for import in &imports {
        api.apply(import);
    }
    let daemon = cluster.daemon(&[]);
    let resolves = |name| await_addresses(client, LOCAL_IP, name, &["192.0.2.1"]);
    resolves("large1.test");
    assert!(await_event(api, "large-4").contains("2 MiB"));
    for import in &imports[..4] {
        api.delete(import);
    }
    resolves("large4.test");
    daemon.stop();
}

fn too_many_policies_leave_their_namespace_to_the_cni(
    cluster: &Cluster,
    daemon: &Daemon,
    [neighbour, tenant]: &[Pod; 2],
) {
    let api = &cluster.api;
    // It selects no pod, so only its size can matter.
    let policy = |name: &str, values: usize, len: usize| {
        let values: Vec<_> = (0..values).map(|value| format!("{value:0len$}")).collect();
        let selector = json!({ "key": "app", "operator": "In", "values": values });
        let spec = json!({ "spec": { "podSelector": { "matchExpressions": [selector] } } });
        merged(egress_policy(name, json!({}), json!([])), spec)
    };
    // Each takes half a megabyte. A longer selector would not be kept.
    let fill = |namespace: &str, count: usize| {
        for number in 0..count {
            api.apply(&policy(&format!("{namespace}/p{number}"), 7_500, 63));
        }
    };
    let is_left_out = |cause: &str| {
        cluster.await_path(tenant, Path::Cni);
        wait_until("the metric", || over_limit(daemon, "networkpolicies") == 1);
        assert_eq!(cluster.path(neighbour, CLUSTER_IP), Some(Path::Daemon));
        let status = status::text(&cluster.node);
        assert!(status.contains(cause), "{status}");
        assert!(status.contains("objects are over a limit"), "{status}");
        daemon.wait_for_log(cause);
    };
    let is_back = || {
        cluster.await_path(tenant, Path::Daemon);
        wait_until("the metric", || over_limit(daemon, "networkpolicies") == 0);
    };
    is_back();

    fill("large", 12);
    is_left_out("the limit of 5.3 MiB leaves out namespace large");
    // A policy that came meanwhile is not missed.
    let denied = cluster.pod("large/denied", json!({ "tier": "locked" }));
    let deny = egress_policy("large/deny", json!({ "tier": "locked" }), json!([]));
    api.apply(&deny);
    for number in 0..8 {
        api.delete(&policy(&format!("large/p{number}"), 1, 1));
    }
    is_back();
    assert_eq!(cluster.path(&denied, CLUSTER_IP), Some(Path::Cni));
    assert!(status::text(&cluster.node).contains("no NetworkPolicy lets it ask DNS"));

    api.apply(&policy("large/dense", 60_000, 1));
    is_left_out("(last seen: dense)");
    api.apply(&policy("large/dense", 1, 1));
    is_back();

    // Namespaces with no pod here are dropped without a word, and fetched when one comes.
    api.apply(&namespace("far"));
    api.apply(&namespace("farther"));
    api.apply(&egress_policy(
        "far/deny",
        json!({ "tier": "locked" }),
        json!([]),
    ));
    fill("far", 4);
    fill("farther", 4);
    wait_until("one of the three to be dropped", || {
        let policies = [("resource", "networkpolicies")];
        let bytes = (daemon.metrics()).count("dnsebpf_kube_object_bytes", &policies);
        (3_500_000..4_500_000).contains(&bytes)
    });
    is_back();
    let denied = cluster.pod("far/denied", json!({ "tier": "locked" }));
    cluster.await_path(&cluster.pod("far/allowed", json!({})), Path::Daemon);
    assert_eq!(cluster.path(&denied, CLUSTER_IP), Some(Path::Cni));
    assert!(status::text(&cluster.node).contains("far/deny)"));
    is_back();
}

fn too_many_endpoints_get_no_name_denied(cluster: &Cluster, daemon: &Daemon, client: &Pod) {
    let api = &cluster.api;
    let slice = |name: &str| {
        let addresses =
            |a| Vec::from_iter((0..100).map(|b| format!("10.{b}.{}.{}", a / 200, a % 200 + 1)));
        let endpoints = (0..400).map(|a| json!({ "addresses": addresses(a) }));
        endpoint_slice(name, json!([]), &Vec::from_iter(endpoints))
    };
    let spec = |ip: &str| json!({ "clusterIP": ip, "ports": [{ "port": 80 }] });
    api.apply(&service("default/web", spec("10.96.7.7")));
    api.apply(&service("large/web", spec("10.96.7.8")));
    let (neighbour, tenant) = (
        "web.default.svc.cluster.local",
        "web.large.svc.cluster.local",
    );
    await_addresses(client, LOCAL_IP, tenant, &["10.96.7.8"]);

    api.apply(&slice("large/a"));
    api.apply(&slice("large/b"));
    daemon.wait_for_log("kubernetes_directive: the limit of 8.0 MiB leaves out namespace large");
    assert_eq!(over_limit(daemon, "kubernetes_directive"), 1);
    // Nothing else knows the cluster's names here, and the host's resolver denies every name.
    let rcode = |name, qtype| {
        let question = query(name, qtype);
        let reply = client.exchange(Transport::Tcp, LOCAL_IP, &question);
        reply.response_code
    };
    wait_until("the cached answer to go", || {
        rcode(tenant, RecordType::A) == ResponseCode::ServFail
    });
    assert_eq!(
        rcode("8.7.96.10.in-addr.arpa", RecordType::PTR),
        ResponseCode::ServFail
    );
    assert_eq!(
        rcode("7.7.96.10.in-addr.arpa", RecordType::PTR),
        ResponseCode::NoError
    );
    assert_eq!(rcode(neighbour, RecordType::A), ResponseCode::NoError);
    assert_eq!(
        rcode("none.default.svc.cluster.local", RecordType::A),
        ResponseCode::NXDomain
    );

    api.delete(&slice("large/a"));
    wait_within(APPLIES, "the namespace to return", || {
        let rcode = rcode(tenant, RecordType::A);
        assert_ne!(rcode, ResponseCode::NXDomain);
        rcode == ResponseCode::NoError
    });
}

fn over_limit(daemon: &Daemon, resource: &str) -> u64 {
    let metrics = daemon.metrics();
    metrics.count("dnsebpf_kube_watches_over_limit", &[("resource", resource)])
}
