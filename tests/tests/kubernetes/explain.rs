//! `dnsebpf explain` and `dnsebpf config`, with Pods and ConfigMaps from the API.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::policy::egress_policy;

const HOSTS: &str = "# the registry\n192.0.2.7 registry.corp.test\n";

fn output(cluster: &Cluster, command: &str) -> Result<String, String> {
    let words = Vec::from_iter(command.split(' '));
    let output = cluster.node.dnsebpf(&words).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    output.status.success().then_some(out).ok_or(error)
}

fn explain(cluster: &Cluster, arguments: &str) -> Value {
    let text = output(cluster, &format!("explain {arguments} --json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn names(explanation: &Value) -> Vec<&str> {
    let lookups = explanation["lookups"].as_array().unwrap().iter();
    lookups.map(|it| it["name"].as_str().unwrap()).collect()
}

fn pod_with(cluster: &Cluster, name: &str, spec: Value) -> Pod {
    let made = cluster.node.pod();
    let object = pod(name, &[made.ip, made.ip_v6]);
    cluster.api.apply(&merged(object, json!({ "spec": spec })));
    made
}

#[test]
fn an_answer_is_traced_from_the_pod_to_the_config_map() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    node.write(
        "/etc/resolv.conf",
        format!("nameserver {UPSTREAM}\nsearch node.test\n"),
    );
    for server in [&cluster.endpoint, &cluster.behind_kube_proxy] {
        server.respond(|request| match request.name.trim_end_matches('.') {
            "db.svc.cluster.local" | "cluster.local" => request.default_reply(),
            _ => request.nxdomain(30),
        });
    }
    api.apply(&namespace("shop"));
    let import = |text: &str| {
        let map = config_map("kube-system/corp", json!({ "hosts": text }));
        api.apply(&labelled(map, json!({ "dnsebpf/import": "true" })));
    };
    import(HOSTS);
    let stubs = json!({ "stubDomains": format!(r#"{{"stub.test": ["{UPSTREAM}"]}}"#) });
    api.apply(&config_map("kube-system/kube-dns", stubs));
    let web = pod_with(&cluster, "shop/web", json!({}));
    let options = json!([{ "name": "ndots", "value": "1" }]);
    let config = json!({ "dnsConfig": { "searches": ["corp.test"], "options": options } });
    let _tuned = pod_with(&cluster, "shop/tuned", config);
    let _outside = pod_with(&cluster, "shop/outside", json!({ "dnsPolicy": "Default" }));
    let on_host = json!({ "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet" });
    api.apply(&merged(
        pod("shop/agent", &[NODE_IP]),
        json!({ "spec": on_host }),
    ));
    let opted_out = cluster.pod("shop/opted-out", json!({ "dnsebpf/cache": "false" }));
    let denied = pod_with(&cluster, "default/denied", json!({}));
    api.apply(&egress_policy("default/deny", json!({}), json!([])));
    let daemon = cluster.daemon(&[]);
    cluster.await_path(&web, Path::Daemon);
    cluster.await_path(&denied, Path::Cni);
    await_addresses(&web, CLUSTER_IP, "registry.corp.test", &["192.0.2.7"]);

    let short = explain(&cluster, "db --pod shop/web");
    assert_eq!(
        names(&short),
        ["db.shop.svc.cluster.local.", "db.svc.cluster.local."]
    );
    let search = "shop.svc.cluster.local svc.cluster.local cluster.local node.test";
    assert_eq!(short["search"], json!(Vec::from_iter(search.split(' '))));
    assert_eq!(
        (&short["answered_by"], &short["notes"]),
        (&json!("dnsebpf"), &json!([]))
    );
    let tuned = explain(&cluster, "registry --pod tuned");
    assert_eq!(
        names(&tuned)[3..],
        ["registry.node.test.", "registry.corp.test."]
    );
    assert_eq!(
        names(&explain(&cluster, "registry.corp.test --pod tuned")).len(),
        1
    );
    assert_eq!(
        explain(&cluster, "db --pod outside")["answered_by"],
        "other_server"
    );

    assert_eq!(names(&explain(&cluster, "db --pod agent")), names(&short));

    let text = output(&cluster, "explain registry.corp.test --pod shop/web").unwrap();
    println!("{text}");
    assert!(text.contains("kube-system/corp/hosts:2"), "{text}");
    assert!(
        text.contains("cluster DNS: NXDOMAIN, which differs"),
        "{text}"
    );
    let stub = explain(&cluster, "x.stub.test.");
    let cited = &stub["lookups"][0]["steps"][2]["lines"][0];
    assert_eq!(cited["source"], "kube-system/kube-dns/stubDomains");

    // Cluster DNS denies the name, so this pod searches on.
    let unserved = explain(&cluster, "registry.corp.test --pod default/denied");
    assert_eq!(unserved["answered_by"], "cluster_dns");
    assert!(
        unserved["verdict"].to_string().contains("default/deny"),
        "{unserved}"
    );
    assert_eq!(
        addresses(&denied.ask(CLUSTER_IP, "registry.corp.test")).len(),
        0
    );
    // At the local address only the pod's own choice keeps it from the daemon.
    for (name, client, answerer) in [
        ("denied", &denied, "dnsebpf"),
        ("opted-out", &opted_out, "cluster_dns"),
    ] {
        let arguments = format!("registry.corp.test. --pod {name} --nameserver {LOCAL_IP}");
        assert_eq!(explain(&cluster, &arguments)["answered_by"], answerer);
        let found = addresses(&client.ask(LOCAL_IP, "registry.corp.test"));
        assert_eq!(found.is_empty(), answerer == "cluster_dns", "{name}");
    }
    let refusal = output(&cluster, "explain db --pod shop/nobody").unwrap_err();
    assert!(
        refusal.contains("`shop/nobody` is no pod on this node"),
        "{refusal}"
    );

    import(&HOSTS.replace(".7", ".8"));
    daemon.wait_for_log("reloaded the configuration: changed source kube-system/corp/hosts");

    // The printed configuration gives the same answers with no ConfigMap behind it.
    let printed = output(&cluster, "config").unwrap();
    println!("{printed}");
    let path = node.write("/run/printed", &printed);
    output(&cluster, &format!("check {path}")).unwrap();
    daemon.kill();
    let _daemon = node.daemon(&[
        "run",
        "--corefile",
        path,
        "--state-dir",
        "/run/state",
        "--cluster-dns",
        &CLUSTER_IP.to_string(),
    ]);
    await_addresses(&web, LOCAL_IP, "registry.corp.test", &["192.0.2.8"]);
    web.ask(LOCAL_IP, "y.stub.test");
    assert_eq!(cluster.upstream.count("y.stub.test"), 1);
}
