//! Tells by its name whether a kind that we cannot read may be a network policy.

use super::kinds::Kind;

/// In these groups and those below them, a kind that we do not know may filter under any name.
const CNI_GROUPS: [&str; 9] = [
    "antrea.io",
    "cilium.io",
    "isovalent.com",
    "networking.k8s.aws",
    "kubeovn.io",
    "nsx.vmware.com",
    "ovn.org",
    "policy.networking.k8s.io",
    "projectcalico.org",
];

/// These groups show, suggest, require or write NetworkPolicies, or manage those of a cloud.
const HARMLESS_GROUPS: [&str; 8] = [
    "cnrm.cloud.google.com",
    "constraints.gatekeeper.sh",
    "controlplane.antrea.io",
    "crossplane.io",
    "kubescape.io",
    "management.cattle.io",
    "network.kubesphere.io",
    "upbound.io",
];

/// Kinds with one of these in their names enforce nothing, or nothing on a pod's way to cluster DNS.
const HARMLESS_WORDS: [&str; 11] = [
    "announcement",
    "bgp",
    "egressgateway",
    "egressnat",
    "encryption",
    "multi-network",
    "qos",
    "sandbox",
    "srv6",
    "staged",
    "tracing",
];

/// Whether a kind that is not in [`super::KINDS`] may be a network policy. If it has objects, the
/// pods that they could govern must be left to the CNI.
pub fn looks_like_policy(group: &str, plural: &str) -> bool {
    let is_under = |domain: &&str| {
        let front = group.strip_suffix(domain);
        front.is_some_and(|front| front.is_empty() || front.ends_with('.'))
    };
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| plural.ends_with(ending));
    let filters = match CNI_GROUPS.iter().any(is_under) {
        true => ends_with(&["policies", "firewalls", "security-groups"]),
        false => ends_with(&["networkpolicies", "egressfirewalls", "fqdnpolicies"]),
    };
    filters
        && Kind::find(group, plural).is_none()
        && !HARMLESS_GROUPS.iter().any(is_under)
        && !HARMLESS_WORDS.iter().any(|word| plural.contains(word))
}
