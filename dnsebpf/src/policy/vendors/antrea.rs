//! Antrea's own policies, with their tiers and groups.

use std::collections::BTreeMap;

use super::{admin, kubernetes};
use crate::policy::condition::{Condition, Field, NAMESPACE_NAME_LABEL};
use crate::policy::endpoint::{Context, Endpoint};
use crate::policy::enforcer::{Enforcer, standard_place};
use crate::policy::form::{Action, Definition, Direction, Policy, Rule, Section, Tier, TierSpec};
use crate::policy::json::{Json, Object, Read};
use crate::policy::kinds::{Kind, Vendor};
use crate::policy::store::{Source, Store, each_definition};
use crate::policy::tally::{Place, Rank};
use crate::policy::truth::{Doubt, Truth};

/// The priorities of the tiers that Antrea makes, and that nobody may change.
const STATIC_TIERS: [(&str, f64); 6] = [
    ("emergency", 50.0),
    ("securityops", 100.0),
    ("networkops", 150.0),
    ("platform", 200.0),
    ("application", 250.0),
    ("baseline", BASELINE),
];
const BASELINE: f64 = 253.0;
/// The priorities at which it puts the kinds of policy.networking.k8s.io.
const CLUSTER_POLICY: f64 = 220.0;
const ADMIN_POLICY: f64 = 251.0;
const BASELINE_POLICY: f64 = 254.0;

/// A group may have children, but those may not.
const MAX_GROUP_DEPTH: usize = 2;
/// Each such peer takes a copy of its rule.
const MAX_RELATIVE_PEERS: usize = 8;

pub struct Antrea {
    tiers: BTreeMap<String, f64>,
    /// By namespace and then by name.
    groups: BTreeMap<String, BTreeMap<String, Condition>>,
}

impl Antrea {
    pub fn new(store: &dyn Store) -> Self {
        let mut tiers = BTreeMap::new();
        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        let kinds = Vendor::Antrea.supporting_kinds();
        each_definition(store, kinds, |source, definition| match definition {
            Ok(Definition::Tier(tier)) => {
                tiers.extend(tier.order.map(|it| (source.name.to_owned(), it)))
            }
            Ok(Definition::Group(members)) => {
                let own = groups.entry(source.namespace.to_owned()).or_default();
                own.insert(source.name.to_owned(), members);
            }
            _ => {}
        });
        tiers.extend(STATIC_TIERS.map(|(name, priority)| (name.to_owned(), priority)));
        Self { tiers, groups }
    }

    fn test_at_depth(
        &self,
        leaf: &Condition,
        at: &Endpoint,
        context: Context,
        depth: usize,
    ) -> Truth {
        let Condition::Group(namespace, name) = leaf else {
            return at.test(leaf, context);
        };
        match self.groups.get(namespace).and_then(|own| own.get(name)) {
            Some(members) if depth < MAX_GROUP_DEPTH => members.holds(context.meter, &|leaf| {
                self.test_at_depth(leaf, at, context, depth + 1)
            }),
            _ => Truth::Maybe(Doubt::Reference),
        }
    }
}

impl Enforcer for Antrea {
    fn enforces(&self, kind: &Kind) -> Truth {
        match kind.vendor {
            // A feature gate decides.
            Vendor::Admin => Truth::Maybe(Doubt::Implementation),
            vendor => matches!(vendor, Vendor::Kubernetes | Vendor::Antrea).into(),
        }
    }

    /// Pass skips all that comes before NetworkPolicy, so for the tally that is one tier.
    fn place(&self, source: Source, section: &Section) -> Result<Place, &'static str> {
        let priority = match &section.tier {
            Tier::Default => return Ok(standard_place(section)),
            Tier::Admin if admin::is_cluster_policy(source.kind) => CLUSTER_POLICY,
            Tier::Admin => ADMIN_POLICY,
            Tier::Baseline => BASELINE_POLICY,
            Tier::Named(name) => *self.tiers.get(name).ok_or("its tier is not known")?,
        };
        let tier = if priority < BASELINE {
            Tier::Admin
        } else {
            Tier::Baseline
        };
        Ok(Place {
            rank: Rank {
                numbers: [priority, section.order.unwrap_or(f64::INFINITY)],
                ..Rank::default()
            },
            ..standard_place(&Section {
                tier,
                ..Section::default()
            })
        })
    }

    fn test(&self, leaf: &Condition, at: &Endpoint, context: Context) -> Truth {
        self.test_at_depth(leaf, at, context, 0)
    }

    fn definitions(&self) -> Vec<&Condition> {
        self.groups.values().flat_map(BTreeMap::values).collect()
    }
}

pub fn tier(object: Object) -> Read<Policy> {
    let spec = object.spec.only("priority description")?;
    let (order, isolates) = (spec.get("priority").number()?, false);
    Ok(Policy::defining(Definition::Tier(TierSpec {
        order,
        isolates,
    })))
}

pub fn group(object: Object) -> Read<Policy> {
    let spec = object.spec;
    let members = match spec.one_of("ipBlocks serviceReference childGroups") {
        Ok(("ipBlocks", blocks)) => Condition::any(blocks.each(kubernetes::ip_block)?),
        Ok(("childGroups", names)) => Condition::any(names.each(|name| reference(object, name))?),
        Ok((_, service)) => {
            let (namespace, name) = object.namespaced_name(service.only("name namespace")?)?;
            // A client may be a backend of any Service of its namespace.
            let backends = Field::Service
                .is(name)
                .or(Condition::Unknown(Doubt::Reference));
            Condition::all([Condition::IsPod, Field::Namespace.is(namespace), backends])
        }
        Err(_) => endpoints(
            object,
            spec.only("podSelector namespaceSelector nodeSelector externalEntitySelector")?,
        )?,
    };
    Ok(Policy::defining(Definition::Group(members)))
}

pub fn policy(object: Object) -> Read<Policy> {
    let spec = object.spec;
    let mut subjects = applied_to(object, spec)?;
    for rules in ["egress", "ingress"] {
        subjects.extend(
            spec.get(rules)
                .each(|rule| applied_to(object, rule))?
                .concat(),
        );
    }
    subjects.dedup();
    let subject = Condition::any_if_listed(subjects);
    let sections = || {
        spec.only("tier priority appliedTo egress ingress")?;
        let tier = Tier::Named(match spec.get("tier").text()? {
            "" => "application".to_owned(),
            name => name.to_lowercase(),
        });
        let order = Some(spec.get("priority").number()?.unwrap_or_default());
        let place = (tier, order);
        let section = |direction| {
            let read = |json: Json| rule(object, direction, json);
            admin::section(spec, direction, &subject, &place, read)
        };
        Read::Ok(object.directions().map(section).collect())
    };
    Ok(Policy::of(
        sections().unwrap_or_else(|why| Section::leaving(&subject, &why)),
    ))
}

fn applied_to(object: Object, holder: Json) -> Read<Vec<Condition>> {
    holder.get("appliedTo").each(|json| {
        // This governs what comes to a NodePort from outside.
        if json.one_of("service").is_ok() {
            return Ok(Condition::Never);
        }
        let known = "podSelector namespaceSelector externalEntitySelector group serviceAccount nodeSelector";
        endpoints(object, json.only(known)?)
    })
}

fn rule(object: Object, direction: Direction, rule: Json) -> Read<Vec<Rule>> {
    let known = "name action appliedTo ports protocols l7Protocols enableLogging logLabel";
    rule.only(&format!(
        "{known} {}",
        direction.pick("to toServices", "from")
    ))?;
    let action = match rule.get("action").text()? {
        // What is neither HTTP nor TLS is then dropped.
        "Allow" if rule.get("l7Protocols").is_filled() => Action::Deny,
        "Allow" => Action::Allow,
        "Drop" | "Reject" => Action::Deny,
        "Pass" => Action::Pass,
        _ => return rule.get("action").unexpected(),
    };
    let mut ports = rule.get("ports").each(port)?;
    ports.extend(
        rule.get("protocols")
            .each(|it| it.only("icmp igmp").map(|_| Condition::Never))?,
    );
    let port = Condition::any_if_listed(ports);
    let subject = Condition::any_if_listed(applied_to(object, rule)?);
    let for_subject = |mut rule: Rule| {
        let own = direction.pick(&mut rule.client, &mut rule.server);
        *own = std::mem::take(own).and(subject.clone());
        rule
    };

    let listed = rule.get(direction.pick("to", "from"));
    let mut peers = rule.get("toServices").each(|json| service(object, json))?;
    let mut rules = Vec::new();
    for (peer, shared_labels) in listed.each(|json| peer(object, json))? {
        let Some(keys) = shared_labels else {
            peers.push(peer);
            continue;
        };
        if rules.len() == MAX_RELATIVE_PEERS {
            return Err("a rule has too many peers with `namespaces`".to_owned());
        }
        let mut rule = Rule::new(direction, action, peer, port.clone());
        rule.client = rule.client.and(Condition::all(
            keys.into_iter().map(Condition::SharesNamespaceLabel),
        ));
        rules.push(rule);
    }
    if rules.is_empty() || !peers.is_empty() {
        rules.push(Rule::new(
            direction,
            action,
            Condition::any_if_listed(peers),
            port,
        ));
    }
    if listed.any_has("fqdn") {
        rules.push(Rule::must_see_dns());
    }
    Ok(rules.into_iter().map(for_subject).collect())
}

/// Comes with the labels on which the two ends' namespaces must agree, if the peer is relative.
fn peer(object: Object, peer: Json) -> Read<(Condition, Option<Vec<String>>)> {
    if peer.get("namespaces").is_set() {
        let pods = peer
            .only("namespaces podSelector")?
            .get("podSelector")
            .pod_selector()?;
        let keys = match peer.get("namespaces").one_of("match sameLabels")? {
            ("sameLabels", keys) if keys.is_filled() => keys.texts()?,
            ("match", it) if it.text()? == "Self" => vec![NAMESPACE_NAME_LABEL.to_owned()],
            (_, other) => return other.unexpected(),
        };
        return Ok((Condition::IsPod.and(pods), Some(keys)));
    }
    let condition = match peer.one_of("ipBlock fqdn") {
        Ok(("ipBlock", block)) => kubernetes::ip_block(block)?,
        Ok(_) => Condition::Never,
        Err(_) => {
            // The other clusters of a set add no client and no server.
            is_local(peer.get("scope"))?;
            let known = "podSelector namespaceSelector externalEntitySelector group serviceAccount nodeSelector scope";
            endpoints(object, peer.only(known)?)?
        }
    };
    Ok((condition, None))
}

fn endpoints(object: Object, json: Json) -> Read<Condition> {
    if json.get("group").is_filled() {
        reference(object, json.get("group"))
    } else if json.get("serviceAccount").is_set() {
        let (namespace, name) =
            object.namespaced_name(json.get("serviceAccount").only("name namespace")?)?;
        Ok(Condition::all([
            Condition::IsPod,
            Field::Namespace.is(namespace),
            Field::Account.is(name),
        ]))
    } else if json.get("nodeSelector").is_set() {
        json.get("nodeSelector").node_selector()
    } else if json.get("externalEntitySelector").is_set() {
        Ok(Condition::all([
            !Condition::IsPod,
            !Condition::IsNode,
            Condition::Unknown(Doubt::Reference),
        ]))
    } else {
        kubernetes::peer(object, json)
    }
}

/// A cluster-wide object refers to ClusterGroups, and any other to Groups of its own namespace.
fn reference(object: Object, name: Json) -> Read<Condition> {
    let namespace = object.namespace.unwrap_or_default();
    Ok(Condition::Group(
        namespace.to_owned(),
        name.text()?.to_owned(),
    ))
}

/// This matches the ClusterIP, so no other Service can stand for cluster DNS's.
fn service(object: Object, service: Json) -> Read<Condition> {
    let (namespace, name) = object.namespaced_name(service.only("name namespace scope")?)?;
    let is_in_dns_namespace =
        is_local(service.get("scope"))? && namespace == object.scope.dns_namespace;
    Ok(Condition::from(is_in_dns_namespace).and(Field::Service.is(name)))
}

fn is_local(scope: Json) -> Read<bool> {
    match scope.text()? {
        "" | "Cluster" => Ok(true),
        "ClusterSet" => Ok(false),
        _ => scope.unexpected(),
    }
}

fn port(port: Json) -> Read<Condition> {
    let destination =
        kubernetes::port(port.only("protocol port endPort sourcePort sourceEndPort")?)?;
    Ok(match port.get("sourcePort").is_set() {
        true => destination.and(Condition::Unknown(Doubt::SourcePort)),
        false => destination,
    })
}
