//! The `kubernetes` directive as the cluster changes, and as the API comes and goes.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;

const COREFILE: &str = ".:53 {
    errors
    ready :8181
    prometheus :9253
    rewrite name db.corp.test db.default.svc.cluster.local
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods verified
        fallthrough in-addr.arpa ip6.arpa
        ttl 600
    }
    forward . /etc/resolv.conf
    cache 600
    loadbalance
}";

fn web(address: &str) -> Value {
    let spec = json!({ "clusterIP": address, "ports": [{ "port": 80 }] });
    service("default/web", spec)
}

fn db_slice(address: &str) -> Value {
    endpoint_slice("default/db", json!([]), &[endpoint(address)])
}

#[test]
fn a_change_replaces_cached_answers_whatever_their_ttl() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    cluster.upstream.respond(|request| request.nxdomain(600));
    let client = cluster.pod("default/client", json!({}));
    cluster.grant_directive_rights();
    api.apply(&service("default/db", json!({ "clusterIP": "None" })));
    api.apply(&db_slice("10.244.9.1"));
    let alias = json!({ "type": "ExternalName", "externalName": "db.default.svc.cluster.local" });
    api.apply(&service("default/alias", alias));

    // Until it has read the API it denies nothing, and outside names do not wait.
    cluster.cut_off_api();
    let daemon = cluster.daemon(&["--corefile", node.write("/run/Corefile", COREFILE)]);
    let db = "db.default.svc.cluster.local";
    let readiness = || wait_for("/ready", || node.http_get("127.0.0.1:8181", "/ready").ok()).status;
    assert_eq!(node.ask(LOCAL_IP, db).response_code, ResponseCode::ServFail);
    assert_eq!(cluster.path(node, LOCAL_IP), Some(Path::HostResolver));
    assert_eq!(readiness(), 503);
    cluster.reconnect_api();
    cluster.await_path(&client, Path::HostResolver);
    let is = |name: &str, expected: &[&str]| {
        await_addresses(&client, LOCAL_IP, name, expected);
        warm(&daemon, &client, &query(name, RecordType::A));
    };
    is(db, &["10.244.9.1"]);
    assert_eq!(readiness(), 200);

    let reaching_db = [db, "alias.default.svc.cluster.local", "db.corp.test"];
    for address in ["10.244.9.1", "10.244.9.2", "10.244.9.3"] {
        api.apply(&db_slice(address));
        reaching_db.iter().for_each(|name| is(name, &[address]));
    }

    let mut explain = node.dnsebpf(&["explain", "alias.default.svc.cluster.local."]);
    let text = String::from_utf8(explain.output().unwrap().stdout).unwrap();
    for effect in [
        "an ExternalName",
        "looks up db.",
        "from the cluster's objects",
    ] {
        assert!(text.contains(effect), "{text}");
    }

    let name = "web.default.svc.cluster.local";
    let reverse = query("7.7.96.10.in-addr.arpa", RecordType::PTR);
    let has_pointers = |count| {
        wait_within(APPLIES, "the PTR record to change", || {
            let reply = client.exchange(Transport::Udp, LOCAL_IP, &reverse);
            reply.answers.len() == count
        });
        warm(&daemon, &client, &reverse);
    };
    is(name, &[]);
    has_pointers(0);
    api.apply(&web("10.96.7.7"));
    is(name, &["10.96.7.7"]);
    has_pointers(1);
    api.delete(&web("10.96.7.7"));
    is(name, &[]);
    has_pointers(0);

    let pod_name = "10-244-9-9.default.pod.cluster.local";
    let elsewhere = json!({ "spec": { "nodeName": "other" } });
    let remote_pod = merged(pod("default/remote", &[ip("10.244.9.9")]), elsewhere);
    is(pod_name, &[]);
    api.apply(&remote_pod);
    is(pod_name, &["10.244.9.9"]);

    // Answers last through an outage, and what was deleted meanwhile goes afterwards.
    cluster.cut_off_api();
    api.delete(&remote_pod);
    api.delete(&db_slice("10.244.9.3"));
    api.restart();
    is("10-244-9-3.db.default.svc.cluster.local", &["10.244.9.3"]);
    cluster.reconnect_api();
    is(pod_name, &[]);
    is(db, &[]);
    assert_eq!(cluster.upstream.count(db), 0);
}
