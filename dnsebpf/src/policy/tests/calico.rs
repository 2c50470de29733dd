use super::admin::{admin, tiered, to_dns};
use super::*;

/// It governs the egress of every endpoint.
pub fn global(name: &str, order: Option<u32>, rules: Value) -> Value {
    let spec = json!({"order": order, "types": ["Egress"], "egress": rules});
    object("crd.projectcalico.org/v1 GlobalNetworkPolicy", name, spec)
}

pub fn namespaced(name: &str, rules: Value) -> Value {
    object(
        "crd.projectcalico.org/v1 NetworkPolicy",
        name,
        json!({"types": ["Egress"], "egress": rules}),
    )
}

pub fn tier(name: &str, order: u32, action: &str) -> Value {
    object(
        "crd.projectcalico.org/v1 Tier",
        name,
        json!({"order": order, "defaultAction": action}),
    )
}

pub fn in_tier(tier: &str, policy: &Value) -> Value {
    edited(policy, "/spec/tier", json!(tier))
}

pub fn all(action: &str) -> Value {
    json!([{"action": action}])
}

pub fn network_set(spec: Value) -> Value {
    let set = object("crd.projectcalico.org/v1 GlobalNetworkSet", "set", spec);
    edited(&set, "/metadata/labels", json!({"zone": "listed"}))
}

pub fn host_endpoint(node: &str, profiles: Value) -> Value {
    let spec = json!({"node": node, "interfaceName": "*", "profiles": profiles});
    let endpoint = object("crd.projectcalico.org/v1 HostEndpoint", node, spec);
    edited(&endpoint, "/metadata/labels", json!({"host": node}))
}

fn calico() -> Cluster {
    cluster().on_calico()
}

fn to(action: &str, destination: Value) -> Value {
    json!([{"action": action, "protocol": "UDP", "destination": destination}])
}

#[test]
fn all_three_selectors_must_match() {
    let governs = |field, selector| {
        let policy = edited(
            &global("closed", None, json!([])),
            &format!("/spec/{field}"),
            json!(selector),
        );
        calico().pod(&[&policy]) == Denied
    };
    assert!(governs(
        "selector",
        "app == 'web' && projectcalico.org/namespace == 'shop'"
    ));
    assert!(governs(
        "selector",
        "projectcalico.org/orchestrator == 'k8s' && projectcalico.org/serviceaccount == 'web'"
    ));
    assert!(governs(
        "selector",
        "pcns.team == 'sales' && pcsa.trust == 'low'"
    ));
    assert!(!governs("selector", "app != 'web'"));
    assert!(governs(
        "namespaceSelector",
        "team == 'sales' && projectcalico.org/name == 'shop'"
    ));
    assert!(!governs(
        "namespaceSelector",
        "kubernetes.io/metadata.name not in {'shop'}"
    ));
    assert!(governs(
        "serviceAccountSelector",
        "trust == 'low' && projectcalico.org/name == 'web'"
    ));
    assert!(!governs("serviceAccountSelector", "trust == 'high'"));

    let by_account = edited(
        &global("closed", None, json!([])),
        "/spec/serviceAccountSelector",
        json!("has(x)"),
    );
    assert!(compile(&by_account).unwrap().needs_service_account_labels());
    assert_eq!(
        calico()
            .changed(|it| it.pod.service_account_labels = None)
            .pod(&[&by_account]),
        Unsure
    );
}

#[test]
fn with_no_types_a_policy_governs_both_directions_in_either_group() {
    for api in ["crd.projectcalico.org/v1", "projectcalico.org/v3"] {
        let policy = object(
            &format!("{api} NetworkPolicy"),
            "shop/in",
            json!({"ingress": all("Allow")}),
        );
        assert_eq!(calico().pod(&[&policy]), Denied);
        assert_eq!(
            calico().pod(&[&edited(&policy, "/spec/types", json!(["Ingress"]))]),
            Served
        );
        let of_dns = object(
            &format!("{api} NetworkPolicy"),
            "kube-system/out",
            json!({"egress": all("Allow")}),
        );
        assert_eq!(calico().pod(&[&of_dns]), Denied);
    }
}

#[test]
fn destinations() {
    let verdict = |destination| calico().pod(&[&global("dns", None, to("Allow", destination))]);
    let allowing = [
        json!({"selector": "k8s-app == 'kube-dns'", "ports": [53]}),
        json!({"namespaceSelector": "all()", "ports": ["50:60"]}),
        json!({"notSelector": "has(app)", "ports": ["dns"]}),
        json!({"serviceAccounts": {"names": ["coredns"]}, "notPorts": [80]}),
        json!({"services": {"name": "kube-dns", "namespace": "kube-system"}}),
        json!({"nets": ["10.8.1.5", "10.8.2.0/24"]}),
        json!({"notNets": ["192.0.2.0/24"]}),
    ];
    for destination in allowing {
        assert_eq!(verdict(destination.clone()), Served, "{destination}");
    }
    let missing = [
        json!({"namespaceSelector": "global()"}),
        json!({"selector": "all()", "notSelector": "has(k8s-app)"}),
        json!({"serviceAccounts": {"selector": "has(trust)"}}),
        json!({"services": {"name": "kube-dns", "namespace": "shop"}}),
        json!({"nets": ["10.96.0.10/32"]}),
        json!({"notNets": ["10.0.0.0/8"]}),
        json!({"notNets": ["2001:db8::/32"]}),
        json!({"notPorts": ["1:1024"]}),
    ];
    for destination in missing {
        assert_eq!(verdict(destination.clone()), Denied, "{destination}");
    }
}

#[test]
fn the_rest_of_a_rule() {
    let verdict = |rule: Value| {
        calico().pod(&[&global(
            "dns",
            None,
            json!([edited(&rule, "/action", json!("Allow"))]),
        )])
    };
    assert_eq!(verdict(json!({"protocol": 17, "ipVersion": 4})), Served);
    assert_eq!(
        verdict(json!({"notProtocol": "TCP", "source": {"selector": "app == 'web'"}})),
        Served
    );
    assert_eq!(verdict(json!({"notProtocol": "UDP"})), Denied);
    assert_eq!(verdict(json!({"ipVersion": 6})), Denied);
    assert_eq!(
        verdict(json!({"source": {"nets": ["10.9.0.0/16"]}})),
        Denied
    );
    assert_eq!(
        verdict(json!({"protocol": "UDP", "source": {"ports": ["1024:2048"]}})),
        Unsure
    );
    assert_eq!(verdict(json!({"destination": {"ports": [53]}})), Unsure);
    assert_eq!(
        verdict(json!({"destination": {"selector": "k8s-app = 'kube-dns'"}})),
        Unsure
    );
    assert_eq!(calico().pod(&[&global("log", None, all("Log"))]), Denied);
}

#[test]
fn a_namespaced_selector_stays_in_its_namespace() {
    let verdict = |destination| calico().pod(&[&namespaced("shop/dns", to("Allow", destination))]);
    assert_eq!(
        verdict(json!({"selector": "k8s-app == 'kube-dns'"})),
        Denied
    );
    assert_eq!(verdict(json!({"notSelector": "has(app)"})), Denied);
    assert_eq!(
        verdict(
            json!({"selector": "k8s-app == 'kube-dns'", "namespaceSelector": "team == 'platform'"})
        ),
        Served
    );
    assert_eq!(verdict(json!({"ports": [53]})), Served);
}

#[test]
fn policies_apply_by_order_and_then_by_name() {
    let verdict = |allow: (&str, _), deny: (&str, _)| {
        calico().pod(&[
            &global(allow.0, allow.1, all("Allow")),
            &global(deny.0, deny.1, all("Deny")),
        ])
    };
    assert_eq!(verdict(("b", Some(1)), ("a", Some(2))), Served);
    assert_eq!(verdict(("a", None), ("b", Some(9999))), Denied);
    assert_eq!(verdict(("a", None), ("b", None)), Served);
    assert_eq!(verdict(("b", None), ("a", None)), Denied);
    // Versions break these ties differently.
    assert_eq!(verdict(("a", None), ("a-b", None)), Unsure);
    assert_eq!(
        calico().pod(&[
            &namespaced("shop/a", all("Allow")),
            &global("b", None, all("Deny"))
        ]),
        Unsure
    );
}

#[test]
fn network_policy_is_at_order_1000_of_the_default_tier() {
    let open = egress(json!([{}]));
    assert_eq!(
        calico().pod(&[&open, &global("deny", Some(999), all("Deny"))]),
        Denied
    );
    assert_eq!(
        calico().pod(&[&open, &global("deny", Some(1001), all("Deny"))]),
        Served
    );
    assert_eq!(
        calico().pod(&[&closed(), &global("allow", None, all("Allow"))]),
        Served
    );
    assert_eq!(
        calico().pod(&[&closed(), &global("pass", None, all("Pass"))]),
        Served
    );
}

#[test]
fn a_tier_ends_in_its_default_action() {
    let guard = |rules| in_tier("guard", &global("guard.rules", None, rules));
    let (denying, passing) = (tier("guard", 10, "Deny"), tier("guard", 10, "Pass"));
    let open = egress(json!([{}]));
    assert_eq!(calico().pod(&[&denying]), Served);
    assert_eq!(calico().pod(&[&denying, &guard(json!([])), &open]), Denied);
    assert_eq!(calico().pod(&[&passing, &guard(json!([]))]), Served);
    assert_eq!(
        calico().pod(&[&denying, &guard(all("Pass")), &closed()]),
        Denied
    );
    assert_eq!(
        calico().pod(&[&denying, &guard(all("Allow")), &closed()]),
        Served
    );
    assert_eq!(
        calico().pod(&[
            &tier("guard", 2_000_000, "Deny"),
            &guard(all("Allow")),
            &closed()
        ]),
        Denied
    );
    assert_eq!(calico().pod(&[&guard(all("Allow"))]), Unsure);
    assert_eq!(
        calico().pod(&[&denying, &global("guard.by-name", None, all("Allow"))]),
        Unsure
    );
}

#[test]
fn its_tiers_show_which_admin_kinds_it_enforces() {
    let closed = global("closed", Some(1), all("Deny"));
    let (old, new) = (
        tier("adminnetworkpolicy", 1000, "Pass"),
        tier("kube-admin", 1000, "Pass"),
    );
    let (by_admin, by_cluster) = (admin(1, to_dns("Allow")), tiered("Admin", to_dns("Accept")));
    assert_eq!(calico().pod(&[&closed, &old, &by_admin]), Served);
    assert_eq!(calico().pod(&[&closed, &old, &by_cluster]), Denied);
    assert_eq!(calico().pod(&[&closed, &old, &new, &by_admin]), Denied);
    assert_eq!(calico().pod(&[&closed, &old, &new, &by_cluster]), Served);
    assert_eq!(
        calico().pod(&[
            &tier("early", 5, "Deny"),
            &in_tier("early", &closed),
            &new,
            &by_cluster
        ]),
        Denied
    );
}

#[test]
fn selectors_match_network_sets() {
    let to_listed = |action| {
        global(
            "a",
            Some(1),
            to(action, json!({"selector": "zone == 'listed'"})),
        )
    };
    let open = global("b", Some(2), all("Allow"));
    let set = |nets| network_set(json!({"nets": nets}));
    assert_eq!(
        calico().pod(&[&to_listed("Allow"), &set(json!(["10.8.0.0/16"]))]),
        Served
    );
    assert_eq!(
        calico().pod(&[&to_listed("Allow"), &set(json!(["10.8.1.0/24"]))]),
        Denied
    );
    assert_eq!(
        calico().pod(&[&to_listed("Deny"), &open, &set(json!(["10.8.2.5/32"]))]),
        Denied
    );
    assert_eq!(
        calico().pod(&[&to_listed("Deny"), &open, &set(json!(["192.0.2.0/24"]))]),
        Served
    );
    assert_eq!(
        calico().pod(&[&to_listed("Deny"), &open, &set(json!(["nonsense"]))]),
        Unsure
    );

    let own = edited(
        &edited(&set(json!(["10.0.0.0/8"])), "/kind", json!("NetworkSet")),
        "/metadata/namespace",
        json!("shop"),
    );
    let to_own = namespaced("shop/dns", to("Allow", json!({"selector": "has(zone)"})));
    assert_eq!(calico().pod(&[&to_own, &own]), Served);
    assert_eq!(
        calico().pod(&[&to_own, &set(json!(["10.0.0.0/8"]))]),
        Denied
    );
}

#[test]
fn domains_need_the_pods_dns() {
    let then = |destination| {
        global(
            "out",
            None,
            json!([{"action": "Allow"}, {"action": "Allow", "protocol": "TCP", "destination": destination}]),
        )
    };
    let names = network_set(json!({"allowedEgressDomains": ["a.test"]}));
    assert_eq!(calico().pod(&[&then(json!({"domains": ["a.test"]}))]), Seen);
    assert_eq!(
        calico().pod(&[&then(json!({"selector": "zone == 'listed'"})), &names]),
        Seen
    );
    assert_eq!(
        calico().pod(&[&then(json!({"selector": "zone == 'other'"})), &names]),
        Served
    );
}

#[test]
fn the_host_is_governed_only_through_its_endpoints() {
    let closed = edited(
        &global("hosts", None, json!([])),
        "/spec/selector",
        json!("has(host)"),
    );
    let open = host_endpoint(NODE, json!(["projectcalico-default-allow"]));
    let bare = host_endpoint(NODE, json!([]));
    assert_eq!(calico().host(&[&global("all", None, json!([]))]), Served);
    assert_eq!(calico().host(&[&open]), Served);
    assert_eq!(calico().host(&[&open, &closed]), Denied);
    assert_eq!(
        calico().host(&[&host_endpoint("node-2", json!([])), &closed]),
        Served
    );
    assert_eq!(calico().host(&[&bare]), Denied);
    assert_eq!(
        calico().host(&[&bare, &edited(&closed, "/spec/egress", all("Allow"))]),
        Served
    );
    assert_eq!(calico().pod(&[&bare, &closed]), Served);
}

#[test]
fn host_policy_for_forwarded_traffic_governs_pods() {
    let (here, there) = (
        host_endpoint(NODE, json!([])),
        host_endpoint("node-2", json!([])),
    );
    let forward = |spec: Value| {
        let spec = edited(
            &edited(&spec, "/selector", json!("has(host)")),
            "/applyOnForward",
            json!(true),
        );
        object(
            "crd.projectcalico.org/v1 GlobalNetworkPolicy",
            "forward",
            spec,
        )
    };
    let no_egress = forward(json!({"types": ["Egress"]}));
    assert_eq!(calico().pod(&[&no_egress]), Served);
    assert_eq!(calico().pod(&[&here, &no_egress]), Denied);
    assert_eq!(calico().pod(&[&there, &no_egress]), Served);
    assert_eq!(
        calico().pod(&[&there, &forward(json!({"types": ["Ingress"]}))]),
        Denied
    );

    let early = |rules| forward(json!({"types": ["Ingress"], "preDNAT": true, "ingress": rules}));
    let only_from =
        |net| early(json!([{"action": "Allow", "source": {"nets": [net]}}, {"action": "Deny"}]));
    assert_eq!(calico().pod(&[&here, &there, &early(json!([]))]), Served);
    assert_eq!(
        calico().pod(&[&here, &there, &only_from("10.8.0.0/16")]),
        Served
    );
    assert_eq!(
        calico().pod(&[&here, &there, &only_from("192.0.2.0/24")]),
        Denied
    );
    assert_eq!(
        calico().pod(&[&here, &early(to("Deny", json!({"nets": ["10.96.0.0/12"]})))]),
        Unsure
    );
}
