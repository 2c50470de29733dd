use super::admin::to_dns;
use super::*;

pub fn application(rules: Value) -> Value {
    object(
        "networking.k8s.aws/v1alpha1 ApplicationNetworkPolicy",
        "shop/app",
        egress(rules)["spec"].clone(),
    )
}

pub fn tiered(tier: &str, priority: u32, rules: Value) -> Value {
    let spec =
        json!({"tier": tier, "priority": priority, "subject": {"namespaces": {}}, "egress": rules});
    object(
        "networking.k8s.aws/v1alpha1 ClusterNetworkPolicy",
        &format!("aws-{priority}"),
        spec,
    )
}

fn aws() -> Cluster {
    cluster().on_aws(Some(false))
}

#[test]
fn egress_rules_meet_the_cluster_ip() {
    assert_eq!(aws().pod(&[&to_block("10.96.0.10/32")]), Served);
    assert_eq!(aws().pod(&[&to_block("10.8.0.0/16")]), Denied);
    let to_label = |key: &str, value: &str| {
        egress(
            json!([{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {key: value}}}]}]),
        )
    };
    assert_eq!(aws().pod(&[&to_label("k8s-app", "kube-dns")]), Served);
    // The pods have this label, but the Service's selector does not.
    assert_eq!(aws().pod(&[&to_label("pod-template-hash", "5d")]), Denied);
}

#[test]
fn a_port_is_the_services_unless_the_rule_selects_pods() {
    let verdict = |to: Value, port: Value| {
        let port = edited(&port, "/protocol", json!("UDP"));
        aws()
            .with_dns_at_port(5353)
            .pod(&[&egress(json!([{"to": to, "ports": [port]}]))])
    };
    assert_eq!(verdict(json!(null), json!({"port": 53})), Served);
    assert_eq!(verdict(json!(null), json!({"port": 5353})), Denied);
    assert_eq!(verdict(json!(null), json!({"port": "dns"})), Denied);
    assert_eq!(verdict(json!([dns_pods()]), json!({"port": 5353})), Served);
    assert_eq!(verdict(json!([dns_pods()]), json!({"port": "dns"})), Served);
    assert_eq!(verdict(json!([dns_pods()]), json!({"port": 53})), Denied);
    assert_eq!(
        verdict(json!([dns_pods()]), json!({"port": 5000, "endPort": 6000})),
        Denied
    );
}

#[test]
fn application_policies_add_to_network_policy() {
    let to_service = json!({"to": [{"ipBlock": {"cidr": "10.96.0.10/32"}}]});
    assert_eq!(
        cluster().pod(&[&closed(), &application(json!([to_service]))]),
        Served
    );
    assert_eq!(aws().pod(&[&application(json!([]))]), Denied);
    assert_eq!(
        aws().pod(&[&application(
            json!([to_service, {"to": [{"domainNames": ["a.test"]}]}])
        )]),
        Seen
    );
}

#[test]
fn at_one_priority_a_deny_wins_whatever_its_place() {
    let deny = json!([{"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]}]);
    assert_eq!(
        aws().pod(&[&tiered("Admin", 1, json!([to_dns("Accept")[0], deny[0]]))]),
        Denied
    );
    assert_eq!(
        aws().pod(&[
            &tiered("Admin", 1, to_dns("Accept")),
            &tiered("Admin", 2, deny.clone()),
            &closed()
        ]),
        Served
    );
    assert_eq!(aws().pod(&[&tiered("Baseline", 1, deny.clone())]), Denied);
    assert_eq!(
        aws().pod(&[&tiered("Baseline", 1, deny), &egress(json!([{}]))]),
        Served
    );
}

#[test]
fn strict_mode_needs_an_allow_at_both_ends() {
    let (out, into) = (egress(json!([{}])), dns_ingress(json!([{}])));
    let strict = cluster().on_aws(Some(true));
    assert_eq!(strict.pod(&[&out]), Denied);
    assert_eq!(strict.pod(&[&into]), Denied);
    assert_eq!(strict.pod(&[&out, &into]), Served);
    assert_eq!(cluster().on_aws(None).pod(&[]), Unsure);
}

#[test]
fn a_node_class_can_make_its_nodes_strict() {
    let class = |name, mode| {
        object(
            "eks.amazonaws.com/v1 NodeClass",
            name,
            json!({"role": "r", "networkPolicy": mode}),
        )
    };
    let node = cluster().changed(|it| {
        it.facts.node_labels = Some(labels(&[("eks.amazonaws.com/nodeclass", "own")]))
    });
    assert_eq!(
        node.pod(&[
            &class("own", "DefaultAllow"),
            &class("other", "DefaultDeny")
        ]),
        Served
    );
    assert_eq!(node.pod(&[&class("own", "DefaultDeny")]), Denied);
    let auto_mode = node.clone().on_aws(None);
    assert_eq!(auto_mode.pod(&[&class("own", "DefaultAllow")]), Served);
    assert_eq!(auto_mode.pod(&[&class("own", "DefaultDeny")]), Denied);
    assert_eq!(
        node.changed(|it| it.facts.node_labels = None)
            .pod(&[&class("own", "DefaultDeny")]),
        Unsure
    );
}

#[test]
fn security_groups_leave_the_pods_that_have_them() {
    let group = |name, spec| {
        object(
            "vpcresources.k8s.aws/v1beta1 SecurityGroupPolicy",
            name,
            spec,
        )
    };
    let by_account = |trust| {
        group(
            "shop/g",
            json!({"serviceAccountSelector": {"matchLabels": {"trust": trust}}}),
        )
    };
    assert_eq!(
        cluster().pod(&[&by_account("low"), &egress(json!([{}]))]),
        Unsure
    );
    assert_eq!(cluster().pod(&[&by_account("high")]), Served);
    assert_eq!(
        cluster().pod(&[&group("kube-system/g", json!({"podSelector": {}}))]),
        Unsure
    );
    assert_eq!(
        cluster().pod(&[&group("bank/g", json!({"podSelector": {}}))]),
        Served
    );
}
