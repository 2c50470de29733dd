//! A cluster of one client, one DNS pod and one policy, in which a selector alone decides.

use serde_json::{Value, json};

use crate::policy::{
    Backend, Cilium, ClusterDns, Cnis, Facts, Kind, Labels, Pod, Policy, Reason, Scope, Store,
    Vendor, decide, read,
};

const CLIENT_NAMESPACE: &str = "shop";
const DNS_NAMESPACE: &str = "kube-system";

/// Whose labels a selector tests. Nothing else has any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bearer {
    Client,
    ClientNamespace,
    ClientAccount,
    Server,
    ServerNamespace,
}

impl Bearer {
    /// Its name, if it is a namespace.
    pub fn namespace(self) -> Option<&'static str> {
        match self {
            Self::ClientNamespace => Some(CLIENT_NAMESPACE),
            Self::ServerNamespace => Some(DNS_NAMESPACE),
            _ => None,
        }
    }
}

/// A field that holds a selector.
#[derive(Debug)]
pub struct Place {
    /// The API group, and the plural of the kind.
    kind: (&'static str, &'static str),
    pub bearer: Bearer,
    /// Whether the client is denied if the selector matches, or if it does not.
    match_denies: bool,
    spec: fn(&Value) -> Value,
}

const KUBERNETES: (&str, &str) = ("networking.k8s.io", "networkpolicies");
const ADMIN: (&str, &str) = ("policy.networking.k8s.io", "adminnetworkpolicies");
const ANTREA: (&str, &str) = ("crd.antrea.io", "clusternetworkpolicies");
const CILIUM: (&str, &str) = ("cilium.io", "ciliumclusterwidenetworkpolicies");
const CALICO: (&str, &str) = ("crd.projectcalico.org", "globalnetworkpolicies");

#[rustfmt::skip]
pub static OBJECT_PLACES: &[Place] = &[
    denying(KUBERNETES, Bearer::Client, |it| json!({"podSelector": it, "policyTypes": ["Egress"]})),
    allowing(KUBERNETES, Bearer::Server, |it| json!({"policyTypes": ["Egress"], "egress": [{"to": [{"namespaceSelector": {}, "podSelector": it}]}]})),
    allowing(KUBERNETES, Bearer::ServerNamespace, |it| json!({"policyTypes": ["Egress"], "egress": [{"to": [{"namespaceSelector": it}]}]})),
    denying(ADMIN, Bearer::ClientNamespace, |it| json!({"priority": 1, "subject": {"namespaces": it}, "egress": [{"action": "Deny", "to": [{"namespaces": {}}]}]})),
    denying(ANTREA, Bearer::Client, |it| json!({"priority": 1, "appliedTo": [{"podSelector": it}], "egress": [{"action": "Drop"}]})),
    denying(CILIUM, Bearer::Client, |it| json!({"endpointSelector": it, "egressDeny": [{"toEntities": ["all"]}]})),
    allowing(CILIUM, Bearer::Server, |it| json!({"endpointSelector": {}, "egress": [{"toEndpoints": [it]}]})),
];

#[rustfmt::skip]
pub static CALICO_PLACES: &[Place] = &[
    denying(CALICO, Bearer::Client, |it| json!({"types": ["Egress"], "selector": it})),
    denying(CALICO, Bearer::ClientNamespace, |it| json!({"types": ["Egress"], "namespaceSelector": it})),
    denying(CALICO, Bearer::ClientAccount, |it| json!({"types": ["Egress"], "serviceAccountSelector": it})),
    allowing(CALICO, Bearer::Server, |it| json!({"types": ["Egress"], "egress": [{"action": "Allow", "destination": {"selector": it}}]})),
    denying(CALICO, Bearer::Server, |it| json!({"types": ["Egress"], "egress": [{"action": "Allow", "destination": {"notSelector": it}}]})),
];

const fn denying(
    kind: (&'static str, &'static str),
    bearer: Bearer,
    spec: fn(&Value) -> Value,
) -> Place {
    Place {
        kind,
        bearer,
        match_denies: true,
        spec,
    }
}

const fn allowing(
    kind: (&'static str, &'static str),
    bearer: Bearer,
    spec: fn(&Value) -> Value,
) -> Place {
    Place {
        match_denies: false,
        ..denying(kind, bearer, spec)
    }
}

impl Place {
    fn kind(&self) -> &'static Kind {
        Kind::find(self.kind.0, self.kind.1).unwrap()
    }

    pub fn is_cilium(&self) -> bool {
        self.kind == CILIUM
    }

    /// Reads the policy that has `selector` here.
    pub fn holding(&'static self, selector: &Value) -> Cluster {
        let kind = self.kind();
        let object =
            json!({"metadata": {"namespace": CLIENT_NAMESPACE}, "spec": (self.spec)(selector)});
        let scope = Scope {
            dns_namespace: DNS_NAMESPACE.into(),
            node: "node-1".into(),
        };
        let policy = read(kind, kind.versions[0], &object, &scope).inspect(|policy| {
            // The watches keep policies as JSON, whose parser bounds the depth.
            let packed = serde_json::to_string(policy).unwrap();
            assert_eq!(*policy, serde_json::from_str(&packed).unwrap());
        });
        Cluster {
            place: self,
            kind,
            policy,
            cilium_settings: Labels::new(),
        }
    }
}

pub struct Cluster {
    place: &'static Place,
    kind: &'static Kind,
    policy: Option<Policy>,
    pub cilium_settings: Labels,
}

impl Cluster {
    /// Whether the selector matched, going by the client's fate. `None` if the model is unsure,
    /// as it must be of a selector that it refuses. `labels` is `None` if they are not known.
    pub fn matches(&self, labels: Option<&Labels>) -> Option<bool> {
        let of = |bearer| match bearer == self.place.bearer {
            true => labels.cloned(),
            false => Some(Labels::new()),
        };
        let pod = |namespace: &str, ip: [u8; 4], labels| Pod {
            namespace: namespace.into(),
            labels,
            service_account: Some("default".into()),
            ips: vec![ip.into()],
            ..Pod::default()
        };
        let client = Pod {
            namespace_labels: of(Bearer::ClientNamespace),
            service_account_labels: of(Bearer::ClientAccount),
            ..pod(CLIENT_NAMESPACE, [10, 8, 3, 7], of(Bearer::Client)?)
        };
        let server_ip = [10, 8, 1, 5];
        let server = Backend {
            ip: server_ip.into(),
            port: 53,
            port_names: None,
            pod: of(Bearer::Server).map(|labels| Pod {
                service_account_labels: Some(Labels::new()),
                ..pod(DNS_NAMESPACE, server_ip, labels)
            }),
            is_on_host_network: false,
        };
        let facts = Facts {
            dns: ClusterDns {
                namespace: DNS_NAMESPACE.into(),
                namespace_labels: of(Bearer::ServerNamespace),
                cluster_ips: vec![[10, 96, 0, 10].into()],
                backends: vec![server],
                ..ClusterDns::default()
            },
            cnis: Cnis {
                cilium: self.place.is_cilium().then(|| Cilium {
                    settings: Some(self.cilium_settings.clone()),
                }),
                calico: self.kind.vendor == Vendor::Calico,
                antrea: self.kind.vendor == Vendor::Antrea,
                aws: None,
            },
            node_labels: None,
        };
        match decide(self, &facts, &[client]).remove(0).left {
            None => Some(!self.place.match_denies),
            Some(Reason::Denied) => Some(self.place.match_denies),
            Some(Reason::Unsure(_)) => None,
            Some(Reason::MustSeeDns) => panic!("no rule names a domain"),
        }
    }

    fn namespace(&self) -> &'static str {
        match self.kind.is_namespaced {
            true => CLIENT_NAMESPACE,
            false => "",
        }
    }
}

impl Store for Cluster {
    fn namespaces(&self, kind: &Kind) -> Vec<String> {
        Vec::from_iter(
            (kind == self.kind && self.policy.is_some()).then(|| self.namespace().into()),
        )
    }

    fn each(&self, kind: &Kind, namespace: &str, visit: &mut dyn FnMut(&str, Policy)) {
        if let Some(policy) = &self.policy
            && (kind, namespace) == (self.kind, self.namespace())
        {
            visit("only", policy.clone());
        }
    }

    fn gap(&self, _: &Kind, _: Option<&str>) -> Option<String> {
        None
    }
}
