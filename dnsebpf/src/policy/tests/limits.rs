//! What is kept of an object, and what large or hostile ones can cost.

use super::*;

fn stored_bytes(object: &Value) -> usize {
    compile(object).map_or(0, |policy| serde_json::to_string(&policy).unwrap().len())
}

fn is_too_complex(decision: &Decision) -> bool {
    matches!(&decision.left, Some(Reason::Unsure(why)) if why.contains("too complex"))
}

/// Each costs a pod about 2,000 steps.
fn hostile(namespace: &str) -> Value {
    let absent = (0..1000).map(|it| json!({"key": format!("k{it}"), "operator": "DoesNotExist"}));
    let policy = edited(
        &egress(json!([{}])),
        "/spec/podSelector",
        json!({"matchExpressions": Vec::from_iter(absent)}),
    );
    edited(&policy, "/metadata/namespace", json!(namespace))
}

fn repeated(cluster: Cluster, times: usize) -> Cluster {
    cluster.changed(|it| {
        for stored in it
            .objects
            .by_kind
            .values_mut()
            .flat_map(BTreeMap::values_mut)
        {
            *stored = vec![stored.clone(); times].concat();
        }
    })
}

fn use_a_hundred_servers(cluster: &mut Cluster) {
    let backends = (0..100).map(|node| backend(&format!("10.8.{node}.5")));
    cluster.facts.dns.backends = backends.collect();
}

#[test]
fn only_what_can_bear_on_dns_is_kept() {
    let others = json!([
        {"to": [{"podSelector": {"matchLabels": {"app": "db"}}}]},
        {"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}], "ports": [{"port": 443}]},
    ]);
    assert_eq!(compile(&egress(others)), compile(&closed()));
    assert_eq!(
        compile(&edited(
            &dns_ingress(json!([])),
            "/metadata/namespace",
            json!("shop")
        )),
        None
    );
    let spec =
        json!({"namespaceSelector": "projectcalico.org/name == 'shop'", "types": ["Ingress"]});
    assert_eq!(
        compile(&object(
            "projectcalico.org/v3 GlobalNetworkPolicy",
            "in",
            spec
        )),
        None
    );

    let dns = egress(
        json!([{"to": [dns_pods()], "ports": [{"protocol": "UDP", "port": 53}, {"port": 53}]}]),
    );
    let usual = edited(
        &dns,
        "/spec/podSelector",
        json!({"matchLabels": {"app": "web"}}),
    );
    assert!(stored_bytes(&usual) < 200, "{}", stored_bytes(&usual));
}

#[test]
fn a_long_list_of_public_addresses_shrinks_and_still_misses_private_ones() {
    let feed = Vec::from_iter((0..5000).map(|it| format!("11.{}.{}.0/24", it / 256, it % 256)));
    let deny = |nets: &[String]| {
        calico::global(
            "feed",
            None,
            json!([{"action": "Deny", "destination": {"nets": nets}}, {"action": "Allow"}]),
        )
    };
    assert!(stored_bytes(&deny(&feed)) < 500);
    assert_eq!(cluster().pod(&[&deny(&feed)]), Served);
    assert_eq!(
        cluster().pod(&[&deny(&[&feed[..], &["10.8.2.0/24".into()]].concat())]),
        Denied
    );
    let public = cluster().changed(|it| it.facts.dns.backends = vec![backend("11.0.0.5")]);
    assert_eq!(public.pod(&[&deny(&feed)]), Unsure);
    assert!(stored_bytes(&calico::network_set(json!({"nets": feed}))) < 500);
}

#[test]
fn an_object_that_is_too_large_leaves_its_pods() {
    let ports = Vec::from_iter((1..5000).map(|port| json!({"protocol": "UDP", "port": port})));
    let large = egress(json!([{"ports": ports}]));
    assert!(stored_bytes(&large) < 100);
    assert_eq!(cluster().pod(&[&large]), Unsure);
    assert_eq!(
        cluster().pod(&[&edited(
            &large,
            "/spec/podSelector",
            json!({"matchLabels": {"app": "db"}})
        )]),
        Served
    );

    let values = Vec::from_iter((0..10_000).map(|it| it.to_string()));
    let selector =
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": values}]});
    let wide = edited(&closed(), "/spec/podSelector", selector);
    assert!(stored_bytes(&wide) < 100);
    assert_eq!(cluster().pod(&[&wide]), Unsure);
}

#[test]
fn the_deepest_selector_can_be_stored() {
    let deepen = |inner, _| format!("has(a) || has(b) && !({inner})");
    let selector = (0..16).fold("has(c) || has(d) && !has(e)".to_owned(), deepen);
    let rules = json!([{"action": "Deny", "protocol": "UDP", "destination": {"selector": "has(z)", "notSelector": selector, "ports": [53]}}, {"action": "Allow"}]);
    assert_eq!(
        cluster().pod(&[&calico::global("deep", None, rules)]),
        Served
    );
}

#[test]
fn selectors_that_are_too_long_together_are_not_parsed() {
    let selector = vec!["has(a)"; 1000].join("||");
    let rule = json!({"action": "Allow", "protocol": "TCP", "source": {"notSelector": selector}});
    let left_with = |rules: usize| {
        let long = calico::namespaced("shop/long", json!(vec![&rule; rules]));
        cluster().with([&long]).decision().left
    };
    assert_eq!(left_with(16), Some(Reason::Denied));
    let too_long = Reason::Unsure("its selectors are too long".into());
    assert_eq!(left_with(17), Some(too_long));
}

#[test]
fn a_namespaces_policies_can_cost_only_its_own_pods() {
    let cluster = repeated(cluster().with([&hostile("bank")]), 110);
    let neighbour = Pod {
        namespace: "bank".into(),
        ..cluster.pod.clone()
    };
    let decisions = decide(
        &cluster.objects,
        &cluster.facts,
        &[neighbour, cluster.pod.clone()],
    );
    assert!(
        is_too_complex(&decisions[0]) && decisions[1].is_served(),
        "{decisions:?}"
    );
}

#[test]
fn a_namespaces_missing_groups_and_sets_cost_only_the_pods_that_may_depend_on_them() {
    let lacking = |group, plural, namespace| cluster().with_gap(group, plural, Some(namespace));
    let spec = json!({"appliedTo": [{"group": "g"}], "egress": [{"action": "Drop"}]});
    let for_group = object("crd.antrea.io/v1beta1 NetworkPolicy", "shop/drop", spec);
    let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}});
    let group = object("crd.antrea.io/v1beta1 Group", "shop/g", spec);
    let without_groups_of = |it| lacking("crd.antrea.io", "groups", it).pod(&[&for_group, &group]);
    assert_eq!(without_groups_of("bank"), Served);
    assert_eq!(without_groups_of("shop"), Unsure);

    let without_sets = lacking("crd.projectcalico.org", "networksets", "bank");
    let denying = |destination| {
        let rules = json!([{"action": "Deny", "destination": destination}, {"action": "Allow"}]);
        without_sets.pod(&[&calico::global("out", None, rules)])
    };
    assert_eq!(denying(json!({"nets": ["192.0.2.0/24"]})), Served);
    assert_eq!(denying(json!({"selector": "has(hostile)"})), Unsure);

    let without_redirects = lacking("cilium.io", "ciliumlocalredirectpolicies", "bank");
    assert_eq!(without_redirects.pod(&[]), Unsure);
}

#[test]
fn groups_that_multiply_are_cut_short() {
    let group = |name, child| antrea::group(name, json!({"childGroups": vec![child; 4000]}));
    let to_group = antrea::policy("", 1, json!([{"action": "Allow", "to": [{"group": "a"}]}]));
    assert!(is_too_complex(
        &cluster()
            .with([&group("a", "b"), &group("b", "a"), &to_group])
            .decision()
    ));
}

#[test]
fn twenty_thousand_policies_may_all_select_a_pod_that_has_a_hundred_servers() {
    let allow = egress(json!([{"to": [dns_pods()], "ports": [{"protocol": "UDP", "port": 53}]}]));
    let cluster =
        repeated(cluster().on_calico().with([&allow]), 20_000).changed(use_a_hundred_servers);
    assert!(cluster.decision().is_served());
}

#[test]
fn each_of_a_hundred_servers_may_be_allowed_by_a_policy_of_its_own() {
    let blocks = Vec::from_iter((0..100).map(|node| to_block(&format!("10.8.{node}.0/24"))));
    let cluster = cluster().changed(use_a_hundred_servers);
    assert_eq!(cluster.pod(&Vec::from_iter(&blocks)), Served);
    assert_eq!(cluster.pod(&Vec::from_iter(&blocks[1..])), Denied);
}

#[test]
fn the_question_about_any_pod_reaches_every_namespace() {
    let within = |policy: &Value, it| {
        edited(
            policy,
            "/metadata/namespace",
            json!(format!("team-{it:04}")),
        )
    };
    let open = Vec::from_iter((0..1500).map(|it| within(&egress(json!([{}])), it)));
    let cluster = cluster().with(&open);
    assert!(cluster.any_pod(&[]));
    assert!(!cluster.any_pod(&[&within(&closed(), 1500)]));
}
