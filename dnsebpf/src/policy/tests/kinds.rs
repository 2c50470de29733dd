use super::*;

#[test]
fn unknown_kinds_of_network_policy_are_caught() {
    let caught = [
        ("network.openshift.io", "egressnetworkpolicies"),
        ("example.com", "tenantnetworkpolicies"),
        ("isovalent.com", "isovalentnetworkpolicies"),
        ("cilium.io", "ciliumtieredpolicies"),
        ("k8s.ovn.org", "clusteregressfirewalls"),
        ("kubeovn.io", "security-groups"),
        ("crd.nsx.vmware.com", "securitypolicies"),
        ("policy.networking.k8s.io", "tenancypolicies"),
    ];
    for (group, plural) in caught {
        assert!(looks_like_policy(group, plural), "{plural}.{group}");
    }
}

#[test]
fn known_and_harmless_kinds_are_not() {
    let harmless = [
        ("crd.projectcalico.org", "stagedglobalnetworkpolicies"),
        ("projectcalico.org", "stagedkubernetesnetworkpolicies"),
        ("projectcalico.org", "policyrecommendationscopes"),
        ("networking.k8s.aws", "policyendpoints"),
        ("networking.k8s.aws", "clusterpolicyendpoints"),
        ("application-networking.k8s.aws", "iamauthpolicies"),
        ("stats.antrea.io", "antreanetworkpolicystats"),
        ("controlplane.antrea.io", "networkpolicies"),
        ("crd.antrea.io", "bgppolicies"),
        ("cilium.io", "ciliumegressgatewaypolicies"),
        ("cilium.io", "ciliumegressnatpolicies"),
        ("kubeovn.io", "qos-policies"),
        ("cilium.io", "ciliuml2announcementpolicies"),
        ("cilium.io", "tracingpolicies"),
        ("k8s.cni.cncf.io", "multi-networkpolicies"),
        ("k8s.ovn.org", "adminpolicybasedexternalroutes"),
        ("networking.gke.io", "gcpbackendpolicies"),
        (
            "spdx.softwarecomposition.kubescape.io",
            "generatednetworkpolicies",
        ),
        ("compute.gcp.upbound.io", "firewalls"),
        ("security.istio.io", "authorizationpolicies"),
        ("kyverno.io", "clusterpolicies"),
        (
            "constraints.gatekeeper.sh",
            "k8srequirenamespacenetworkpolicies",
        ),
        ("management.cattle.io", "projectnetworkpolicies"),
        ("network.kubesphere.io", "namespacenetworkpolicies"),
    ];
    let known = KINDS.iter().map(|kind| (kind.group, kind.plural));
    for (group, plural) in harmless.into_iter().chain(known) {
        assert!(!looks_like_policy(group, plural), "{plural}.{group}");
    }
}

#[test]
fn calicos_api_server_is_a_mirror_and_its_crds_are_not() {
    assert!(is_mirror("projectcalico.org", |_, _| true));
    assert!(!is_mirror("projectcalico.org", |_, plural| plural != "profiles"));
    assert!(!is_mirror("crd.projectcalico.org", |_, _| true));
}

#[test]
fn an_unknown_version_leaves_the_pods_that_the_object_could_govern() {
    for kind in KINDS.iter().filter(|kind| !kind.is_supporting) {
        let name = if kind.is_namespaced {
            "shop/new"
        } else {
            "new"
        };
        let new = object(&format!("{}/v9 {}", kind.group, kind.name), name, json!({}));
        let decision = cluster().with([&new]).decision();
        assert_eq!(
            decision.left,
            Some(Reason::Unsure("the version v9 is not known".into()))
        );
        assert!(decision.object.unwrap().starts_with(kind.name));
        let elsewhere = cluster().changed(|it| it.pod.namespace = "bank".into());
        assert_eq!(
            elsewhere.pod(&[&new]) == Served,
            kind.is_namespaced,
            "{new}"
        );
    }
}

#[test]
fn an_unknown_field_is_named_and_leaves_only_the_selected_pods() {
    let new = edited(
        &cilium::allowing(json!({"toEntities": ["all"]})),
        "/spec/egress/0/toMoon",
        json!(true),
    );
    let left = cluster().with([&new]).decision().left;
    assert_eq!(
        left,
        Some(Reason::Unsure("the field `toMoon` is not known".into()))
    );
    assert_eq!(
        cluster().pod(&[&edited(
            &new,
            "/spec/endpointSelector",
            json!({"matchLabels": {"app": "db"}})
        )]),
        Served
    );
}
