//! Decides whether NetworkPolicies let a pod ask DNS. When in doubt it says no. That is safe,
//! because the pod is then left to the CNI, which enforces the policy itself.

use std::cell::LazyCell;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::footprint::Packed;
use super::object::{Object, PolicyType, Protocol};
use super::selector::{Labels, Selector};

pub const DNS_PORT: u16 = 53;

/// A NetworkPolicy that restricts egress. The default selects every pod and allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EgressPolicy {
    pods: Selector,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<EgressRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EgressRule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    to: Vec<Peer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<PortRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_selector: Option<Selector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace_selector: Option<Selector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_block: Option<IpBlock>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct IpBlock {
    cidr: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    except: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PortRule {
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<PortRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

/// Everything by which a policy can refer to cluster DNS or to this cache.
#[derive(Debug, Default, PartialEq)]
pub struct DnsTarget {
    /// The local IPs and the Service's ClusterIPs.
    pub service_ips: Vec<IpAddr>,
    pub pod_ips: Vec<IpAddr>,
    /// Where the Service sends port 53, by number and by name.
    pub pod_ports: Vec<PortRef>,
    /// Labels that every cluster DNS pod is known to have.
    pub pod_labels: Labels,
    pub namespace: String,
    pub namespace_labels: Labels,
}

impl EgressPolicy {
    /// Keeps only what bears on DNS. Returns `None` if the policy does not restrict egress.
    pub fn pack(object: Object) -> Option<Packed<Self>> {
        let mut spec = object.spec;
        if !spec.policy_types.contains(&PolicyType::Egress) {
            return None;
        }
        spec.egress.retain_mut(EgressRule::keep_only_udp);
        Some(Packed::new(&Self {
            pods: spec.pod_selector,
            rules: spec.egress,
        }))
    }
}

/// Whether each of a namespace's pods may ask DNS, given its labels and the namespace's `policies`.
/// It may if no policy selects it, or if any rule of those that do allows it.
pub fn allows_dns<'a>(
    policies: impl Iterator<Item = &'a Packed<EgressPolicy>>,
    namespace: &str,
    pods: &[&Labels],
    dns: &DnsTarget,
) -> Vec<bool> {
    // `None` while no policy selects the pod.
    let mut is_allowed: Vec<Option<bool>> = vec![None; pods.len()];
    for policy in policies {
        let policy = policy.unpack().unwrap_or_default();
        let reaches =
            LazyCell::new(|| policy.rules.iter().any(|rule| rule.reaches(namespace, dns)));
        for (labels, is_allowed) in pods.iter().zip(&mut is_allowed) {
            if *is_allowed != Some(true) && policy.pods.matches(labels) {
                *is_allowed = Some(*reaches);
            }
        }
    }
    is_allowed.iter().map(|pod| pod.unwrap_or(true)).collect()
}

/// Whether a namespace's `policies` let a pod ask DNS whatever its labels. They do if each of them
/// allows it, or if one that selects every pod does.
pub fn allows_any_pod<'a>(
    policies: impl Iterator<Item = &'a Packed<EgressPolicy>>,
    namespace: &str,
    dns: &DnsTarget,
) -> bool {
    let mut each_allows = true;
    for policy in policies {
        let policy = policy.unpack().unwrap_or_default();
        let allows = policy.rules.iter().any(|rule| rule.reaches(namespace, dns));
        if allows && policy.pods == Selector::default() {
            return true;
        }
        each_allows &= allows;
    }
    each_allows
}

impl EgressRule {
    /// Drops the ports of other protocols, and returns whether the rule still allows anything.
    fn keep_only_udp(&mut self) -> bool {
        let allows_every_port = self.ports.is_empty();
        self.ports
            .retain(|rule| rule.protocol == Some(Protocol::Udp));
        allows_every_port || !self.ports.is_empty()
    }

    fn reaches(&self, namespace: &str, dns: &DnsTarget) -> bool {
        let allows = |port: &PortRef| is_empty_or_any(&self.ports, |rule| rule.allows(port));
        let to_service = is_empty_or_any(&self.to, |peer| peer.covers_any(&dns.service_ips));
        let to_pods = is_empty_or_any(&self.to, |peer| {
            peer.covers_any(&dns.pod_ips) || peer.selects_dns_pods(namespace, dns)
        });
        ((to_service || to_pods) && allows(&PortRef::Number(DNS_PORT)))
            || (to_pods && dns.pod_ports.iter().any(allows))
    }
}

impl Peer {
    fn covers_any(&self, ips: &[IpAddr]) -> bool {
        let Some(block) = &self.ip_block else {
            return false;
        };
        let except: Result<Vec<IpNet>, _> = block.except.iter().map(|cidr| cidr.parse()).collect();
        let (Ok(cidr), Ok(except)) = (block.cidr.parse::<IpNet>(), except) else {
            return false;
        };
        ips.iter()
            .any(|ip| cidr.contains(ip) && !except.iter().any(|net| net.contains(ip)))
    }

    fn selects_dns_pods(&self, own_namespace: &str, dns: &DnsTarget) -> bool {
        let in_namespace = match &self.namespace_selector {
            Some(selector) => selector.surely_matches(&dns.namespace_labels),
            None => self.pod_selector.is_some() && own_namespace == dns.namespace,
        };
        let pods = self.pod_selector.as_ref();
        in_namespace && pods.is_none_or(|selector| selector.surely_matches(&dns.pod_labels))
    }
}

impl PortRule {
    /// Whether the rule allows UDP to `port`. Only UDP is checked, since resolvers try it first. A
    /// rule that names no protocol is for TCP.
    fn allows(&self, port: &PortRef) -> bool {
        self.protocol == Some(Protocol::Udp)
            && match (&self.port, port) {
                (None, _) => true,
                (Some(PortRef::Number(first)), PortRef::Number(port)) => {
                    (*first..=self.end_port.unwrap_or(*first)).contains(port)
                }
                (Some(named), port) => named == port,
            }
    }
}

/// Whether any item passes `test`. In a NetworkPolicy rule, an empty list matches everything.
fn is_empty_or_any<T>(list: &[T], test: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(test)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn labels(key: &str, value: &str) -> Labels {
        [(key.to_owned(), value.to_owned())].into()
    }

    fn allowed(namespace: &str, specs: &[Value]) -> bool {
        let dns = DnsTarget {
            service_ips: vec![[169, 254, 20, 10].into(), [10, 96, 0, 10].into()],
            pod_ips: vec![[10, 244, 0, 2].into()],
            pod_ports: vec![PortRef::Number(8053), PortRef::Name("dns".into())],
            pod_labels: labels("k8s-app", "kube-dns"),
            namespace: "kube-system".into(),
            namespace_labels: labels("role", "system"),
        };
        let objects = specs.iter().map(|spec| json!({ "spec": spec }));
        let objects = objects.map(|object| serde_json::from_value(object).unwrap());
        let policies: Vec<_> = objects.filter_map(EgressPolicy::pack).collect();
        allows_dns(policies.iter(), namespace, &[&labels("app", "web")], &dns)[0]
    }

    fn egress(rules: Value) -> Value {
        json!({ "policyTypes": ["Egress"], "egress": rules })
    }

    #[test]
    fn only_egress_policies_that_select_the_pod_count_and_they_add_up() {
        let deny = egress(json!([]));
        let mut deny_others = deny.clone();
        deny_others["podSelector"] = json!({ "matchLabels": { "app": "db" } });
        assert!(allowed("shop", &[]));
        assert!(allowed("shop", &[json!({ "policyTypes": ["Ingress"] })]));
        assert!(allowed("shop", &[deny_others]));
        assert!(!allowed("shop", std::slice::from_ref(&deny)));
        assert!(allowed("shop", &[deny, egress(json!([{}]))]));
    }

    #[test]
    fn any_pod_is_allowed_only_if_no_labels_could_get_it_denied() {
        let allows_any = |specs: &[&Value]| {
            let objects = specs.iter().map(|spec| json!({ "spec": spec }));
            let objects = objects.map(|object| serde_json::from_value(object).unwrap());
            let policies: Vec<_> = objects.filter_map(EgressPolicy::pack).collect();
            allows_any_pod(policies.iter(), "shop", &DnsTarget::default())
        };
        let (deny, allow) = (egress(json!([])), egress(json!([{}])));
        let [deny_some, allow_some] = [&deny, &allow].map(|policy| {
            let mut policy = policy.clone();
            policy["podSelector"] = json!({ "matchLabels": { "app": "db" } });
            policy
        });
        assert!(allows_any(&[]));
        assert!(allows_any(&[&allow_some]));
        assert!(allows_any(&[&deny, &deny_some, &allow]));
        assert!(!allows_any(&[&deny_some]));
        assert!(!allows_any(&[&deny, &allow_some]));
    }

    #[test]
    fn a_rule_needs_both_the_peer_and_the_port() {
        let dns_pods = json!({ "matchLabels": { "k8s-app": "kube-dns" } });
        let system = json!({ "matchLabels": { "role": "system" } });
        let pods = json!({ "namespaceSelector": system, "podSelector": dns_pods });
        let block =
            |cidr, except: &[&str]| json!({ "ipBlock": { "cidr": cidr, "except": except } });
        let except_pods = |key| {
            let requirement = json!({ "key": key, "operator": "NotIn", "values": ["x"] });
            json!({ "namespaceSelector": {}, "podSelector": { "matchExpressions": [requirement] } })
        };
        let udp = |port: Value| json!({ "protocol": "UDP", "port": port });
        let range = |end| json!({ "protocol": "UDP", "port": 50, "endPort": end });
        let dns = udp(json!(53));
        for (peer, port, expected) in [
            (&pods, &dns, true),
            (&pods, &udp(json!(8053)), true),
            (&pods, &udp(json!("dns")), true),
            (&pods, &udp(json!("metrics")), false),
            (&pods, &udp(Value::Null), true),
            (&pods, &json!({ "port": 53 }), false),
            (&pods, &range(53), true),
            (&pods, &range(52), false),
            (&json!({ "namespaceSelector": {} }), &dns, true),
            (&json!({ "namespaceSelector": dns_pods }), &dns, false),
            (&json!({ "podSelector": dns_pods }), &dns, false),
            (&except_pods("k8s-app"), &dns, true),
            (&except_pods("unseen"), &dns, false),
            (&block("169.254.20.10/32", &[]), &dns, true),
            (&block("169.254.20.10/32", &[]), &udp(json!(8053)), false),
            (&block("10.244.0.0/16", &[]), &udp(json!(8053)), true),
            (&block("192.0.2.0/24", &[]), &dns, false),
            (&block("10.0.0.0/8", &["10.96.0.0/12"]), &dns, true),
            (&block("10.96.0.0/12", &["10.96.0.0/24"]), &dns, false),
        ] {
            let policy = egress(json!([{ "to": [peer], "ports": [port] }]));
            assert_eq!(allowed("shop", &[policy]), expected, "{peer} {port}");
        }
        let same_namespace = egress(json!([{ "to": [{ "podSelector": dns_pods }] }]));
        assert!(allowed("kube-system", &[same_namespace]));
    }
}
