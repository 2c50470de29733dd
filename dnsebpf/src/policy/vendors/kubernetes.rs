//! NetworkPolicy, and the parts of it that other vendors' kinds borrow.

use crate::policy::condition::Condition;
use crate::policy::enforcer::Enforcer;
use crate::policy::form::{Action, Direction, Policy, Rule, Section};
use crate::policy::json::{Json, Object, Read};
use crate::policy::kinds::{Kind, Vendor};
use crate::policy::truth::Truth;

/// The order and the meaning that Kubernetes specifies, for a CNI that we do not know.
pub struct Standard;

impl Enforcer for Standard {
    fn enforces(&self, kind: &Kind) -> Truth {
        matches!(kind.vendor, Vendor::Kubernetes | Vendor::Admin).into()
    }
}

pub fn network_policy(object: Object) -> Read<Policy> {
    policy(object, |direction, json| {
        Ok(vec![rule(object, direction, json, "")?])
    })
}

/// Reads the spec of a NetworkPolicy, given how to read each of its rules.
pub fn policy(object: Object, read: impl Fn(Direction, Json) -> Read<Vec<Rule>>) -> Read<Policy> {
    let spec = object.spec;
    let subject = spec.get("podSelector").pod_selector()?;
    let types = policy_types(spec.get("policyTypes"))?;
    let has_unknown_field = spec.only("podSelector policyTypes egress ingress").err();
    let sections = object.directions().map(|direction| {
        let rules = spec.get(direction.pick("egress", "ingress"));
        let isolates = match types.is_empty() {
            true => direction == Direction::Ingress || rules.is_filled(),
            false => types.contains(&direction),
        };
        let section = Section {
            direction,
            subject: subject.clone(),
            isolates,
            unread: has_unknown_field.clone(),
            ..Section::default()
        };
        match isolates {
            true => section.with_rules(
                rules
                    .each(|json| read(direction, json))
                    .map(|it| it.concat()),
            ),
            false => section,
        }
    });
    Ok(Policy::of(sections))
}

pub fn policy_types(types: Json) -> Read<Vec<Direction>> {
    types.each(|name| match name.text()? {
        "Egress" => Ok(Direction::Egress),
        "Ingress" => Ok(Direction::Ingress),
        _ => name.unexpected(),
    })
}

/// A peer may instead have the field `outside`, for something that is not in the cluster.
pub fn rule(object: Object, direction: Direction, rule: Json, outside: &str) -> Read<Rule> {
    rule.only(direction.pick("to ports", "from ports"))?;
    let peers = rule.get(direction.pick("to", "from")).each(|json| {
        if !outside.is_empty() && json.one_of(outside).is_ok() {
            return Ok(Condition::Never);
        }
        json.only("podSelector namespaceSelector ipBlock")?;
        peer(object, json)
    })?;
    let ports = (rule.get("ports")).each(|json| port(json.only("protocol port endPort")?))?;
    let [peer, port] = [peers, ports].map(Condition::any_if_listed);
    Ok(Rule::new(direction, Action::Allow, peer, port))
}

/// Reads `ipBlock`, or else `podSelector` and `namespaceSelector`.
pub fn peer(object: Object, peer: Json) -> Read<Condition> {
    let (pods, namespaces) = (peer.get("podSelector"), peer.get("namespaceSelector"));
    let block = peer.get("ipBlock");
    match (block.is_set(), pods.is_set() || namespaces.is_set()) {
        (true, false) => ip_block(block),
        (false, true) => Ok(Condition::all([
            Condition::IsPod,
            (namespaces.if_set(Json::namespace_selector)?).unwrap_or(object.own_namespace()),
            pods.pod_selector()?,
        ])),
        _ => peer.unexpected(),
    }
}

pub fn ip_block(block: Json) -> Read<Condition> {
    let net = block.only("cidr except")?.get("cidr").net()?;
    Ok(Condition::Net(net).and(!Condition::any(block.get("except").nets()?)))
}

/// Reads `protocol`, `port` and `endPort`.
pub fn port(json: Json) -> Read<Condition> {
    let port = json.get("port");
    let ports = match port.text() {
        Ok("") => Condition::Always,
        Ok(name) => Condition::PortName(name.to_owned()),
        Err(_) => {
            let last = json.get("endPort").if_set(Json::port)?;
            Condition::Ports(port.port()?, last.unwrap_or(port.port()?))
        }
    };
    Ok(is_udp(json.get("protocol"))?.and(ports))
}

/// Only UDP is checked, since resolvers try it first. No protocol means TCP.
pub fn is_udp(protocol: Json) -> Read<Condition> {
    match protocol.text()? {
        "UDP" => Ok(Condition::Always),
        "" | "TCP" | "SCTP" => Ok(Condition::Never),
        _ => protocol.unexpected(),
    }
}
