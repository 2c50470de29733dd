//! Cilium: its settings, and how it sees labels and addresses.

mod identity;
mod read;
mod redirect;

pub use read::policy;
pub use redirect::{Redirect, redirect, redirects};

use self::identity::LabelFilter;
use super::admin;
use crate::policy::condition::{Condition, Field};
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, Endpoint};
use crate::policy::enforcer::{Enforcer, standard_place};
use crate::policy::facts::{self, Labels};
use crate::policy::form::{Direction, Section};
use crate::policy::json::shortened;
use crate::policy::kinds::{Kind, Vendor};
use crate::policy::store::Source;
use crate::policy::tally::Place;
use crate::policy::truth::{Doubt, Truth};

const CONFIG: &str = "ConfigMap cilium-config";

// The keys of that ConfigMap.
const CLUSTER_NAME: &str = "cluster-name";
const CLUSTERWIDE_POLICY: &str = "enable-cilium-clusterwide-network-policy";
const CILIUM_POLICY: &str = "enable-cilium-network-policy";
const HOST_FIREWALL: &str = "enable-host-firewall";
const CLUSTER_POLICY: &str = "enable-k8s-cluster-network-policy";
const NETWORK_POLICY: &str = "enable-k8s-networkpolicy";
const L7_PROXY: &str = "enable-l7-proxy";
const NODE_LABELS: &str = "enable-node-selector-labels";
const NON_DEFAULT_DENY: &str = "enable-non-default-deny-policies";
const ENFORCEMENT_MODE: &str = "enable-policy";
const LABELS_FILE: &str = "label-prefix-file";
const LABELS: &str = "labels";
const CIDR_MATCH_MODE: &str = "policy-cidr-match-mode";
const POLICY_FILES: &str = "static-cnp-path";

/// The settings that bear on policy, with their defaults. Audit mode is not among them: it logs what
/// would be denied, so Cilium must see that too.
const SETTINGS: [(&str, &str); 14] = [
    (CLUSTER_NAME, "default"),
    (CLUSTERWIDE_POLICY, "true"),
    (CILIUM_POLICY, "true"),
    (HOST_FIREWALL, ""),
    (CLUSTER_POLICY, "false"),
    (NETWORK_POLICY, "true"),
    (L7_PROXY, "true"),
    (NODE_LABELS, "false"),
    (NON_DEFAULT_DENY, "true"),
    (ENFORCEMENT_MODE, "default"),
    (LABELS_FILE, ""),
    (LABELS, ""),
    (CIDR_MATCH_MODE, ""),
    (POLICY_FILES, ""),
];

/// The labels that Cilium gives every pod.
const NAMESPACE_LABEL: &str = "io.kubernetes.pod.namespace";
const OWN_LABELS: &str = "io.cilium.k8s.";
const NAMESPACE_LABELS: &str = "io.cilium.k8s.namespace.labels.";
const ACCOUNT_LABEL: &str = "io.cilium.k8s.policy.serviceaccount";
const CLUSTER_LABEL: &str = "io.cilium.k8s.policy.cluster";

pub fn is_setting(key: &str) -> bool {
    SETTINGS.iter().any(|(name, _)| *name == key)
}

pub struct Cilium {
    settings: Labels,
    labels: LabelFilter,
    cidrs_match_pods: bool,
    cidrs_match_nodes: bool,
    has_host_firewall: bool,
}

impl Cilium {
    /// A Cilium that was not detected is taken to have the defaults, and a name that is not known.
    pub fn new(detected: Option<&facts::Cilium>) -> Result<Self, Decision> {
        let unsure = |why: &str| Decision::unsure(why).about(CONFIG);
        let mut settings =
            Labels::from(SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())));
        if let Some(cilium) = detected {
            let given = cilium
                .settings
                .as_ref()
                .ok_or_else(|| unsure("Cilium's settings are not known"))?;
            for (key, value) in given.iter().filter(|(_, value)| !value.trim().is_empty()) {
                let value = normalised(key, value.trim()).ok_or_else(|| {
                    unsure(&format!("`{key}: {}` is not understood", shortened(value)))
                })?;
                settings.insert(key.clone(), value);
            }
        }
        if detected.is_none() {
            settings.remove(CLUSTER_NAME);
        }
        if !settings[POLICY_FILES].is_empty() {
            return Err(unsure("Cilium reads policies from files too"));
        }
        let match_mode = &settings[CIDR_MATCH_MODE];
        Ok(Self {
            labels: LabelFilter::new(&settings[LABELS], !settings[LABELS_FILE].is_empty()),
            cidrs_match_pods: match_mode.contains("pods"),
            cidrs_match_nodes: match_mode.contains("nodes"),
            // Most installs do not name it. A host policy then shows that it is meant to be on.
            has_host_firewall: settings[HOST_FIREWALL] != "false",
            settings,
        })
    }

    fn is_on(&self, setting: &str) -> bool {
        self.settings[setting] == "true"
    }

    /// Pods and nodes have identities, and a CIDR matches only what has none. Versions differ in what
    /// they make of the setting that changes this.
    fn has_cidr(&self, at: &Endpoint) -> Truth {
        let if_set = |is_set: bool| Truth::from(is_set).and(Truth::Maybe(Doubt::Implementation));
        match at.is_node {
            Truth::Yes => if_set(self.cidrs_match_nodes),
            is_node => (!is_node).and((!at.is_pod).or(if_set(self.cidrs_match_pods))),
        }
    }
}

/// `None` if Cilium's reading of the value is not known.
fn normalised(key: &str, value: &str) -> Option<String> {
    let lower = value.to_lowercase();
    match (key, lower.as_str()) {
        (ENFORCEMENT_MODE, "default" | "always" | "never") => Some(lower),
        (ENFORCEMENT_MODE, _) => None,
        _ if !key.starts_with("enable-") || !is_setting(key) => Some(value.to_owned()),
        (_, "true" | "t" | "1") => Some("true".to_owned()),
        (_, "false" | "f" | "0") => Some("false".to_owned()),
        _ => None,
    }
}

impl Enforcer for Cilium {
    fn enforces(&self, kind: &Kind) -> Truth {
        let truth = match kind.vendor {
            Vendor::Kubernetes => self.is_on(NETWORK_POLICY).into(),
            Vendor::Cilium if kind.is_namespaced => self.is_on(CILIUM_POLICY).into(),
            Vendor::Cilium => self.is_on(CLUSTERWIDE_POLICY).into(),
            Vendor::Admin if admin::is_cluster_policy(kind) && self.is_on(CLUSTER_POLICY) => {
                Truth::Yes
            }
            Vendor::Admin => Truth::Maybe(Doubt::Implementation),
            _ => Truth::No,
        };
        truth.and((self.settings[ENFORCEMENT_MODE] != "never").into())
    }

    fn place(&self, _: Source, section: &Section) -> Result<Place, &'static str> {
        if section.has_node_peers && self.is_on(CLUSTER_POLICY) && !self.is_on(NODE_LABELS) {
            return Err("Cilium drops a policy with `nodes` unless node selector labels are on");
        }
        let mut place = standard_place(section);
        place.isolates &= !(section.waives_isolation && self.is_on(NON_DEFAULT_DENY));
        Ok(place)
    }

    fn test(&self, leaf: &Condition, at: &Endpoint, context: Context) -> Truth {
        match leaf {
            Condition::Net(_) => self.has_cidr(at).and(at.test(leaf, context)),
            Condition::Label(Field::Setting(key), comparison) => {
                let holds = self
                    .settings
                    .get(key)
                    .map(|it| comparison.holds_for(Some(it)));
                Truth::known(holds, Doubt::Implementation)
            }
            // Cilium gives pods labels of its own, which even a NetworkPolicy can test.
            Condition::Label(Field::PodLabel(key), _)
                if key == NAMESPACE_LABEL || key.starts_with(OWN_LABELS) =>
            {
                Truth::Maybe(Doubt::IdentityLabel)
            }
            Condition::Label(field, _) => match at.test(leaf, context) {
                Truth::No => Truth::No,
                truth => truth.and(self.labels.keeps(field, context.meter)),
            },
            _ => at.test(leaf, context),
        }
    }

    fn governs(&self, section: &Section, subject: &Endpoint, context: Context) -> Truth {
        let is_filtered = (!subject.is_node).or(self.has_host_firewall.into());
        is_filtered.and(self.holds(&section.subject, subject, context))
    }

    fn by_default(&self, _: Direction, subject: &Endpoint) -> Decision {
        let is_filtered = subject
            .is_pod
            .or(subject.is_node.and(self.is_on(HOST_FIREWALL).into()));
        let is_always = self.settings[ENFORCEMENT_MODE] == "always";
        Decision::denied_if(is_filtered.and(is_always.into()), CONFIG)
    }
}
