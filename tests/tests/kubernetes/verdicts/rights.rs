//! An upgrade that changes the image, and not the ClusterRole.

use super::*;

const CILIUM_RIGHT: &str = "list and watch ciliumnetworkpolicies.cilium.io";

/// It ends by granting the chart's rights, and stopping its daemon.
pub fn the_first_releases_role_is_safe_and_what_it_lacks_is_named(scene: &Scene) {
    let Scene { cluster, app, .. } = scene;
    let daemon = cluster.daemon(&[]);
    scene.expect_both("allowed", "");
    let crds = "list and watch customresourcedefinitions.apiextensions.k8s.io";
    assert!(missing_rights(scene).contains(&crds.to_owned()));
    assert_eq!(scene.status()["problems"], json!([]));
    daemon.stop();

    let by_name = json!({ "toFQDNs": [{ "matchName": "example.test" }] });
    let policy = cilium_policy("default/by-name", by_name);
    let crd = cluster.api.define_kind_of(&policy);
    cluster.api.apply(&policy);
    let daemon = cluster.daemon(&[]);
    scene.expect_both("missing_right", CILIUM_RIGHT);
    assert!(missing_rights(scene).contains(&CILIUM_RIGHT.to_owned()));
    let text = scene.status_text();
    assert!(
        text.contains(&format!("the right to {CILIUM_RIGHT}")),
        "{text}"
    );
    assert!(text.contains("The cache is bypassed"), "{text}");
    daemon.wait_for_log("every pod is left to the CNI");
    let pods = |verdict, reason| {
        let labels = [("verdict", verdict), ("reason", reason)];
        daemon.metrics().count("dnsebpf_pods", &labels)
    };
    assert_eq!(pods("left", "missing_right"), 2);
    assert_eq!(pods("served", "allowed"), 0);

    let rules = chart::cluster_rules("rbac.otherPolicyKinds={fancynetworkpolicies.cni.test}");
    cluster.grant("dnsebpf", rules);
    // A refused watch is tried again after about as long as it has been refused.
    wait_until("the rights to count", || missing_rights(scene).is_empty());
    let by_name = "CiliumNetworkPolicy.cilium.io default/by-name";
    scene.expect(app, "must_see_dns", by_name);
    scene.expect(&scene.other, "allowed", "");
    let text = scene.status_text();
    let is_its_row = |row: &str| row.contains("default/app") && row.contains(by_name);
    assert!(text.lines().any(is_its_row), "{text}");
    assert_eq!(pods("left", "must_see_dns"), 1);
    assert_eq!(pods("served", "allowed"), 1);
    assert_eq!(pods("left", "missing_right"), 0);
    scene.clear(&[&crd]);
    daemon.stop();
}

fn missing_rights(scene: &Scene) -> Vec<String> {
    serde_json::from_value(scene.status()["missing_rights"].take()).unwrap()
}
