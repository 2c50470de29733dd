//! The kinds that govern traffic to the outside: OVN's EgressFirewall and GKE's FQDNNetworkPolicy.

use super::*;

pub fn firewall(rules: Value) -> Value {
    object(
        "k8s.ovn.org/v1 EgressFirewall",
        "shop/default",
        json!({"egress": rules}),
    )
}

pub fn fqdn_policy(app: &str) -> Value {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "egress": [{"matches": [{"name": "a.test"}]}]});
    object(
        "networking.gke.io/v1alpha1 FQDNNetworkPolicy",
        "shop/names",
        spec,
    )
}

#[test]
fn a_firewall_governs_only_servers_that_are_not_pods() {
    let rule = |action| json!({"type": action, "to": {"cidrSelector": "0.0.0.0/0"}});
    let closed_off = firewall(json!([rule("Deny")]));
    assert_eq!(cluster().pod(&[&closed_off]), Served);
    let on_hosts = cluster().with_dns_on_hosts();
    assert_eq!(on_hosts.pod(&[&closed_off]), Denied);
    let other_port = edited(
        &closed_off,
        "/spec/egress/0/ports",
        json!([{"protocol": "UDP", "port": 123}]),
    );
    assert_eq!(on_hosts.pod(&[&other_port]), Served);
    let to_nodes = json!({"type": "Allow", "to": {"nodeSelector": {}}});
    assert_eq!(
        on_hosts.pod(&[&firewall(json!([to_nodes, rule("Deny")]))]),
        Served
    );
    assert_eq!(
        on_hosts.pod(&[&firewall(json!([rule("Allow")])), &closed()]),
        Denied
    );
}

#[test]
fn a_firewall_with_names_needs_its_namespaces_dns() {
    let by_name = firewall(
        json!([{"type": "Deny", "to": {"dnsName": "a.test"}, "ports": [{"protocol": "TCP", "port": 443}]}]),
    );
    assert_eq!(cluster().pod(&[&by_name]), Seen);
    assert_eq!(
        cluster().pod(&[&edited(&by_name, "/metadata/namespace", json!("bank"))]),
        Served
    );
}

#[test]
fn an_fqdn_policy_needs_the_dns_of_the_pods_that_it_selects() {
    assert_eq!(cluster().on_cilium(&[]).pod(&[&fqdn_policy("web")]), Seen);
    assert_eq!(cluster().pod(&[&fqdn_policy("db")]), Served);
    assert_eq!(
        compile(&edited(
            &fqdn_policy("web"),
            "/apiVersion",
            json!("networking.gke.io/v1alpha3")
        )),
        None
    );
}
