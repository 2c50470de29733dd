//! The kinds of object that bear on DNS, and how to tell others that might.

use serde_json::Value;

use super::form::{Policy, Scope};
use super::json::{Json, Object, Read, shortened};
use super::vendors::kubernetes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Kubernetes,
    /// The group policy.networking.k8s.io.
    Admin,
    Cilium,
    Calico,
    Antrea,
    Ovn,
    Gke,
    Aws,
}

#[derive(Debug)]
pub struct Kind {
    pub vendor: Vendor,
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// Those that we can read, the preferred one first.
    pub versions: &'static [&'static str],
    pub is_namespaced: bool,
    /// Whether policies refer to its objects. Those of every namespace then matter on every node.
    pub is_supporting: bool,
    reader: Reader,
}

type Reader = fn(Object) -> Read<Policy>;

pub static KINDS: &[Kind] = &[Kind {
    vendor: Vendor::Kubernetes,
    group: "networking.k8s.io",
    name: "NetworkPolicy",
    plural: "networkpolicies",
    versions: &["v1"],
    is_namespaced: true,
    is_supporting: false,
    reader: kubernetes::network_policy,
}];

impl Kind {
    pub fn find(group: &str, plural: &str) -> Option<&'static Self> {
        KINDS
            .iter()
            .find(|kind| kind.group == group && kind.plural == plural)
    }

    /// Names an object for people. `namespace` is empty for a cluster-wide one.
    pub fn describe(&self, namespace: &str, name: &str) -> String {
        let separator = if namespace.is_empty() { "" } else { "/" };
        format!("{}.{} {namespace}{separator}{name}", self.name, self.group)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        (self.group, self.plural) == (other.group, other.plural)
    }
}

/// Keeps what an object, served at `version`, says about DNS. `None` if that is nothing.
pub fn read(kind: &Kind, version: &str, object: &Value, scope: &Scope) -> Option<Policy> {
    let root = Json::new(object);
    let namespace = root.get("metadata").get("namespace").text();
    let object = Object {
        root,
        spec: root.get("spec"),
        namespace: kind.is_namespaced.then(|| namespace.unwrap_or_default()),
        scope,
    };
    let policy = match kind.versions.contains(&version) {
        true => (kind.reader)(object),
        false => Err(format!("the version {} is not known", shortened(version))),
    };
    let policy = policy.unwrap_or_else(|why| Policy::unread(&why));
    (policy != Policy::default()).then_some(policy)
}

/// Whether a kind that is not in [`KINDS`] may be a network policy. If it has objects, the pods that
/// they could govern must be left to the CNI.
pub fn looks_like_policy(group: &str, plural: &str) -> bool {
    Kind::find(group, plural).is_none() && plural.ends_with("networkpolicies")
}

/// Whether a group only shows another's objects, and so must not be watched. `is_served` says
/// whether discovery lists a group's plural.
///
/// Calico's API server shows the objects of crd.projectcalico.org as projectcalico.org, filtered by
/// the reader's rights to tiers. Unlike the CRDs that can take its place, it serves `profiles`.
pub fn is_mirror(group: &str, is_served: impl Fn(&str, &str) -> bool) -> bool {
    group == "projectcalico.org" && is_served(group, "profiles")
}
