//! The kinds of object that the API serves, and where it serves them.

use std::fmt;

/// The kinds that every cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ConfigMap,
    CustomResourceDefinition,
    EndpointSlice,
    Namespace,
    NetworkPolicy,
    Node,
    Pod,
    Service,
    ServiceAccount,
}

/// One version of a kind, built in or found by discovery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl Kind {
    pub fn group(self) -> &'static str {
        match self {
            Self::CustomResourceDefinition => "apiextensions.k8s.io",
            Self::EndpointSlice => "discovery.k8s.io",
            Self::NetworkPolicy => "networking.k8s.io",
            _ => "",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmaps",
            Self::CustomResourceDefinition => "customresourcedefinitions",
            Self::EndpointSlice => "endpointslices",
            Self::Namespace => "namespaces",
            Self::NetworkPolicy => "networkpolicies",
            Self::Node => "nodes",
            Self::Pod => "pods",
            Self::Service => "services",
            Self::ServiceAccount => "serviceaccounts",
        }
    }

    fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::CustomResourceDefinition | Self::Namespace | Self::Node
        )
    }
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        Self {
            group: kind.group().into(),
            version: "v1".into(),
            plural: kind.plural().into(),
            is_namespaced: kind.is_namespaced(),
        }
    }
}

impl Resource {
    pub fn is(&self, kind: Kind) -> bool {
        self.group == kind.group() && self.plural == kind.plural()
    }

    /// The name that `kubectl` and RBAC's messages take, which is also that of its CRD.
    pub fn qualified_name(&self) -> String {
        match &*self.group {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    pub fn path(&self, namespace: Option<&str>) -> String {
        let Self {
            group,
            version,
            plural,
            ..
        } = self;
        let within = namespace.map_or(String::new(), |name| format!("namespaces/{name}/"));
        match &**group {
            "" => format!("/api/{version}/{within}{plural}"),
            group => format!("/apis/{group}/{version}/{within}{plural}"),
        }
    }
}

/// The name in logs and metrics. Vendors' kinds share their plurals, so those have the group too.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is(Kind::EndpointSlice) || self.is(Kind::NetworkPolicy) {
            f.write_str(&self.plural)
        } else {
            f.write_str(&self.qualified_name())
        }
    }
}
