//! How a CNI is found, and what follows from its settings. Objects and a bare interface stand in
//! for each CNI.

use super::*;
use crate::policy::egress_policy;

fn agent(name: &str, containers: Value) -> Value {
    let spec = json!({ "hostNetwork": true, "containers": containers });
    merged(pod(name, &[NODE_IP]), json!({ "spec": spec }))
}

fn container(name: &str, variable: &str, value: &str) -> Value {
    json!({ "name": name, "image": "none", "env": [{ "name": variable, "value": value }] })
}

fn annotated(object: Value, key: &str) -> Value {
    merged(
        object,
        json!({ "metadata": { "annotations": { key: "" } } }),
    )
}

/// As on AWS, Azure and GKE, where it only enforces policy, and another CNI names the veths.
pub fn calico_is_found_with_no_interface_of_its_own(scene: &Scene) {
    let (api, app) = (&scene.cluster.api, &scene.app);
    let no_crds = "without its CRDs";
    let node = object("v1", "Node", NODE_NAME, json!({}));
    api.apply(&annotated(node.clone(), "projectcalico.org/IPv4Address"));
    scene.expect_both("unsure", no_crds);
    api.apply(&node);
    scene.expect_both("allowed", "");

    // A Pod's owner can write its annotations, so they count against that pod alone.
    let own = labelled(
        pod("default/app", &[app.ip, app.ip_v6]),
        json!({ "app": "app" }),
    );
    api.apply(&annotated(own.clone(), "cni.projectcalico.org/podIP"));
    scene.expect(app, "unsure", no_crds);
    scene.expect(&scene.other, "allowed", "");
    api.apply(&own);

    let storing_in = |name, datastore| {
        agent(
            name,
            json!([container("calico-node", "DATASTORE_TYPE", datastore)]),
        )
    };
    let in_etcd = storing_in("kube-system/calico-old", "etcdv3");
    api.apply(&in_etcd);
    scene.expect_both("unsure", "etcd");
    let calico = storing_in("kube-system/calico-node", "kubernetes");
    api.apply(&calico);
    api.delete(&in_etcd);
    scene.expect_both("unsure", no_crds);
    let shown = json!([{ "name": "Calico", "shown_by": "Pod kube-system/calico-node" }]);
    assert_eq!(scene.status()["cnis"], shown);

    let spec = json!({ "serviceAccountSelector": "dns == 'no'", "types": ["Egress"] });
    let policy = with_spec("crd.projectcalico.org/v1", "GlobalNetworkPolicy", "p", spec);
    let crd = api.define_kind_of(&policy);
    scene.expect_both("allowed", "");
    api.apply(&policy);
    let account = object("v1", "ServiceAccount", "default/default", json!({}));
    api.apply(&labelled(account, json!({ "dns": "no" })));
    scene.expect(app, "denied", "GlobalNetworkPolicy");
    scene.expect(&scene.other, "allowed", "");
    scene.clear(&[&calico, &crd]);
}

pub fn awss_strict_mode_is_found(scene: &Scene) {
    let cni = container("aws-node", "NETWORK_POLICY_ENFORCING_MODE", "strict");
    let enforcer = json!({ "name": "aws-eks-nodeagent", "image": "none" });
    let aws = agent("kube-system/aws-node", json!([cni, enforcer]));
    scene.cluster.api.apply(&aws);
    scene.expect_both("denied", "");
    let open = egress_policy("default/open", json!({}), json!([{}]));
    scene.cluster.api.apply(&open);
    scene.expect(&scene.other, "denied", "");
    scene.clear(&[&aws, &open]);
}

pub fn cilium_is_read_with_its_settings(scene: &Scene, daemon: Daemon) {
    let Scene {
        cluster,
        app,
        other,
    } = scene;
    let (api, node) = (&cluster.api, &cluster.node);
    node.ip("link add cilium_host type bridge");
    scene.expect_both("unsure", "neither its CRDs nor cilium-config");
    let closed = cilium_policy("default/closed", json!({}));
    api.define_kind_of(&closed);
    let settings = |namespace: &str, mode: &str| {
        let name = format!("{namespace}/cilium-config");
        config_map(&name, json!({ "enable-policy": mode }))
    };
    api.apply(&settings("kube-system", "default"));
    scene.expect_both("allowed", "");
    let web = query("web.default.svc.cluster.local", RecordType::A);
    let hits = daemon.kernel_hits();
    wait_until("a hit at the ClusterIP", || {
        app.exchange(Transport::Udp, CLUSTER_IP, &web);
        daemon.kernel_hits() > hits
    });

    api.apply(&settings("kube-system", "always"));
    cluster.await_path(other, Path::Cni);
    api.apply(&settings("kube-system", "default"));
    api.apply(&closed);
    scene.expect(other, "allowed", "");
    scene.expect(app, "denied", "default/closed");

    // A tenant's agent and settings are not believed where they would have a pod served.
    api.apply(&settings("default", "never"));
    let forged = json!([container("cilium-agent", "CILIUM_ENABLE_POLICY", "never")]);
    api.apply(&agent("default/cilium", forged));
    // They are read, though: Cilium may be installed in any namespace.
    api.apply(&settings("team", "always"));
    let elsewhere = agent("team/cilium", json!([container("cilium-agent", "A", "")]));
    api.apply(&elsewhere);
    cluster.await_path(other, Path::Cni);
    api.apply(&settings("team", "default"));
    scene.expect(other, "allowed", "");
    scene.expect(app, "denied", "default/closed");

    // The verdicts and their reasons hold through an outage, and a restart in it.
    let assert_verdicts_hold = || {
        wait_until("the outage to be noticed", || {
            scene.status_text().contains("Cannot watch")
        });
        scene.expect(other, "allowed", "");
        scene.expect(app, "denied", "default/closed");
    };
    cluster.cut_off_api();
    assert_verdicts_hold();
    daemon.stop();
    let _daemon = cluster.daemon(&[]);
    assert_verdicts_hold();
    api.delete(&closed);
    cluster.reconnect_api();
    scene.expect_both("allowed", "");
}
