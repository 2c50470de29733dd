use super::*;

pub fn policy(spec: Value) -> Value {
    let policy = object("cilium.io/v2 CiliumNetworkPolicy", "shop/own", spec);
    edited(&policy, "/spec/endpointSelector", json!({}))
}

pub fn clusterwide(spec: Value) -> Value {
    object("cilium.io/v2 CiliumClusterwideNetworkPolicy", "wide", spec)
}

pub fn allowing(rule: Value) -> Value {
    policy(json!({"egress": [rule]}))
}

fn open() -> Value {
    allowing(json!({"toEntities": ["all"]}))
}

fn cilium() -> Cluster {
    cluster().on_cilium(&[])
}

#[test]
fn peers_that_allow_dns() {
    let rules = [
        json!({"toEndpoints": [{"matchLabels": {"k8s:io.kubernetes.pod.namespace": "kube-system", "any:k8s-app": "kube-dns"}}]}),
        json!({"toEndpoints": [{"matchLabels": {"io.cilium.k8s.namespace.labels.team": "platform"}}]}),
        json!({"toEndpoints": [{"matchLabels": {
            "io.kubernetes.pod.namespace": "kube-system",
            "io.cilium.k8s.policy.serviceaccount": "coredns",
            "io.cilium.k8s.policy.cluster": "default",
        }}]}),
        json!({"toEntities": ["cluster"]}),
        json!({"toServices": [{"k8sService": {"serviceName": "kube-dns", "namespace": "kube-system"}}]}),
        json!({"toServices": [{"k8sServiceSelector": {"selector": {"matchLabels": {"role": "dns"}}}}]}),
        json!({"toPorts": [{"ports": [{"port": "53"}]}]}),
        json!({"toPorts": [{"ports": [{"port": "DNS", "protocol": "UDP"}]}]}),
        json!({"toPorts": [{"ports": [{"port": "0", "protocol": "ANY"}]}]}),
        json!({"toPorts": [{"ports": [{"port": "10", "endPort": 60}]}]}),
    ];
    for rule in rules {
        assert_eq!(
            cilium().pod(&[&closed(), &allowing(rule.clone())]),
            Served,
            "{rule}"
        );
    }
}

#[test]
fn peers_that_do_not() {
    let rules = [
        json!({}),
        json!({"toEndpoints": [{}]}),
        json!({"toEndpoints": [{"matchLabels": {"k8s-app": "kube-dns"}}]}),
        json!({"toEndpoints": [{"matchLabels": {"io.kubernetes.pod.namespace": "kube-system", "io.cilium.k8s.policy.cluster": "far"}}]}),
        json!({"toEndpoints": [{"matchLabels": {"reserved:host": ""}}]}),
        json!({"toEntities": ["world", "host", "remote-node", "kube-apiserver"]}),
        json!({"toCIDR": ["10.8.0.0/16"]}),
        json!({"toCIDRSet": [{"cidr": "0.0.0.0/0"}, {"cidrGroupRef": "office"}]}),
        json!({"toServices": [{"k8sService": {"serviceName": "kube-dns", "namespace": "shop"}}]}),
        json!({"toEntities": ["all"], "toPorts": [{"ports": [{"port": "53", "protocol": "TCP"}]}]}),
        json!({"toEntities": ["all"], "icmps": [{"fields": [{"type": 8}]}]}),
    ];
    for rule in rules {
        assert_eq!(cilium().pod(&[&allowing(rule.clone())]), Denied, "{rule}");
    }
}

#[test]
fn a_cidr_misses_pods_in_a_network_policy_too() {
    let all = to_block("0.0.0.0/0");
    assert_eq!(cilium().pod(&[&all]), Denied);
    assert_eq!(
        cluster()
            .on_cilium(&[("policy-cidr-match-mode", "nodes")])
            .pod(&[&all]),
        Denied
    );
    assert_eq!(
        cluster()
            .on_cilium(&[("policy-cidr-match-mode", "pods")])
            .pod(&[&all]),
        Unsure
    );
    assert_eq!(
        cilium().pod(&[
            &open(),
            &policy(json!({"egressDeny": [{"toCIDR": ["10.0.0.0/8"]}]}))
        ]),
        Served
    );
}

#[test]
fn a_deny_beats_every_allow_and_isolates() {
    let deny = |rule| policy(json!({"egressDeny": [rule]}));
    let dns = deny(json!({"toPorts": [{"ports": [{"port": "53", "protocol": "UDP"}]}]}));
    assert_eq!(cilium().pod(&[&open(), &egress(json!([{}])), &dns]), Denied);
    let world = deny(json!({"toEntities": ["world"]}));
    assert_eq!(cilium().pod(&[&world]), Denied);

    let waived = edited(&world, "/spec/enableDefaultDeny", json!({"egress": false}));
    assert_eq!(cilium().pod(&[&waived]), Served);
    assert_eq!(
        cluster()
            .on_cilium(&[("enable-non-default-deny-policies", "false")])
            .pod(&[&waived]),
        Denied
    );
}

#[test]
fn all_of_specs_count() {
    let specs = |second: &Value| edited(&allowing(json!({})), "/specs", json!([second["spec"]]));
    assert_eq!(cilium().pod(&[&specs(&open())]), Served);
    assert_eq!(
        cilium().pod(&[&specs(&allowing(
            json!({"toFQDNs": [{"matchName": "a.test"}]})
        ))]),
        Seen
    );
}

#[test]
fn dns_rules_leave_only_the_pods_that_they_select() {
    let visible = allowing(
        json!({"toPorts": [{"ports": [{"port": "53"}], "rules": {"dns": [{"matchPattern": "*"}]}}]}),
    );
    assert_eq!(cilium().pod(&[&open(), &visible]), Seen);
    let for_others = edited(
        &visible,
        "/spec/endpointSelector",
        json!({"matchLabels": {"app": "db"}}),
    );
    assert_eq!(cilium().pod(&[&for_others]), Served);
}

#[test]
fn an_object_that_cilium_would_drop_allows_nothing() {
    let with_ingress = |rule| edited(&open(), "/spec/ingress", json!([rule]));
    let many_ports = Vec::from_iter((1..42).map(|port| json!({"port": port.to_string()})));
    let invalid = [
        with_ingress(json!({"fromEntities": ["host"], "fromCIDR": ["192.0.2.0/24"]})),
        with_ingress(json!({"fromEntities": ["moon"]})),
        with_ingress(json!({"fromCIDRSet": [{"cidr": "192.0.2.0/24", "except": ["10.0.0.0/8"]}]})),
        with_ingress(json!({"toPorts": [{"ports": many_ports}]})),
        with_ingress(json!({"toPorts": [{"ports": [{"port": "80"}], "rules": {"http": [{}]}}]})),
        edited(&open(), "/specs", json!([{"endpointSelector": {}}])),
        edited(&open(), "/spec/nodeSelector", json!({})),
        edited(
            &open(),
            "/status",
            json!({"conditions": [{"type": "Valid", "status": "False"}]}),
        ),
    ];
    for policy in invalid {
        assert_eq!(cilium().pod(&[&closed(), &policy]), Unsure, "{policy}");
    }

    let by_nodes = with_ingress(json!({"fromNodes": [{}]}));
    assert_eq!(cilium().pod(&[&by_nodes]), Denied);
    assert_eq!(
        cluster()
            .on_cilium(&[("enable-node-selector-labels", "true")])
            .pod(&[&by_nodes]),
        Served
    );
    let by_http = with_ingress(
        json!({"toPorts": [{"ports": [{"port": "80", "protocol": "TCP"}], "rules": {"http": [{}]}}]}),
    );
    assert_eq!(cilium().pod(&[&by_http]), Served);
    assert_eq!(
        cluster()
            .on_cilium(&[("enable-l7-proxy", "false")])
            .pod(&[&by_http]),
        Denied
    );
}

#[test]
fn a_cluster_policy_with_nodes_allows_nothing_unless_nodes_have_labels() {
    let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": [
        {"action": "Accept", "to": [{"namespaces": {}}]},
        {"action": "Accept", "to": [{"nodes": {}}], "protocols": [{"tcp": {}}]},
    ]});
    let kind = "policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy";
    let verdict = |node_labels| {
        let cluster = cluster().on_cilium(&[
            ("enable-k8s-cluster-network-policy", "true"),
            ("enable-node-selector-labels", node_labels),
        ]);
        cluster.pod(&[&closed(), &object(kind, "open", spec.clone())])
    };
    assert_eq!((verdict("true"), verdict("false")), (Served, Unsure));
}

#[test]
fn an_object_that_never_had_a_rule_does_nothing() {
    let empty = policy(json!({"ingress": [], "egress": []}));
    let refused = json!({"conditions": [{"type": "Valid", "status": "False"}]});
    let empty = edited(&empty, "/status", refused);
    let at = |generation| edited(&empty, "/metadata/generation", json!(generation));
    assert_eq!(cilium().pod(&[&at(1)]), Served);
    assert_eq!(cilium().pod(&[&at(1), &closed()]), Denied);
    assert_eq!(cilium().pod(&[&at(2)]), Unsure);
}

#[test]
fn checks_that_we_cannot_make_leave_the_pod() {
    let rules = [
        json!({"toEntities": ["cluster"], "authentication": {"mode": "required"}}),
        json!({"toRequires": [{"matchLabels": {"env": "prod"}}]}),
        json!({"toPorts": [{"ports": [{"port": "53"}], "listener": {"name": "filter"}}]}),
    ];
    for rule in rules {
        assert_eq!(
            cilium().pod(&[&open(), &allowing(rule.clone())]),
            Unsure,
            "{rule}"
        );
    }
}

#[test]
fn selectors_miss_labels_that_are_not_in_identities() {
    let open_for = |key: &str, value: &str| {
        edited(
            &open(),
            "/spec/endpointSelector",
            json!({"matchLabels": {key: value}}),
        )
    };
    let verdict = |setting, policy: &Value| {
        cluster()
            .on_cilium(&[("labels", setting)])
            .pod(&[&closed(), policy])
    };
    assert_eq!(verdict("", &open_for("pod-template-hash", "7c")), Unsure);
    let by_app = open_for("app", "web");
    for setting in ["", "!job-name", "k8s:app k8s:name", "a.p$"] {
        assert_eq!(verdict(setting, &by_app), Served, "{setting}");
    }
    for setting in ["!ap", "k8s:!app", "k8s:name", "pp", "container:app", "("] {
        assert_eq!(verdict(setting, &by_app), Unsure, "{setting}");
    }
    assert_eq!(
        verdict(
            "k8s:name",
            &open_for("io.cilium.k8s.namespace.labels.team", "sales")
        ),
        Served
    );
}

#[test]
fn always_mode_denies_what_nothing_allows_at_either_end() {
    let always = cluster().on_cilium(&[("enable-policy", "always")]);
    let dns_open =
        clusterwide(json!({"endpointSelector": {}, "ingress": [{"fromEntities": ["cluster"]}]}));
    assert_eq!(
        always.decision().object.as_deref(),
        Some("ConfigMap cilium-config")
    );
    assert_eq!(always.pod(&[&open()]), Denied);
    assert_eq!(always.pod(&[&dns_open]), Denied);
    assert_eq!(always.pod(&[&open(), &dns_open]), Served);
    assert_eq!(always.host(&[&dns_open]), Served);
    let firewalled = cluster().on_cilium(&[
        ("enable-policy", "always"),
        ("enable-host-firewall", "true"),
    ]);
    assert_eq!(firewalled.host(&[&dns_open]), Denied);
}

#[test]
fn a_kind_that_cilium_ignores_allows_nothing() {
    let never = cluster().on_cilium(&[("enable-policy", "never")]);
    assert_eq!(never.pod(&[&allowing(json!({}))]), Served);
    assert_eq!(never.pod(&[&closed(), &open()]), Denied);
    for setting in ["enable-cilium-network-policy", "enable-k8s-networkpolicy"] {
        assert_eq!(
            cluster()
                .on_cilium(&[(setting, "false")])
                .pod(&[&closed(), &open()]),
            Denied
        );
    }
}

#[test]
fn settings_that_hide_policy_leave_every_pod() {
    for setting in [
        ("static-cnp-path", "/policies"),
        ("enable-policy", "often"),
        ("enable-l7-proxy", "yes"),
    ] {
        assert_eq!(
            cluster().on_cilium(&[setting]).pod(&[]),
            Unsure,
            "{setting:?}"
        );
    }
    let unknown = cluster().changed(|it| it.facts.cnis.cilium = Some(Cilium { settings: None }));
    assert_eq!(
        (unknown.pod(&[]), unknown.host(&[]), unknown.any_pod(&[])),
        (Unsure, Unsure, false)
    );
}

#[test]
fn a_host_policy_governs_the_host_and_no_pod() {
    let for_pool = |pool, entity| {
        clusterwide(
            json!({"nodeSelector": {"matchLabels": {"pool": pool}}, "egress": [{"toEntities": [entity]}]}),
        )
    };
    let closed = for_pool("general", "world");
    assert_eq!(
        (cilium().pod(&[&closed]), cilium().host(&[&closed])),
        (Served, Denied)
    );
    assert_eq!(cilium().host(&[&for_pool("general", "cluster")]), Served);
    assert_eq!(cilium().host(&[&for_pool("edge", "world")]), Served);
    assert_eq!(
        cluster()
            .on_cilium(&[("enable-host-firewall", "false")])
            .host(&[&closed]),
        Served
    );
    assert_eq!(
        cilium().host(&[&clusterwide(
            json!({"endpointSelector": {}, "egress": [{}]})
        )]),
        Served
    );
}

#[test]
fn dns_on_the_hosts_network_has_a_nodes_identity() {
    let verdict = |entities| {
        cilium()
            .with_dns_on_hosts()
            .pod(&[&allowing(json!({"toEntities": entities}))])
    };
    assert_eq!(verdict(json!(["host", "remote-node"])), Served);
    assert_eq!(verdict(json!(["host"])), Unsure);
    assert_eq!(verdict(json!(["world"])), Denied);
}

pub fn redirect(name: &str, frontend: Value) -> Value {
    let backend = json!({
        "localEndpointSelector": {"matchLabels": {"k8s-app": "node-local-dns"}},
        "toPorts": [{"port": "53", "name": "dns", "protocol": "UDP"}, {"port": "53", "name": "tcp", "protocol": "TCP"}],
    });
    let spec = json!({"redirectFrontend": frontend, "redirectBackend": backend});
    object("cilium.io/v2 CiliumLocalRedirectPolicy", name, spec)
}

#[test]
fn a_redirect_adds_a_server_that_must_be_allowed() {
    let of_service = |name| {
        redirect(
            "kube-system/local",
            json!({"serviceMatcher": {"serviceName": name, "namespace": "kube-system"}}),
        )
    };
    let to_dns = egress(json!([{"to": [dns_pods()]}]));
    let to_port = egress(json!([{"ports": [{"protocol": "UDP", "port": 53}]}]));
    assert_eq!(cilium().pod(&[&of_service("kube-dns")]), Served);
    assert_eq!(cilium().pod(&[&of_service("kube-dns"), &to_port]), Served);
    assert_eq!(cilium().pod(&[&of_service("kube-dns"), &to_dns]), Denied);
    assert_eq!(cilium().pod(&[&of_service("metrics"), &to_dns]), Served);

    let of_address = |ip| {
        redirect(
            "bank/local",
            json!({"addressMatcher": {"ip": ip, "toPorts": [{"port": "53", "protocol": "UDP"}]}}),
        )
    };
    assert_eq!(cilium().pod(&[&of_address("10.96.0.10")]), Unsure);
    assert_eq!(cilium().pod(&[&of_address("192.0.2.1")]), Served);
}

#[test]
fn undetected_it_is_in_force_where_its_objects_select() {
    let by_cidr = to_block("10.8.0.0/16");
    let for_others = edited(
        &allowing(json!({})),
        "/spec/endpointSelector",
        json!({"matchLabels": {"app": "db"}}),
    );
    assert_eq!(cluster().pod(&[&by_cidr, &for_others]), Served);
    assert_eq!(cluster().pod(&[&by_cidr, &allowing(json!({}))]), Denied);
    assert_eq!(cluster().pod(&[&closed(), &open()]), Served);
    // Objects that an earlier CNI left behind do not override the one that runs.
    assert_eq!(cluster().on_calico().pod(&[&closed(), &open()]), Denied);
}
