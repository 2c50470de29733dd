use super::*;

fn to_port(port: Value) -> Value {
    egress(json!([{"to": [dns_pods()], "ports": [port]}]))
}

#[test]
fn a_pod_that_no_policy_isolates_is_served() {
    assert_eq!(cluster().decision(), Decision::default());
    let other_pods = edited(
        &closed(),
        "/spec/podSelector",
        json!({"matchLabels": {"app": "db"}}),
    );
    let other_namespace = edited(&closed(), "/metadata/namespace", json!("bank"));
    let ingress_only = object(NETWORK_POLICY, "shop/in", json!({"podSelector": {}}));
    assert_eq!(
        cluster().pod(&[&other_pods, &other_namespace, &ingress_only]),
        Served
    );
}

#[test]
fn the_decision_names_the_object() {
    let name = Some("NetworkPolicy.networking.k8s.io shop/out".to_owned());
    let decision = cluster().with([&closed()]).decision();
    assert_eq!(
        (decision.left, decision.object),
        (Some(Reason::Denied), name)
    );

    let allow = edited(&egress(json!([{}])), "/metadata/name", json!("open"));
    let decision = cluster().with([&closed(), &allow]).decision();
    assert!(decision.is_served() && decision.object.unwrap().ends_with("shop/open"));
}

#[test]
fn only_udp_to_the_backends_port_counts() {
    let verdict = |port| cluster().pod(&[&to_port(port)]);
    assert_eq!(verdict(json!({"protocol": "UDP", "port": 53})), Served);
    assert_eq!(verdict(json!({"protocol": "UDP"})), Served);
    assert_eq!(
        verdict(json!({"protocol": "UDP", "port": 50, "endPort": 53})),
        Served
    );
    assert_eq!(verdict(json!({"port": 53})), Denied);

    let openshift = cluster().with_dns_at_port(5353);
    assert_eq!(
        openshift.pod(&[&to_port(json!({"protocol": "UDP", "port": 53}))]),
        Denied
    );
    assert_eq!(
        openshift.pod(&[&to_port(json!({"protocol": "UDP", "port": 5353}))]),
        Served
    );
}

#[test]
fn a_named_port_is_the_containers() {
    let by_name = to_port(json!({"protocol": "UDP", "port": "dns"}));
    let named = |names: Option<Vec<String>>| {
        cluster().changed(|it| it.facts.dns.backends[1].port_names = names)
    };
    assert_eq!(cluster().pod(&[&by_name]), Served);
    assert_eq!(named(Some(vec!["udp".into()])).pod(&[&by_name]), Denied);
    assert_eq!(named(None).pod(&[&by_name]), Unsure);
}

#[test]
fn a_cidr_must_hold_every_backend() {
    assert_eq!(cluster().pod(&[&to_block("10.8.0.0/16")]), Served);
    for cidr in ["169.254.0.0/16", "10.96.0.10/32", "10.8.1.0/24", "::/0"] {
        assert_eq!(cluster().pod(&[&to_block(cidr)]), Denied, "{cidr}");
    }
    let public = edited(
        &to_block("0.0.0.0/0"),
        "/spec/egress/0/to/0/ipBlock/except",
        json!(["10.0.0.0/8"]),
    );
    assert_eq!(cluster().pod(&[&public]), Denied);
    assert_eq!(
        cluster().pod(&[&to_block("10.8.1.0/24"), &to_block("10.8.2.0/24")]),
        Served
    );
}

#[test]
fn each_family_of_the_pod_must_be_allowed() {
    let dual_dns = cluster().changed(|it| {
        it.facts.dns.cluster_ips.push("fd00::a".parse().unwrap());
        it.facts.dns.backends.push(backend("fd08::5"));
    });
    let dual_pod = dual_dns
        .clone()
        .changed(|it| it.pod.ips.push("fd08::7".parse().unwrap()));
    let (v4, v6) = (to_block("0.0.0.0/0"), to_block("::/0"));
    assert_eq!(dual_dns.pod(&[&v4]), Served);
    assert_eq!(dual_pod.pod(&[&v4]), Denied);
    assert_eq!(dual_pod.pod(&[&v4, &v6]), Served);
}

#[test]
fn with_no_backend_the_services_selector_stands_in() {
    let empty = cluster().changed(|it| it.facts.dns.backends.clear());
    assert_eq!(
        empty.pod(&[&to_port(json!({"protocol": "UDP", "port": 53}))]),
        Served
    );
    assert_eq!(empty.pod(&[&to_block("10.8.0.0/16")]), Unsure);
    assert_eq!(empty.pod(&[&closed()]), Denied);
}

#[test]
fn the_dns_pods_ingress_policy_counts() {
    let from_team = |team| {
        dns_ingress(json!([{"from": [{"namespaceSelector": {"matchLabels": {"team": team}}}]}]))
    };
    assert_eq!(cluster().pod(&[&from_team("sales")]), Served);
    assert_eq!(cluster().pod(&[&from_team("audit")]), Denied);
    let unlabelled = cluster().changed(|it| it.pod.namespace_labels = None);
    assert_eq!(unlabelled.pod(&[&from_team("sales")]), Unsure);

    let for_others = edited(
        &from_team("audit"),
        "/spec/podSelector/matchLabels/k8s-app",
        json!("metrics"),
    );
    assert_eq!(cluster().pod(&[&for_others]), Served);
}

#[test]
fn the_host_is_no_pod_and_has_no_known_address() {
    let from = |peer| dns_ingress(json!([{"from": [peer]}]));
    assert_eq!(cluster().host(&[&closed()]), Served);
    assert_eq!(
        cluster().host(&[&from(json!({"namespaceSelector": {}}))]),
        Denied
    );
    assert_eq!(
        cluster().host(&[&from(json!({"ipBlock": {"cidr": "0.0.0.0/0"}}))]),
        Served
    );
    assert_eq!(
        cluster().host(&[&from(json!({"ipBlock": {"cidr": "10.0.0.0/8"}}))]),
        Unsure
    );
}

#[test]
fn any_pod_may_ask_only_if_every_pod_may() {
    let for_some = |policy: &Value| {
        edited(
            policy,
            "/spec/podSelector",
            json!({"matchLabels": {"app": "db"}}),
        )
    };
    let open = egress(json!([{"to": [dns_pods()]}]));
    assert!(cluster().any_pod(&[]));
    assert!(cluster().any_pod(&[&for_some(&open)]));
    assert!(cluster().any_pod(&[&for_some(&closed()), &open]));
    assert!(!cluster().any_pod(&[&for_some(&closed())]));
    assert!(!cluster().any_pod(&[&closed(), &for_some(&open)]));
    assert!(cluster().any_pod(&[&dns_ingress(json!([{"from": [{"namespaceSelector": {}}]}]))]));
    assert!(!cluster().any_pod(&[&dns_ingress(json!([{"from": [{"podSelector": {}}]}]))]));
}

#[test]
fn a_gap_leaves_the_pods_that_it_could_concern() {
    let within =
        |namespace| cluster().with_gap("networking.k8s.io", "networkpolicies", Some(namespace));
    assert_eq!(within("bank").pod(&[]), Served);
    assert!(!within("bank").any_pod(&[]));
    assert_eq!(
        (within("shop").pod(&[]), within("shop").host(&[])),
        (Unsure, Served)
    );
    assert_eq!(
        (
            within("kube-system").pod(&[]),
            within("kube-system").host(&[])
        ),
        (Unsure, Unsure)
    );
    for kind in KINDS {
        let why = format!("we may not list {}", kind.plural);
        assert_eq!(
            cluster()
                .with_gap(kind.group, kind.plural, None)
                .decision()
                .left,
            Some(Reason::Unsure(why))
        );
    }
}
