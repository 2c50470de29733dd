//! Weighs the stored policies against the facts.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::condition::Condition;
use super::decision::Decision;
use super::endpoint::{Endpoint, Family, KnownLabels};
use super::facts::{Facts, Pod};
use super::form::{Direction, Policy, Section};
use super::kinds::{KINDS, Kind};
use super::tally::{Origin, Place, Tally};
use super::truth::{Doubt, Truth};

/// The objects that the watches hold. Cluster-wide ones are in the namespace "". A kind that the
/// cluster does not have has no objects and no gap.
pub trait Store {
    /// The namespaces in which a kind has objects, each once.
    fn namespaces(&self, kind: &Kind) -> Vec<String>;

    /// Calls `visit` with the name and policy of each of a namespace's objects.
    fn each(&self, kind: &Kind, namespace: &str, visit: &mut dyn FnMut(&str, Policy));

    /// Why some of a kind's objects in a namespace, or with `None` in any, may be missing or
    /// outdated. It is a clause, such as "we may not list tiers.crd.antrea.io".
    fn gap(&self, kind: &Kind, namespace: Option<&str>) -> Option<String>;
}

/// Whether each of this node's pods may ask cluster DNS, at every backend.
pub fn decide(store: &dyn Store, facts: &Facts, pods: &[Pod]) -> Vec<Decision> {
    let clients: Vec<_> = pods.iter().map(Endpoint::pod).collect();
    weigh(store, facts, &clients)
}

/// Whether a pod may ask whatever its namespace, labels and addresses are. This reads every policy.
pub fn allows_any_pod(store: &dyn Store, facts: &Facts) -> bool {
    let namespaces: BTreeSet<_> = KINDS
        .iter()
        .flat_map(|kind| store.namespaces(kind))
        .collect();
    let known = namespaces.iter().map(|name| Some(name.as_str()));
    let clients: Vec<_> = known.chain([None]).map(Endpoint::any_pod).collect();
    KINDS.iter().all(|kind| store.gap(kind, None).is_none())
        && weigh(store, facts, &clients)
            .iter()
            .all(Decision::is_served)
}

/// Whether the host's own processes may be served at the ClusterIP.
pub fn decide_for_host(store: &dyn Store, facts: &Facts) -> Decision {
    let mut host = Endpoint::other(None, true);
    host.node_labels = KnownLabels::all(facts.node_labels.as_ref());
    weigh(store, facts, &[host])
        .into_iter()
        .fold(Decision::default(), Decision::and)
}

fn holds(condition: &Condition, at: &Endpoint, family: Family) -> Truth {
    let each = |part| holds(part, at, family);
    match condition {
        Condition::Always => Truth::Yes,
        Condition::Never => Truth::No,
        Condition::Unknown(doubt) => Truth::Maybe(*doubt),
        Condition::All(parts) => Truth::all(parts.iter().map(each)),
        Condition::Any(parts) => Truth::any(parts.iter().map(each)),
        Condition::Not(part) => !each(part),
        Condition::IsPod => at.is_pod,
        Condition::IsNode => at.is_node,
        Condition::Label(field, comparison) => at.compare(field, comparison),
        Condition::Net(net) => family.is_within(at.ips, net),
        Condition::Ports(first, last) => Truth::known(
            at.port.map(|port| (*first..=*last).contains(&port)),
            Doubt::DnsService,
        ),
        Condition::PortName(name) => {
            Truth::known(at.port_names.map(|names| names.contains(name)), Doubt::Pod)
        }
    }
}

fn weigh(store: &dyn Store, facts: &Facts, clients: &[Endpoint]) -> Vec<Decision> {
    let dns = facts.dns.namespace.as_str();
    let decide = |client: &Endpoint| {
        let mut decision = Decision::default();
        for family in [Family::V4, Family::V6] {
            for server in Endpoint::servers(&facts.dns, family) {
                let mut tally = Tally::default();
                let sides = [
                    (Direction::Egress, client.namespace),
                    (Direction::Ingress, Some(dns)),
                ];
                for (kind, (direction, namespace)) in
                    KINDS.iter().flat_map(|kind| sides.map(|side| (kind, side)))
                {
                    let Some(namespace) = namespace else { continue };
                    if let Some(why) = store.gap(kind, Some(namespace)) {
                        return Decision::unsure(why);
                    }
                    store.each(kind, namespace, &mut |name, policy| {
                        let place = Place {
                            may_isolate: true,
                            ..Place::default()
                        };
                        let origin = Rc::new(Origin {
                            place,
                            object: Some(kind.describe(namespace, name)),
                        });
                        for section in policy
                            .sections
                            .iter()
                            .filter(|s: &&Section| s.direction == direction)
                        {
                            let applies =
                                holds(&section.subject, direction.pick(client, &server), family);
                            let matches = section.rules.iter().map(|rule| {
                                holds(&rule.client, client, family).and(holds(
                                    &rule.server,
                                    &server,
                                    family,
                                ))
                            });
                            if applies.is_possible() {
                                tally.add(&origin, section, applies, matches);
                            }
                        }
                    });
                }
                decision = decision.and(tally.decision());
            }
        }
        decision
    };
    clients.iter().map(decide).collect()
}
