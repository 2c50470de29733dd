//! AdminNetworkPolicy, BaselineAdminNetworkPolicy, and ClusterNetworkPolicy, which replaces both.

use super::kubernetes::is_udp;
use crate::policy::condition::Condition;
use crate::policy::form::{Action, Direction, Policy, Rule, Section, Tier};
use crate::policy::json::{Json, Object, Read};
use crate::policy::kinds::Kind;

/// The words in which the kinds differ.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub allow: &'static str,
    /// Whether rules have `protocols` in place of `ports`.
    pub has_protocols: bool,
}

const V1ALPHA1: Dialect = Dialect {
    allow: "Allow",
    has_protocols: false,
};
const V1ALPHA2: Dialect = Dialect {
    allow: "Accept",
    has_protocols: true,
};

pub fn is_cluster_policy(kind: &Kind) -> bool {
    kind.name == "ClusterNetworkPolicy"
}

pub fn admin_policy(object: Object) -> Read<Policy> {
    let spec = object.spec.only("priority subject egress ingress");
    let place = spec.and_then(|spec| Ok((Tier::Admin, Some(priority(spec)?))));
    policy(object.spec, place, V1ALPHA1)
}

pub fn baseline_policy(object: Object) -> Read<Policy> {
    let spec = object.spec.only("subject egress ingress");
    policy(object.spec, spec.map(|_| (Tier::Baseline, None)), V1ALPHA1)
}

pub fn cluster_policy(object: Object) -> Read<Policy> {
    let mut policy = tiered_policy(object.spec, V1ALPHA2)?;
    let egress = object.spec.get("egress").list()?;
    let peers = egress.iter().flat_map(|rule| rule.get("to").list());
    let has_node_peers = peers.flatten().any(|peer| peer.get("nodes").is_set());
    for section in &mut policy.sections {
        section.has_node_peers = has_node_peers;
    }
    Ok(policy)
}

pub fn tiered_policy(spec: Json, dialect: Dialect) -> Read<Policy> {
    let place = spec
        .only("tier priority subject egress ingress")
        .and_then(|spec| {
            let tier = match spec.get("tier").text()? {
                "Admin" => Tier::Admin,
                "Baseline" => Tier::Baseline,
                _ => return spec.get("tier").unexpected(),
            };
            Ok((tier, Some(priority(spec)?)))
        });
    policy(spec, place, dialect)
}

fn priority(spec: Json) -> Read<f64> {
    let priority = spec.get("priority");
    priority.number()?.map_or_else(|| priority.unexpected(), Ok)
}

fn policy(spec: Json, place: Read<(Tier, Option<f64>)>, dialect: Dialect) -> Read<Policy> {
    let subject = peer(spec.get("subject").only("namespaces pods")?)?;
    let place = match place {
        Ok(place) => place,
        Err(why) => return Ok(Policy::of(Section::leaving(&subject, &why))),
    };
    Ok(Policy::of(Direction::BOTH.map(|direction| {
        let read = |json: Json| rule(direction, json, dialect);
        section(spec, direction, &subject, &place, read)
    })))
}

/// One direction of a policy that has a tier and an order, given how to read each of its rules.
pub fn section(
    spec: Json,
    direction: Direction,
    subject: &Condition,
    (tier, order): &(Tier, Option<f64>),
    read: impl Fn(Json) -> Read<Vec<Rule>>,
) -> Section {
    let rules = spec.get(direction.pick("egress", "ingress")).each(read);
    let section = Section {
        direction,
        subject: subject.clone(),
        tier: tier.clone(),
        order: *order,
        ..Section::default()
    };
    section.with_rules(rules.map(|rules| rules.concat()))
}

fn rule(direction: Direction, rule: Json, dialect: Dialect) -> Read<Vec<Rule>> {
    let peers = direction.pick("to", "from");
    let ports = if dialect.has_protocols {
        "protocols"
    } else {
        "ports"
    };
    rule.only(&format!("name action {peers} {ports}"))?;
    let action = match rule.get("action").text()? {
        "Deny" => Action::Deny,
        "Pass" => Action::Pass,
        word if word == dialect.allow => Action::Allow,
        _ => return rule.get("action").unexpected(),
    };
    let (peers, ports) = (rule.get(peers), rule.get(ports));
    if !peers.is_filled() {
        return peers.unexpected();
    }
    let ports = ports.each(if dialect.has_protocols {
        protocol
    } else {
        port
    })?;
    let peer = Condition::any(peers.each(peer)?);
    let mut rules = vec![Rule::new(
        direction,
        action,
        peer,
        Condition::any_if_listed(ports),
    )];
    if peers.any_has("domainNames") {
        rules.push(Rule::must_see_dns());
    }
    Ok(rules)
}

fn peer(peer: Json) -> Read<Condition> {
    Ok(
        match peer.one_of("namespaces pods nodes networks domainNames")? {
            ("namespaces", selector) => Condition::IsPod.and(selector.namespace_selector()?),
            ("pods", pods) => Condition::all([
                Condition::IsPod,
                (pods
                    .only("namespaceSelector podSelector")?
                    .get("namespaceSelector"))
                .namespace_selector()?,
                pods.get("podSelector").pod_selector()?,
            ]),
            ("nodes", selector) => selector.node_selector()?,
            ("networks", nets) => Condition::any(nets.nets()?),
            _ => Condition::Never,
        },
    )
}

fn port(port: Json) -> Read<Condition> {
    match port.one_of("portNumber portRange namedPort")? {
        ("portNumber", it) => {
            let number = it.only("protocol port")?.get("port").port()?;
            Ok(is_udp(it.get("protocol"))?.and(Condition::Ports(number, number)))
        }
        ("portRange", it) => {
            Ok(is_udp(it.get("protocol"))?.and(range(it.only("protocol start end")?)?))
        }
        (_, name) => Ok(Condition::PortName(name.text()?.to_owned())),
    }
}

fn protocol(protocol: Json) -> Read<Condition> {
    match protocol.one_of("udp tcp sctp destinationNamedPort")? {
        ("udp", udp) => {
            let port = udp.only("destinationPort")?.get("destinationPort");
            let ports = port.if_set(|port| match port.one_of("number range")? {
                ("number", number) => Ok(Condition::Ports(number.port()?, number.port()?)),
                (_, it) => range(it.only("start end")?),
            });
            Ok(ports?.unwrap_or(Condition::Always))
        }
        ("destinationNamedPort", name) => Ok(Condition::PortName(name.text()?.to_owned())),
        _ => Ok(Condition::Never),
    }
}

fn range(range: Json) -> Read<Condition> {
    Ok(Condition::Ports(
        range.get("start").port()?,
        range.get("end").port()?,
    ))
}
