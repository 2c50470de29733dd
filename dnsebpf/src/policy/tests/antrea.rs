use super::admin::{admin, to_dns};
use super::*;

pub fn policy(tier: &str, priority: u32, rules: Value) -> Value {
    let spec = json!({"tier": tier, "priority": priority, "appliedTo": [{"namespaceSelector": {}}], "egress": rules});
    object(
        "crd.antrea.io/v1beta1 ClusterNetworkPolicy",
        &format!("{tier}-{priority}"),
        spec,
    )
}

pub fn group(name: &str, spec: Value) -> Value {
    object("crd.antrea.io/v1beta1 ClusterGroup", name, spec)
}

fn every(tier: &str, priority: u32, action: &str) -> Value {
    policy(tier, priority, json!([{"action": action}]))
}

fn dropping(rule: Value) -> Value {
    policy("", 1, json!([edited(&rule, "/action", json!("Drop"))]))
}

fn antrea() -> Cluster {
    cluster().on_antrea()
}

#[test]
fn tiers_come_before_priorities() {
    assert_eq!(
        antrea().pod(&[&every("platform", 9, "Allow"), &every("", 1, "Drop")]),
        Served
    );
    assert_eq!(
        antrea().pod(&[&every("", 1, "Allow"), &every("Emergency", 9, "Reject")]),
        Denied
    );
    assert_eq!(
        antrea().pod(&[&every("", 1, "Allow"), &every("", 2, "Drop")]),
        Served
    );
    assert_eq!(
        antrea().pod(&[&every("", 1, "Allow"), &every("application", 1, "Drop")]),
        Unsure
    );

    let tier = |priority| {
        object(
            "crd.antrea.io/v1beta1 Tier",
            "own",
            json!({"priority": priority}),
        )
    };
    let (own, drop) = (every("own", 1, "Allow"), every("securityops", 1, "Drop"));
    assert_eq!(antrea().pod(&[&tier(99), &own, &drop]), Served);
    assert_eq!(antrea().pod(&[&tier(101), &own, &drop]), Denied);
    assert_eq!(antrea().pod(&[&own]), Unsure);
}

#[test]
fn pass_skips_to_network_policy_and_then_the_baseline() {
    let (pass, drop) = (every("emergency", 1, "Pass"), every("", 1, "Drop"));
    assert_eq!(antrea().pod(&[&pass, &drop]), Served);
    assert_eq!(
        antrea().pod(&[&pass, &every("", 1, "Allow"), &closed()]),
        Denied
    );
    assert_eq!(
        antrea().pod(&[&pass, &every("baseline", 1, "Drop")]),
        Denied
    );
    assert_eq!(
        antrea().pod(&[&egress(json!([{}])), &every("baseline", 1, "Drop")]),
        Served
    );
    assert_eq!(
        antrea().pod(&[&closed(), &every("baseline", 1, "Allow")]),
        Denied
    );
    assert_eq!(
        antrea().pod(&[&every("", 1, "Allow"), &closed(), &admin(1, to_dns("Deny"))]),
        Served
    );
}

#[test]
fn peers_and_ports() {
    let dropped = [
        json!({"to": [dns_pods()]}),
        json!({"to": [{"ipBlock": {"cidr": "10.8.2.0/24"}}]}),
        json!({"to": [{"serviceAccount": {"name": "coredns", "namespace": "kube-system"}}]}),
        json!({"toServices": [{"name": "kube-dns", "namespace": "kube-system"}]}),
        json!({"ports": [{"protocol": "UDP", "port": "dns"}]}),
    ];
    for rule in dropped {
        assert_eq!(antrea().pod(&[&dropping(rule.clone())]), Denied, "{rule}");
    }
    let missed = [
        json!({"to": [{"ipBlock": {"cidr": "10.96.0.0/12"}}]}),
        json!({"to": [{"nodeSelector": {}}, {"externalEntitySelector": {}}]}),
        json!({"toServices": [{"name": "metrics", "namespace": "kube-system"}]}),
        json!({"ports": [{"port": 53}]}),
        json!({"protocols": [{"icmp": {}}]}),
    ];
    for rule in missed {
        assert_eq!(antrea().pod(&[&dropping(rule.clone())]), Served, "{rule}");
    }
    assert_eq!(
        antrea().pod(&[&dropping(
            json!({"ports": [{"protocol": "UDP", "sourcePort": 9}]})
        )]),
        Unsure
    );
    assert_eq!(
        antrea().pod(&[&dropping(
            json!({"to": [{"fqdn": "*.test"}], "ports": [{"port": 443}]})
        )]),
        Seen
    );
    assert_eq!(
        antrea().pod(&[&policy(
            "",
            1,
            json!([{"action": "Allow", "l7Protocols": [{"http": {}}]}])
        )]),
        Denied
    );
}

#[test]
fn namespaces_are_compared_with_the_clients() {
    let to = |namespaces| dropping(json!({"to": [{"namespaces": namespaces}]}));
    let (own, same_team) = (
        to(json!({"match": "Self"})),
        to(json!({"sameLabels": ["team"]})),
    );
    assert_eq!(
        antrea().pod(&[&own, &same_team, &to(json!({"sameLabels": ["absent"]}))]),
        Served
    );
    assert_eq!(
        antrea()
            .changed(|it| it.pod.namespace = DNS_NAMESPACE.into())
            .pod(&[&own]),
        Denied
    );
    let teammate =
        antrea().changed(|it| it.pod.namespace_labels = Some(labels(&[("team", "platform")])));
    assert_eq!(teammate.pod(&[&same_team]), Denied);
}

#[test]
fn a_rule_may_have_subjects_of_its_own() {
    let rule = |action, app| json!({"action": action, "appliedTo": [{"podSelector": {"matchLabels": {"app": app}}}]});
    let verdict = |rules| {
        antrea().pod(&[&edited(
            &policy("", 1, rules),
            "/spec/appliedTo",
            json!(null),
        )])
    };
    assert_eq!(
        verdict(json!([rule("Drop", "db"), rule("Allow", "web")])),
        Served
    );
    assert_eq!(
        verdict(json!([rule("Allow", "db"), rule("Drop", "web")])),
        Denied
    );
}

#[test]
fn groups_stand_for_their_members() {
    let to_group = dropping(json!({"to": [{"group": "g"}]}));
    let verdict = |spec| antrea().pod(&[&to_group, &group("g", spec), &group("child", dns_pods())]);
    assert_eq!(
        verdict(json!({"podSelector": {"matchLabels": {"app": "db"}}})),
        Served
    );
    assert_eq!(
        verdict(json!({"ipBlocks": [{"cidr": "10.8.2.0/24"}]})),
        Denied
    );
    assert_eq!(
        verdict(json!({"serviceReference": {"name": "kube-dns", "namespace": "kube-system"}})),
        Denied
    );
    assert_eq!(verdict(json!({"childGroups": ["child"]})), Denied);
    assert_eq!(verdict(json!({"childGroups": ["g"]})), Unsure);
    assert_eq!(antrea().pod(&[&to_group]), Unsure);

    let spec =
        json!({"priority": 1, "appliedTo": [{"group": "g"}], "egress": [{"action": "Drop"}]});
    let for_group = object("crd.antrea.io/v1beta1 NetworkPolicy", "shop/drop", spec);
    let own = |app| {
        object(
            "crd.antrea.io/v1beta1 Group",
            "shop/g",
            json!({"podSelector": {"matchLabels": {"app": app}}}),
        )
    };
    assert_eq!(antrea().pod(&[&for_group, &own("web")]), Denied);
    assert_eq!(
        antrea().pod(&[
            &for_group,
            &own("db"),
            &group("g", json!({"podSelector": {}}))
        ]),
        Served
    );
}

#[test]
fn a_node_policy_governs_the_host_and_no_pod() {
    let for_pods = every("", 1, "Drop");
    let for_nodes = edited(
        &for_pods,
        "/spec/appliedTo",
        json!([{"nodeSelector": {"matchLabels": {"pool": "general"}}}]),
    );
    assert_eq!(
        (antrea().pod(&[&for_nodes]), antrea().host(&[&for_nodes])),
        (Served, Denied)
    );
    assert_eq!(antrea().host(&[&for_pods]), Served);
    assert_eq!(
        antrea()
            .changed(|it| it.facts.node_labels = None)
            .host(&[&for_nodes]),
        Unsure
    );
}
