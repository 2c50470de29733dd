//! The verdicts here are model-labelled from the vendors' sources. None was taken from a running CNI.

mod admin;
mod antrea;
mod aws;
mod calico;
mod cilium;
mod kinds;
mod kubernetes;
mod limits;
mod outside;
mod properties;
mod shapes;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

const DNS_NAMESPACE: &str = "kube-system";
const NODE: &str = "node-1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Served,
    Denied,
    Seen,
    Unsure,
}

use Verdict::{Denied, Seen, Served, Unsure};

impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        match decision.left {
            None => Served,
            Some(Reason::Denied) => Denied,
            Some(Reason::MustSeeDns) => Seen,
            Some(Reason::Unsure(_)) => Unsure,
        }
    }
}

/// Keeps policies as JSON, as the watches do, and gives them out in the order in which they came.
#[derive(Clone, Debug, Default)]
struct Objects {
    by_kind: BTreeMap<(&'static str, &'static str), BTreeMap<String, Vec<Stored>>>,
    gaps: Vec<(&'static Kind, Option<String>)>,
}

#[derive(Clone, Debug)]
struct Stored {
    name: String,
    packed: String,
}

impl Store for Objects {
    fn namespaces(&self, kind: &Kind) -> Vec<String> {
        let own = self.by_kind.get(&(kind.group, kind.plural));
        own.into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    fn each(&self, kind: &Kind, namespace: &str, visit: &mut dyn FnMut(&str, Policy)) {
        let own = self.by_kind.get(&(kind.group, kind.plural));
        for stored in own.and_then(|it| it.get(namespace)).into_iter().flatten() {
            visit(&stored.name, serde_json::from_str(&stored.packed).unwrap());
        }
    }

    fn gap(&self, kind: &Kind, namespace: Option<&str>) -> Option<String> {
        let covers = |gap: Option<&str>| gap.is_none() || namespace.is_none() || gap == namespace;
        let mut gaps = self.gaps.iter();
        let has_gap = gaps.any(|(it, gap)| *it == kind && covers(gap.as_deref()));
        has_gap.then(|| format!("we may not list {}", kind.plural))
    }
}

fn kind_of(object: &Value) -> Option<(&'static Kind, &str)> {
    let (group, version) = object["apiVersion"].as_str()?.split_once('/')?;
    let is_it = |kind: &&Kind| kind.group == group && object["kind"] == kind.name;
    Some((KINDS.iter().find(is_it)?, version))
}

fn compile(object: &Value) -> Option<Policy> {
    let (kind, version) = kind_of(object).expect("a known kind");
    let scope = Scope {
        dns_namespace: DNS_NAMESPACE.into(),
        node: NODE.into(),
    };
    read(kind, version, object, &scope)
}

/// The client is a pod labelled `app: web` in the namespace `shop`. Cluster DNS has two pods.
#[derive(Clone, Debug)]
struct Cluster {
    objects: Objects,
    facts: Facts,
    pod: Pod,
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    let owned = |(key, value): &(&str, &str)| ((*key).to_owned(), (*value).to_owned());
    pairs.iter().map(owned).collect()
}

fn backend(ip: &str) -> Backend {
    Backend {
        ip: ip.parse().unwrap(),
        port: 53,
        port_names: Some(vec!["dns".into()]),
        pod: Some(Pod {
            namespace: DNS_NAMESPACE.into(),
            namespace_labels: Some(labels(&[("team", "platform")])),
            labels: labels(&[("k8s-app", "kube-dns"), ("pod-template-hash", "5d")]),
            service_account: Some("coredns".into()),
            service_account_labels: Some(Labels::new()),
            ips: vec![ip.parse().unwrap()],
        }),
        is_on_host_network: false,
    }
}

fn cluster() -> Cluster {
    let dns = ClusterDns {
        namespace: DNS_NAMESPACE.into(),
        namespace_labels: Some(labels(&[("team", "platform")])),
        name: "kube-dns".into(),
        labels: Some(labels(&[("role", "dns")])),
        selector: labels(&[("k8s-app", "kube-dns")]),
        cluster_ips: vec!["10.96.0.10".parse().unwrap()],
        target_port: Some(53),
        backends: vec![backend("10.8.1.5"), backend("10.8.2.5")],
    };
    Cluster {
        objects: Objects::default(),
        facts: Facts {
            dns,
            cnis: Cnis::default(),
            node_labels: Some(labels(&[("pool", "general")])),
        },
        pod: Pod {
            namespace: "shop".into(),
            namespace_labels: Some(labels(&[("team", "sales")])),
            labels: labels(&[("app", "web"), ("pod-template-hash", "7c")]),
            service_account: Some("web".into()),
            service_account_labels: Some(labels(&[("trust", "low")])),
            ips: vec!["10.8.3.7".parse().unwrap()],
        },
    }
}

impl Cluster {
    fn with<'a>(mut self, objects: impl IntoIterator<Item = &'a Value>) -> Self {
        for object in objects {
            let (Some((kind, _)), Some(policy)) = (kind_of(object), compile(object)) else {
                continue;
            };
            let text = |field: &str| {
                object["metadata"][field]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned()
            };
            let own = self.objects.by_kind.entry((kind.group, kind.plural));
            own.or_default()
                .entry(text("namespace"))
                .or_default()
                .push(Stored {
                    name: text("name"),
                    packed: serde_json::to_string(&policy).unwrap(),
                });
        }
        self
    }

    fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn on_cilium(self, settings: &[(&str, &str)]) -> Self {
        let settings = Some(labels(settings));
        self.changed(|it| it.facts.cnis.cilium = Some(Cilium { settings }))
    }

    fn on_calico(self) -> Self {
        self.changed(|it| it.facts.cnis.calico = true)
    }

    fn on_antrea(self) -> Self {
        self.changed(|it| it.facts.cnis.antrea = true)
    }

    fn on_aws(self, is_strict: Option<bool>) -> Self {
        self.changed(|it| it.facts.cnis.aws = Some(Aws { is_strict }))
    }

    /// The kind's objects are missing in a namespace, or with `None` in all.
    fn with_gap(mut self, group: &str, plural: &str, namespace: Option<&str>) -> Self {
        let kind = Kind::find(group, plural).unwrap();
        self.objects.gaps.push((kind, namespace.map(str::to_owned)));
        self
    }

    fn with_dns_on_hosts(mut self) -> Self {
        (self.facts.dns.backends.iter_mut()).for_each(|it| it.is_on_host_network = true);
        self
    }

    fn with_dns_at_port(mut self, port: u16) -> Self {
        self.facts.dns.target_port = Some(port);
        (self.facts.dns.backends.iter_mut()).for_each(|it| it.port = port);
        self
    }

    fn decision(&self) -> Decision {
        decide(&self.objects, &self.facts, std::slice::from_ref(&self.pod)).remove(0)
    }

    /// The pod's verdict once these objects are added.
    fn pod(&self, objects: &[&Value]) -> Verdict {
        self.clone().with(objects.iter().copied()).decision().into()
    }

    fn host(&self, objects: &[&Value]) -> Verdict {
        let cluster = self.clone().with(objects.iter().copied());
        decide_for_host(&cluster.objects, &cluster.facts).into()
    }

    fn any_pod(&self, objects: &[&Value]) -> bool {
        let cluster = self.clone().with(objects.iter().copied());
        allows_any_pod(&cluster.objects, &cluster.facts)
    }
}

/// `kind` is as in "cilium.io/v2 CiliumNetworkPolicy", and `name` as in "shop/dns".
fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (api, kind) = kind.split_once(' ').unwrap();
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    let mut object = json!({"apiVersion": api, "kind": kind, "metadata": metadata});
    object["spec"] = spec;
    object
}

/// A copy with one field set. `path` is a JSON pointer.
fn edited(object: &Value, path: &str, value: Value) -> Value {
    let (parent, field) = path.rsplit_once('/').unwrap();
    let mut copy = object.clone();
    copy.pointer_mut(parent).unwrap()[field] = value;
    copy
}

const NETWORK_POLICY: &str = "networking.k8s.io/v1 NetworkPolicy";

/// A NetworkPolicy for the egress of the client's namespace.
fn egress(rules: Value) -> Value {
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"]});
    edited(
        &object(NETWORK_POLICY, "shop/out", spec),
        "/spec/egress",
        rules,
    )
}

fn dns_ingress(rules: Value) -> Value {
    let spec = json!({"podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}, "policyTypes": ["Ingress"]});
    edited(
        &object(NETWORK_POLICY, "kube-system/in", spec),
        "/spec/ingress",
        rules,
    )
}

fn closed() -> Value {
    egress(json!([]))
}

fn to_block(cidr: &str) -> Value {
    egress(json!([{"to": [{"ipBlock": {"cidr": cidr}}]}]))
}

fn dns_pods() -> Value {
    json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
    })
}
