use super::*;

pub fn admin(priority: u32, rules: Value) -> Value {
    let spec = json!({"priority": priority, "subject": {"namespaces": {}}, "egress": rules});
    object(
        "policy.networking.k8s.io/v1alpha1 AdminNetworkPolicy",
        &format!("admin-{priority}"),
        spec,
    )
}

pub fn baseline(rules: Value) -> Value {
    let spec = json!({"subject": {"namespaces": {}}, "egress": rules});
    object(
        "policy.networking.k8s.io/v1alpha1 BaselineAdminNetworkPolicy",
        "default",
        spec,
    )
}

pub fn tiered(tier: &str, rules: Value) -> Value {
    let spec = json!({"tier": tier, "priority": 5, "subject": {"namespaces": {}}, "egress": rules});
    object(
        "policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy",
        "tiered",
        spec,
    )
}

pub fn to_dns(action: &str) -> Value {
    json!([{"action": action, "to": [{"pods": dns_pods()}]}])
}

#[test]
fn the_first_rule_of_the_lowest_priority_decides() {
    let (allow, deny) = (
        |it| admin(it, to_dns("Allow")),
        |it| admin(it, to_dns("Deny")),
    );
    assert_eq!(cluster().pod(&[&deny(20), &allow(10)]), Served);
    assert_eq!(cluster().pod(&[&deny(10), &allow(20)]), Denied);
    assert_eq!(cluster().pod(&[&deny(10), &allow(10)]), Unsure);
    let in_turn = |first, second| admin(1, json!([to_dns(first)[0], to_dns(second)[0]]));
    assert_eq!(cluster().pod(&[&in_turn("Allow", "Deny")]), Served);
    assert_eq!(cluster().pod(&[&in_turn("Deny", "Allow")]), Denied);
}

#[test]
fn network_policy_comes_between_the_tiers() {
    let open = egress(json!([{}]));
    let (pass, deny) = (admin(1, to_dns("Pass")), admin(2, to_dns("Deny")));
    assert_eq!(
        cluster().pod(&[&admin(1, to_dns("Allow")), &closed()]),
        Served
    );
    assert_eq!(cluster().pod(&[&deny, &open]), Denied);
    assert_eq!(cluster().pod(&[&pass, &deny]), Served);
    assert_eq!(cluster().pod(&[&pass, &closed()]), Denied);
    for last in [baseline(to_dns("Deny")), tiered("Baseline", to_dns("Deny"))] {
        assert_eq!(cluster().pod(&[&pass, &last]), Denied);
        assert_eq!(cluster().pod(&[&open, &last]), Served);
    }
    assert_eq!(
        cluster().pod(&[&closed(), &baseline(to_dns("Allow"))]),
        Denied
    );
}

#[test]
fn peers_and_ports_pick_what_is_denied() {
    let to = |peer| cluster().pod(&[&admin(1, json!([{"action": "Deny", "to": [peer]}]))]);
    assert_eq!(to(json!({"networks": ["10.8.2.0/24"]})), Denied);
    assert_eq!(to(json!({"networks": ["192.0.2.0/24"]})), Served);
    assert_eq!(to(json!({"nodes": {}})), Served);
    assert_eq!(
        to(json!({"namespaces": {"matchLabels": {"team": "platform"}}})),
        Denied
    );
    assert_eq!(to(json!({"services": {}})), Unsure);

    let port = |it| {
        cluster().pod(&[&edited(
            &admin(1, to_dns("Deny")),
            "/spec/egress/0/ports",
            json!([it]),
        )])
    };
    assert_eq!(
        port(json!({"portNumber": {"protocol": "TCP", "port": 53}})),
        Served
    );
    assert_eq!(
        port(json!({"portRange": {"protocol": "UDP", "start": 1, "end": 99}})),
        Denied
    );
    assert_eq!(port(json!({"namedPort": "dns"})), Denied);

    let deny = tiered("Admin", to_dns("Deny"));
    let protocol = |it| cluster().pod(&[&edited(&deny, "/spec/egress/0/protocols", json!([it]))]);
    assert_eq!(protocol(json!({"udp": {}})), Denied);
    assert_eq!(
        protocol(json!({"udp": {"destinationPort": {"number": 54}}})),
        Served
    );
    assert_eq!(
        protocol(json!({"udp": {"destinationPort": {"range": {"start": 53, "end": 60}}}})),
        Denied
    );
    assert_eq!(protocol(json!({"tcp": {}})), Served);
    assert_eq!(protocol(json!({"destinationNamedPort": "metrics"})), Served);
}

#[test]
fn ingress_rules_guard_the_dns_pods() {
    let rules =
        json!([{"action": "Deny", "from": [{"namespaces": {"matchLabels": {"team": "sales"}}}]}]);
    let everywhere = edited(&admin(1, json!([])), "/spec/ingress", rules);
    let elsewhere = json!({"namespaces": {"matchLabels": {"team": "audit"}}});
    assert_eq!(cluster().pod(&[&everywhere]), Denied);
    assert_eq!(cluster().host(&[&everywhere]), Served);
    assert_eq!(
        cluster().pod(&[&edited(&everywhere, "/spec/subject", elsewhere)]),
        Served
    );
}

#[test]
fn domain_names_need_the_pods_dns() {
    let rules =
        json!([to_dns("Accept")[0], {"action": "Accept", "to": [{"domainNames": ["a.test"]}]}]);
    assert_eq!(cluster().pod(&[&tiered("Admin", rules)]), Seen);
}

#[test]
fn where_the_cni_may_ignore_them_they_deny_but_do_not_allow() {
    for cni in [
        cluster().on_cilium(&[]),
        cluster().on_calico(),
        cluster().on_antrea(),
        cluster().on_aws(Some(false)),
    ] {
        assert_eq!(
            cni.pod(&[&tiered("Admin", to_dns("Accept")), &closed()]),
            Denied
        );
        assert_eq!(cni.pod(&[&admin(1, to_dns("Deny"))]), Denied);
        assert_eq!(
            cni.pod(&[&admin(1, to_dns("Allow")), &admin(2, to_dns("Deny"))]),
            Served
        );
    }
    let cilium = cluster().on_cilium(&[("enable-k8s-cluster-network-policy", "true")]);
    assert_eq!(
        cilium.pod(&[&tiered("Admin", to_dns("Accept")), &closed()]),
        Served
    );
}
