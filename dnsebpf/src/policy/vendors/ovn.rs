//! OVN-Kubernetes's EgressFirewall, which governs a namespace's traffic to all but pods.

use super::kubernetes;
use crate::policy::condition::Condition;
use crate::policy::form::{Action, Direction, Policy, Rule, Section};
use crate::policy::json::{Json, Object, Read};

pub fn egress_firewall(object: Object) -> Read<Policy> {
    let rules = object
        .spec
        .only("egress")
        .and_then(|spec| spec.get("egress").each(rule));
    Ok(Policy::of([Section::default().with_rules(rules)]))
}

fn rule(rule: Json) -> Read<Rule> {
    let action = rule.only("type to ports")?.get("type");
    let action = match action.text()? {
        "Allow" => Action::Allow,
        "Deny" => Action::Deny,
        _ => return action.unexpected(),
    };
    let peer = match rule.get("to").one_of("cidrSelector nodeSelector dnsName")? {
        ("cidrSelector", net) => Condition::Net(net.net()?),
        ("nodeSelector", nodes) => nodes.node_selector()?,
        // CoreDNS may be learning the name's addresses from the pods' queries.
        _ => return Ok(Rule::must_see_dns()),
    };
    let ports = rule
        .get("ports")
        .each(|port| kubernetes::port(port.only("protocol port")?))?;
    let peer = peer.and(Condition::IsNode.or(!Condition::IsPod));
    Ok(Rule::new(
        Direction::Egress,
        action,
        peer,
        Condition::any_if_listed(ports),
    ))
}
