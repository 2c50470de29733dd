//! The recipes that use the operator's tools.

use super::*;

/// Only dnsebpf has this address for the name.
const OWN_NAME: &str = "own.example";
const OWN_ADDRESS: &str = "192.0.2.10";

fn import(scene: &Scene, name: &str, text: &str) {
    let object = objects::config_map(name, serde_json::json!({ "text": text }));
    let labels = serde_json::json!({ "dnsebpf/import": "" });
    (scene.cluster).apply(&objects::labelled(object, labels).to_string());
}

/// Waits until `shop/web` and the other pod are served as `expected` says.
#[track_caller]
fn expect_served(scene: &Scene, expected: [bool; 2]) {
    let is_served =
        |pod: &Namespace| addresses(&pod.ask(CLUSTER_IP, OWN_NAME)) == [ip(OWN_ADDRESS)];
    wait_until(&format!("the pods to be served: {expected:?}"), || {
        [&scene.web, &scene.other].map(is_served) == expected
    });
}

pub fn canary(scene: &Scene, recipe: &mut Recipe) {
    import(scene, "own", &format!("{OWN_ADDRESS} {OWN_NAME}"));
    // Half the names are new.
    let name = |n| format!("n{}.load.test", if n % 2 == 0 { 0 } else { n });
    let loads = [&scene.web, &scene.other].map(|pod| Load::start(pod, CLUSTER_IP, 20, name));

    scene.roll_out(recipe, "mode=observe");
    expect_served(scene, [false, false]);
    recipe.expect("preview", &["shop/web", OWN_NAME, OWN_ADDRESS]);

    scene.roll_out(recipe, "namespaceSelector=dns=canary");
    expect_served(scene, [true, false]);
    for (step, is_served) in [("cache=false", false), ("cache-", true), ("dns-", false)] {
        recipe.run(step);
        expect_served(scene, [is_served, false]);
    }
    // The page offers the next step in place of the last.
    (scene.cluster).kubectl(&["label", "namespace", "shop", "dns=canary"]);
    expect_served(scene, [true, false]);
    scene.roll_out(recipe, "mode=observe");
    expect_served(scene, [false, false]);
    scene.roll_out(recipe, "mode=serve");
    expect_served(scene, [true, true]);
    for report in Load::finish_all(loads) {
        println!("{report}");
        report.assert_all_answered();
    }
}

/// Somebody has pointed a zone at a server that is not there.
pub fn on_call(scene: &Scene, recipe: &mut Recipe) {
    let (name, server) = ("db.corp.example", UPSTREAM_2.to_string());
    import(
        scene,
        "corp",
        &format!("corp.example {{\n    forward . {server}\n}}"),
    );
    let _load = Load::start(&scene.web, CLUSTER_IP, 10, move |_| name.to_owned());

    recipe.expect("status", &["Problem", &server]);
    recipe.expect("failures", &["shop/web", name]);
    recipe.expect("top", &["shop/web", name, "SERVFAIL"]);
    recipe.expect("explain", &["kube-system/corp", &server]);
    scene.cluster.kubectl(&["delete", "configmap", "corp"]);
    scene.expect_address(name, mock_address(name));
}
