//! Kinds of policy come and go with their CRDs.

use std::time::{Duration, Instant};

use super::*;

const PROMISED: Duration = Duration::from_secs(1);

/// For each kind, an object that keeps `default/app` from us and no other pod, with the reason.
fn objects() -> Vec<(Value, &'static str)> {
    let subject = json!({ "pods": { "namespaceSelector": {}, "podSelector": the_app() } });
    let deny = json!([{ "name": "all", "action": "Deny", "to": [{ "namespaces": {} }] }]);
    let admin = json!({ "priority": 1, "subject": subject, "egress": deny });
    let tiered = merged(admin.clone(), json!({ "tier": "Admin" }));
    let baseline = json!({ "subject": subject, "egress": deny });
    let cilium = json!({ "endpointSelector": the_app(), "egress": [{}] });
    let calico = json!({ "selector": "app == 'app'", "types": ["Egress"] });
    let antrea = json!({
        "priority": 1,
        "appliedTo": [{ "podSelector": the_app() }],
        "egress": [{ "action": "Drop" }],
    });
    let ovn = json!({ "egress": [{ "type": "Allow", "to": { "dnsName": "*.example.test" } }] });
    let gke =
        json!({ "podSelector": the_app(), "egress": [{ "matches": [{ "name": "a.test" }] }] });
    let aws = json!({
        "podSelector": the_app(),
        "policyTypes": ["Egress"],
        "egress": [{ "to": [{ "domainNames": ["a.test"] }] }],
    });
    let groups = json!({ "podSelector": the_app(), "securityGroups": { "groupIds": ["sg-1"] } });
    #[rustfmt::skip]
    let rows = [
        ("cilium.io/v2", "CiliumNetworkPolicy", "default/p", &cilium, "denied"),
        ("cilium.io/v2", "CiliumClusterwideNetworkPolicy", "p", &cilium, "denied"),
        ("crd.projectcalico.org/v1", "NetworkPolicy", "default/p", &calico, "denied"),
        ("crd.projectcalico.org/v1", "GlobalNetworkPolicy", "p", &calico, "denied"),
        ("projectcalico.org/v3", "GlobalNetworkPolicy", "p", &calico, "denied"),
        ("policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy", "p", &admin, "denied"),
        ("policy.networking.k8s.io/v1alpha1", "BaselineAdminNetworkPolicy", "default", &baseline, "denied"),
        ("policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy", "p", &tiered, "denied"),
        ("crd.antrea.io/v1beta1", "NetworkPolicy", "default/p", &antrea, "denied"),
        ("crd.antrea.io/v1beta1", "ClusterNetworkPolicy", "p", &antrea, "denied"),
        ("k8s.ovn.org/v1", "EgressFirewall", "default/default", &ovn, "must_see_dns"),
        ("networking.gke.io/v1alpha1", "FQDNNetworkPolicy", "default/p", &gke, "must_see_dns"),
        ("networking.k8s.aws/v1alpha1", "ApplicationNetworkPolicy", "default/p", &aws, "must_see_dns"),
        ("networking.k8s.aws/v1alpha1", "ClusterNetworkPolicy", "p", &tiered, "denied"),
        ("vpcresources.k8s.aws/v1beta1", "SecurityGroupPolicy", "default/p", &groups, "unsure"),
    ];
    let rows = rows.map(|(version, kind, name, spec, reason)| {
        (with_spec(version, kind, name, spec.clone()), reason)
    });
    rows.into()
}

/// How `status` starts the object's name.
fn title(object: &Value) -> String {
    let group = object["apiVersion"].as_str().unwrap().split('/').next();
    format!("{}.{} ", object["kind"].as_str().unwrap(), group.unwrap())
}

pub fn each_vendors_kinds_are_followed_as_they_come_and_go(scene: &Scene) {
    let api = &scene.cluster.api;
    let (mut with_new_kind, mut with_known_kind) = (Vec::new(), Vec::new());
    for (object, reason) in objects() {
        let time_to_apply = || {
            api.apply(&object);
            let written = Instant::now();
            scene.expect(&scene.app, reason, &title(&object));
            let took = written.elapsed();
            scene.expect(&scene.other, "allowed", "");
            took
        };
        let crd = api.define_kind_of(&object);
        with_new_kind.push(time_to_apply());
        scene.clear(&[&object]);
        with_known_kind.push(time_to_apply());
        scene.clear(&[&crd]);
    }
    // The median, since a busy machine can hold up any one of them.
    for (what, mut times) in [("new", with_new_kind), ("known", with_known_kind)] {
        times.sort();
        println!("An object of a {what} kind applied in {times:.0?}");
        assert!(times[times.len() / 2] < PROMISED);
    }
    wait_until("the watches of the kinds that went to end", || {
        scene.status()["problems"] == json!([])
    });
}

pub fn what_is_not_known_leaves_the_pods_that_it_could_govern(scene: &Scene) {
    let api = &scene.cluster.api;
    let harmless = json!({ "endpointSelector": the_app(), "egress": [{ "toEntities": ["all"] }] });
    let new_field = cilium_policy("default/p", json!({ "toEntities": ["all"], "toMoons": [] }));
    for (object, why) in [
        (
            with_spec("cilium.io/v9", "CiliumNetworkPolicy", "default/p", harmless),
            "v9",
        ),
        (merged(new_field, json!({ "spec": { "moons": 2 } })), "oons"),
        (
            with_spec("cni.test/v1", "FancyNetworkPolicy", "default/p", json!({})),
            "FancyNetworkPolicy.cni.test default/p",
        ),
    ] {
        let crd = api.define_kind_of(&object);
        api.apply(&object);
        scene.expect(&scene.app, "unsure", why);
        scene.expect(&scene.other, "allowed", "");
        // With no object, the kind is harmless.
        scene.clear(&[&object]);
        scene.clear(&[&crd]);
    }

    let unlisted = with_spec("secret.test/v1", "OddNetworkPolicy", "p", json!({}));
    let crd = api.define_kind_of(&unlisted);
    let right = "list and watch oddnetworkpolicies.secret.test";
    scene.expect_both("missing_right", right);
    assert_eq!(scene.status()["missing_rights"], json!([right]));
    scene.clear(&[&crd]);
}
