//! The network policy agent of AWS's VPC CNI, and security groups for pods.

use super::admin::{self, Dialect};
use super::kubernetes;
use crate::policy::condition::{Condition, Field};
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, Endpoint, KnownLabels};
use crate::policy::enforcer::Enforcer;
use crate::policy::facts::{Facts, Labels};
use crate::policy::form::{Action, Definition, Direction, Policy, Rule, Section};
use crate::policy::json::{Object, Read};
use crate::policy::kinds::{Kind, Vendor};
use crate::policy::store::{Store, each_definition};
use crate::policy::truth::{Doubt, Truth};

const NODE_CLASS_LABEL: &str = "eks.amazonaws.com/nodeclass";
const STRICT_MODE: &str = "DaemonSet aws-node (NETWORK_POLICY_ENFORCING_MODE)";

pub struct Aws {
    /// Whether pods are denied what no policy allows, and what says so.
    strictness: (Truth, String),
}

impl Aws {
    pub fn new(store: &dyn Store, facts: &Facts) -> Self {
        let node = facts.node_labels.as_ref();
        let is_strict = match facts.cnis.aws.as_ref().map(|agent| agent.is_strict) {
            None => Truth::No,
            // In Auto Mode the agent has no Pod with settings, and the node's class decides.
            Some(None) if node.is_some_and(|it| it.contains_key(NODE_CLASS_LABEL)) => Truth::No,
            Some(is_strict) => Truth::known(is_strict, Doubt::Implementation),
        };
        let mut strictness = (is_strict, STRICT_MODE.to_owned());
        let classes = Vendor::Aws.supporting_kinds();
        each_definition(store, classes, |class, definition| {
            let is_named = |labels: &Labels| {
                labels
                    .get(NODE_CLASS_LABEL)
                    .is_some_and(|it| it == class.name)
            };
            let denies = definition.map_or(Truth::Maybe(Doubt::Implementation), |_| Truth::Yes);
            let is_strict = denies.and(Truth::known(node.map(is_named), Doubt::NodeLabels));
            if is_strict > strictness.0 {
                strictness = (is_strict, class.describe());
            }
        });
        Self { strictness }
    }

    /// A strict class shows that the agent runs, even if it was not detected.
    pub fn is_strict(&self) -> Truth {
        self.strictness.0
    }
}

impl Enforcer for Aws {
    fn enforces(&self, kind: &Kind) -> Truth {
        match kind.vendor {
            Vendor::Admin => Truth::Maybe(Doubt::Implementation),
            Vendor::Aws => (!is_enforced_by_ec2(kind)).into(),
            vendor => (vendor == Vendor::Kubernetes).into(),
        }
    }

    /// The agent sees a query before kube-proxy does, so it is going to the ClusterIP. A rule that
    /// selects pods covers that address if it would select a pod labelled with the Service's selector.
    fn reaches(
        &self,
        direction: Direction,
        condition: &Condition,
        server: &Endpoint,
        context: Context,
    ) -> Truth {
        if direction == Direction::Ingress {
            return server.holds(condition, context);
        }
        let service = Endpoint {
            labels: match context.dns.name.is_empty() {
                true => KnownLabels::all(None),
                false => KnownLabels::all(Some(&context.dns.selector)),
            },
            ..*server
        };
        let as_service = |is_pod| {
            condition.holds(context.meter, &|leaf| match *leaf {
                Condition::IsPod => is_pod,
                Condition::Net(_) => Truth::No,
                // Only the first port of a range is looked up among the Service's targets.
                Condition::Ports(first, _) => {
                    service.test(&Condition::Ports(first, first), context)
                }
                _ => service.test(leaf, context),
            })
        };
        let by_selector = match as_service(Truth::Yes) {
            Truth::No => Truth::No,
            truth => truth.and(!as_service(Truth::No)),
        };
        by_selector.or(Endpoint::cluster_ip(context.dns).holds(condition, context))
    }

    fn by_default(&self, _: Direction, subject: &Endpoint) -> Decision {
        Decision::denied_if(self.strictness.0.and(subject.is_pod), &self.strictness.1)
    }
}

pub fn is_enforced_by_ec2(kind: &Kind) -> bool {
    kind.name == "SecurityGroupPolicy"
}

pub fn application_policy(object: Object) -> Read<Policy> {
    kubernetes::policy(object, |direction, json| {
        let mut rules = vec![kubernetes::rule(object, direction, json, "domainNames")?];
        if json.get("to").any_has("domainNames") {
            rules.push(Rule::must_see_dns());
        }
        Ok(rules)
    })
}

/// The agent does not keep the order of a policy's rules. At one priority it takes Deny before
/// Accept, and Accept before Pass.
pub fn cluster_policy(object: Object) -> Read<Policy> {
    let dialect = Dialect {
        allow: "Accept",
        has_protocols: false,
    };
    let mut policy = admin::tiered_policy(object.spec, dialect)?;
    for section in &mut policy.sections {
        (section.rules)
            .sort_by_key(|rule| (rule.action != Action::Deny, rule.action != Action::Allow));
    }
    Ok(policy)
}

pub fn security_group_policy(object: Object) -> Read<Policy> {
    let spec = object
        .spec
        .only("podSelector serviceAccountSelector securityGroups")?;
    let accounts = spec.get("serviceAccountSelector");
    let accounts = accounts.selector(|key| Field::AccountLabel(key.to_owned()))?;
    let subject = spec.get("podSelector").pod_selector()?.and(accounts);
    let why = "the rules of its security groups are in EC2";
    Ok(Policy::of(Section::leaving(&subject, why)))
}

/// The other fields of a NodeClass describe machines.
pub fn node_class(object: Object) -> Read<Policy> {
    let mode = object.spec.get("networkPolicy");
    match mode.text()? {
        "" | "DefaultAllow" => Ok(Policy::default()),
        "DefaultDeny" => Ok(Policy::defining(Definition::StrictNodes)),
        _ => mode.unexpected(),
    }
}
