//! The kinds of object that bear on DNS, and the reader of each.

use serde_json::Value;

use super::form::{Policy, Scope};
use super::json::{Json, Object, Read, shortened};
use super::trim::trimmed;
use super::vendors::{admin, antrea, aws, calico, cilium, gke, kubernetes, ovn};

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

/// Which objects a kind has.
#[derive(Clone, Copy)]
enum Contents {
    Policies,
    ClusterPolicies,
    References,
    ClusterReferences,
}

/// An API group of a vendor, and the versions of it that we can read.
#[derive(Clone, Copy)]
struct Api(Vendor, &'static str, &'static [&'static str]);

const KUBERNETES: Api = Api(Vendor::Kubernetes, "networking.k8s.io", &["v1"]);
const ADMIN: Api = Api(Vendor::Admin, "policy.networking.k8s.io", &["v1alpha1"]);
const CLUSTER: Api = Api(Vendor::Admin, "policy.networking.k8s.io", &["v1alpha2"]);
const CILIUM: Api = Api(Vendor::Cilium, "cilium.io", &["v2"]);
const CALICO_V1: Api = Api(Vendor::Calico, "crd.projectcalico.org", &["v1"]);
const CALICO_V3: Api = Api(Vendor::Calico, "projectcalico.org", &["v3"]);
const ANTREA: Api = Api(Vendor::Antrea, "crd.antrea.io", &["v1beta1"]);
const OVN: Api = Api(Vendor::Ovn, "k8s.ovn.org", &["v1"]);
const GKE: Api = Api(Vendor::Gke, "networking.gke.io", &["v1alpha1", "v1alpha3"]);
const AWS: Api = Api(Vendor::Aws, "networking.k8s.aws", &["v1alpha1"]);
const AWS_VPC: Api = Api(Vendor::Aws, "vpcresources.k8s.aws", &["v1beta1"]);
const EKS: Api = Api(Vendor::Aws, "eks.amazonaws.com", &["v1"]);

#[rustfmt::skip]
pub static KINDS: &[Kind] = {
    use Contents::{ClusterPolicies, ClusterReferences, Policies, References};
    &[
        KUBERNETES.kind("NetworkPolicy", "networkpolicies", Policies, kubernetes::network_policy),
        ADMIN.kind("AdminNetworkPolicy", "adminnetworkpolicies", ClusterPolicies, admin::admin_policy),
        ADMIN.kind("BaselineAdminNetworkPolicy", "baselineadminnetworkpolicies", ClusterPolicies, admin::baseline_policy),
        CLUSTER.kind("ClusterNetworkPolicy", "clusternetworkpolicies", ClusterPolicies, admin::cluster_policy),
        CILIUM.kind("CiliumNetworkPolicy", "ciliumnetworkpolicies", Policies, cilium::policy),
        CILIUM.kind("CiliumClusterwideNetworkPolicy", "ciliumclusterwidenetworkpolicies", ClusterPolicies, cilium::policy),
        CILIUM.kind("CiliumLocalRedirectPolicy", "ciliumlocalredirectpolicies", References, cilium::redirect),
        CALICO_V1.kind("NetworkPolicy", "networkpolicies", Policies, calico::policy),
        CALICO_V1.kind("GlobalNetworkPolicy", "globalnetworkpolicies", ClusterPolicies, calico::policy),
        CALICO_V1.kind("Tier", "tiers", ClusterReferences, calico::tier),
        CALICO_V1.kind("NetworkSet", "networksets", References, calico::network_set),
        CALICO_V1.kind("GlobalNetworkSet", "globalnetworksets", ClusterReferences, calico::network_set),
        CALICO_V1.kind("HostEndpoint", "hostendpoints", ClusterReferences, calico::host_endpoint),
        CALICO_V3.kind("NetworkPolicy", "networkpolicies", Policies, calico::policy),
        CALICO_V3.kind("GlobalNetworkPolicy", "globalnetworkpolicies", ClusterPolicies, calico::policy),
        CALICO_V3.kind("Tier", "tiers", ClusterReferences, calico::tier),
        CALICO_V3.kind("NetworkSet", "networksets", References, calico::network_set),
        CALICO_V3.kind("GlobalNetworkSet", "globalnetworksets", ClusterReferences, calico::network_set),
        CALICO_V3.kind("HostEndpoint", "hostendpoints", ClusterReferences, calico::host_endpoint),
        ANTREA.kind("NetworkPolicy", "networkpolicies", Policies, antrea::policy),
        ANTREA.kind("ClusterNetworkPolicy", "clusternetworkpolicies", ClusterPolicies, antrea::policy),
        ANTREA.kind("Tier", "tiers", ClusterReferences, antrea::tier),
        ANTREA.kind("Group", "groups", References, antrea::group),
        ANTREA.kind("ClusterGroup", "clustergroups", ClusterReferences, antrea::group),
        OVN.kind("EgressFirewall", "egressfirewalls", Policies, ovn::egress_firewall),
        GKE.kind("FQDNNetworkPolicy", "fqdnnetworkpolicies", Policies, gke::fqdn_policy),
        AWS.kind("ApplicationNetworkPolicy", "applicationnetworkpolicies", Policies, aws::application_policy),
        AWS.kind("ClusterNetworkPolicy", "clusternetworkpolicies", ClusterPolicies, aws::cluster_policy),
        AWS_VPC.kind("SecurityGroupPolicy", "securitygrouppolicies", Policies, aws::security_group_policy),
        EKS.kind("NodeClass", "nodeclasses", ClusterReferences, aws::node_class),
    ]
};

impl Vendor {
    pub(super) fn supporting_kinds(self) -> impl Iterator<Item = &'static Kind> {
        (KINDS.iter()).filter(move |kind| kind.vendor == self && kind.is_supporting)
    }
}

impl Api {
    const fn kind(
        self,
        name: &'static str,
        plural: &'static str,
        contents: Contents,
        reader: Reader,
    ) -> Kind {
        Kind {
            vendor: self.0,
            group: self.1,
            name,
            plural,
            versions: self.2,
            is_namespaced: matches!(contents, Contents::Policies | Contents::References),
            is_supporting: matches!(contents, Contents::References | Contents::ClusterReferences),
            reader,
        }
    }
}

impl Kind {
    pub fn find(group: &str, plural: &str) -> Option<&'static Self> {
        KINDS
            .iter()
            .find(|kind| kind.group == group && kind.plural == plural)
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
        version,
        namespace: kind.is_namespaced.then(|| namespace.unwrap_or_default()),
        scope,
    };
    let fields = match kind.vendor {
        Vendor::Cilium => "apiVersion kind metadata spec specs status",
        _ => "apiVersion kind metadata spec status",
    };
    let policy = match kind.versions.contains(&version) {
        true => root.only(fields).and_then(|_| (kind.reader)(object)),
        false => Err(format!("the version {} is not known", shortened(version))),
    };
    let policy = trimmed(policy.unwrap_or_else(|why| Policy::unread(&why)), object);
    (policy != Policy::default()).then_some(policy)
}

/// Whether a group only shows another's objects, and so must not be watched. `is_served` says
/// whether discovery lists a group's plural.
///
/// Calico's API server shows the objects of crd.projectcalico.org as projectcalico.org, filtered by
/// the reader's rights to tiers. Unlike the CRDs that can take its place, it serves `profiles`.
pub fn is_mirror(group: &str, is_served: impl Fn(&str, &str) -> bool) -> bool {
    group == "projectcalico.org" && is_served(group, "profiles")
}
