//! The fields of API objects that we read. One type stands for every kind, so that the client's
//! generic code is compiled once, and the bulk of each object is skipped while parsing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use ::kube::api::{ObjectMeta, Resource};
use ::kube::core::DynamicResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

use super::policy::{EgressRule, PortRef};
use super::selector::{Labels, Selector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ConfigMap,
    EndpointSlice,
    Namespace,
    NetworkPolicy,
    Pod,
    Service,
}

impl Kind {
    pub fn plural(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmaps",
            Self::EndpointSlice => "endpointslices",
            Self::Namespace => "namespaces",
            Self::NetworkPolicy => "networkpolicies",
            Self::Pod => "pods",
            Self::Service => "services",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
    /// Of a ConfigMap.
    pub data: BTreeMap<String, String>,
    /// Of an EndpointSlice, as are `ports`.
    #[serde(deserialize_with = "null_as_empty")]
    pub endpoints: Vec<Endpoint>,
    #[serde(deserialize_with = "null_as_empty")]
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    // Service
    #[serde(rename = "type")]
    pub service_type: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    pub external_name: String,
    pub ports: Vec<Port>,
    pub selector: Labels,
    // Pod
    pub host_network: bool,
    // NetworkPolicy
    pub pod_selector: Selector,
    pub policy_types: Vec<String>,
    pub egress: Vec<EgressRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub protocol: String,
    /// The API does not check the range of an EndpointSlice's port.
    port: Option<i64>,
    pub target_port: Option<PortRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    pub hostname: Option<String>,
    pub node_name: Option<String>,
    pub target_ref: Option<TargetRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TargetRef {
    pub name: String,
}

impl Object {
    /// The label that ties an EndpointSlice to its Service.
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    /// Empty for a headless or ExternalName Service.
    pub fn cluster_ips(&self) -> Vec<IpAddr> {
        let listed = self.spec.cluster_ips.iter();
        listed.filter_map(|ip| ip.parse().ok()).collect()
    }

    /// A finished Pod still lists the addresses that it has given back.
    pub fn pod_ips(&self) -> Vec<IpAddr> {
        if matches!(self.status.phase.as_str(), "Succeeded" | "Failed") {
            return Vec::new();
        }
        let listed = self.status.pod_ips.iter();
        listed.filter_map(|pod| pod.ip.parse().ok()).collect()
    }
}

impl Port {
    pub fn number(&self) -> Option<u16> {
        self.port?.try_into().ok()
    }
}

impl Endpoint {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|ip| ip.parse().ok())
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    /// True also for a terminating pod that still answers.
    pub fn is_serving(&self) -> bool {
        self.conditions.serving.unwrap_or(self.is_ready())
    }
}

impl Resource for Object {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        format!("{kind:?}").into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        match kind {
            Kind::EndpointSlice => "discovery.k8s.io".into(),
            Kind::NetworkPolicy => "networking.k8s.io".into(),
            _ => "".into(),
        }
    }

    fn version(_: &Kind) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn slim_metadata<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        labels: Option<Labels>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
    }
    let slim = Slim::deserialize(json)?;
    Ok(ObjectMeta {
        name: slim.name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        labels: slim.labels,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        ..ObjectMeta::default()
    })
}

fn null_as_empty<'de, D, T>(json: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::deserialize(json).map(Option::unwrap_or_default)
}
