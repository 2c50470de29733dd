//! Cuts a policy down to what can bear on DNS, and bounds what is left.

use std::mem::take;
use std::sync::LazyLock;

use ipnet::IpNet;

use super::condition::{Condition, Field};
use super::form::{Definition, Direction, Policy, Section};
use super::json::Object;
use super::truth::Doubt;

/// The most that one object's conditions may add up to, in the steps of [`Condition::size`].
const MAX_SIZE: usize = 4096;
const TOO_LARGE: &str = "it is too large";
/// Of a longer list, such as a feed of hostile addresses, only the private ranges are kept.
const MAX_EXACT_NETS: usize = 256;

/// Where nearly every cluster has its pods and Services.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let nets = "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7".split(' ');
    nets.flat_map(str::parse).collect()
});

pub fn trimmed(mut policy: Policy, object: Object) -> Policy {
    policy.sections.retain_mut(|section| trim(section, object));
    if let Some(
        Definition::Group(list)
        | Definition::NetworkSet {
            addresses: list, ..
        },
    ) = &mut policy.defines
    {
        *list = take(list).rewritten(&without_public_nets);
        if list.size() > MAX_SIZE {
            *list = Condition::Unknown(Doubt::Complexity);
        }
    }
    let is_too_large = |it: &Policy| it.conditions().map(Condition::size).sum::<usize>() > MAX_SIZE;
    if is_too_large(&policy) {
        for section in &mut policy.sections {
            section.rules = Vec::new();
            section.unread = Some(TOO_LARGE.to_owned());
        }
    }
    // Its subjects alone may be too much.
    if is_too_large(&policy) {
        return trimmed(Policy::unread(TOO_LARGE), object);
    }
    policy
}

/// Returns whether the section can still matter.
fn trim(section: &mut Section, object: Object) -> bool {
    let dns = object.scope.dns_namespace.as_str();
    section.rules.retain_mut(|rule| {
        rule.client = take(&mut rule.client).rewritten(&without_public_nets);
        rule.server = within(take(&mut rule.server), Some(dns)).rewritten(&without_public_nets);
        rule.client != Condition::Never && rule.server != Condition::Never
    });
    let can_select = |namespace| within(section.subject.clone(), namespace) != Condition::Never;
    let has_subject = match section.direction {
        Direction::Egress => section.subject != Condition::Never,
        // A node is in no namespace.
        Direction::Ingress => {
            object.can_govern_dns() && (can_select(Some(dns)) || can_select(None))
        }
    };
    has_subject && (section.isolates || !section.rules.is_empty() || section.unread.is_some())
}

/// What is left of a condition once the endpoint's namespace is known.
fn within(condition: Condition, namespace: Option<&str>) -> Condition {
    condition.rewritten(&|part| match part {
        Condition::Label(Field::Namespace, comparison) => comparison.holds_for(namespace).into(),
        part => part,
    })
}

fn without_public_nets(condition: Condition) -> Condition {
    let is_public = |part: &Condition| {
        let overlaps = |a: &IpNet, b: &IpNet| a.contains(b) || b.contains(a);
        matches!(part, Condition::Net(net) if !PRIVATE.iter().any(|it| overlaps(it, net)))
    };
    match condition {
        Condition::Any(mut parts)
            if parts.iter().filter(|it| is_public(it)).count() > MAX_EXACT_NETS =>
        {
            parts.retain(|part| !is_public(part));
            let private = Condition::any(PRIVATE.iter().copied().map(Condition::Net));
            Condition::any(parts).or(Condition::unknown_addresses().and(!private))
        }
        other => other,
    }
}
