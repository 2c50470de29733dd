//! One pass over the stored policies, which keeps a tally for each client under each reading.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::condition::Condition;
use super::decision::Decision;
use super::endpoint::{Context, Endpoint, Family};
use super::enforcer::Enforcer;
use super::facts::ClusterDns;
use super::form::{Direction, Section};
use super::kinds::{KINDS, Kind, Vendor};
use super::meter::Meter;
use super::servers::Servers;
use super::store::{Source, Store};
use super::tally::{Origin, Place, Tally};
use super::truth::{Doubt, Truth};

/// What counting a section costs, in the steps of a [`Meter`].
const STEPS_TO_COUNT: usize = 2;

/// One way in which the policies may be enforced. All that are in force must allow a query.
#[derive(Clone)]
pub struct Reading<'a> {
    pub enforcer: Rc<dyn Enforcer + 'a>,
    pub presence: Presence,
    /// Whether the kinds that it may or may not enforce count.
    pub counts_doubtful_kinds: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Certain,
    /// In force, though it does not take the place of the fallback.
    Possible,
    /// In force where this vendor's objects select the client or a server.
    ByObjects(Vendor),
    /// In force unless an object of another reading that has NetworkPolicy allows the query.
    Fallback,
}

pub struct Scan<'a> {
    dns: &'a ClusterDns,
    readings: &'a [Reading<'a>],
    servers: &'a [Servers<'a>],
    /// By reading and batch of servers: whether what the enforcer looks up tells those apart.
    are_divided: Vec<Vec<bool>>,
    states: Vec<ClientState<'a>>,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub endpoint: Endpoint<'a>,
    /// What it may cost. If it needs more, it is left to the CNI.
    pub steps: usize,
}

pub struct Outcome {
    pub decision: Decision,
    pub steps_left: usize,
    /// Whether a policy told servers apart that were weighed as one.
    pub servers_differ: bool,
}

struct ClientState<'a> {
    client: Endpoint<'a>,
    meter: Meter,
    /// Why some policies that could govern it are not known.
    gap: Option<String>,
    servers_differ: bool,
    /// By reading.
    is_in_force: Vec<bool>,
    /// By batch of servers, reading and direction. `None` for a batch that it has no address to ask.
    tallies: Vec<Option<Vec<[Tally; 2]>>>,
}

/// What a section says of some servers, whoever asks.
struct AtServers {
    applies: Truth,
    /// By rule.
    matches: Vec<Truth>,
}

impl Reading<'_> {
    fn counts(&self, kind: &Kind) -> bool {
        match self.enforcer.enforces(kind) {
            Truth::Maybe(_) => self.counts_doubtful_kinds,
            truth => truth == Truth::Yes,
        }
    }

    pub fn has_network_policy(&self) -> bool {
        (KINDS.iter()).any(|kind| kind.vendor == Vendor::Kubernetes && self.counts(kind))
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        dns: &'a ClusterDns,
        readings: &'a [Reading<'a>],
        servers: &'a [Servers<'a>],
        clients: &[Client<'a>],
    ) -> Self {
        let are_divided = |reading: &Reading| {
            let definitions = reading.enforcer.definitions();
            let is_divided =
                |batch: &Servers| definitions.iter().any(|it| batch.are_divided_by(it));
            servers.iter().map(is_divided).collect()
        };
        let state = |given: &Client<'a>| {
            let client = given.endpoint;
            let has_family =
                |batch: &Servers| client.ips.iter().any(|ip| Family::of(ip) == batch.family);
            let may_have_any = !servers.iter().any(has_family);
            let tallies = |batch| {
                let tallies = readings.iter().map(|_| Default::default());
                (may_have_any || has_family(batch)).then(|| tallies.collect())
            };
            let is_in_force = |it: &Reading| !matches!(it.presence, Presence::ByObjects(_));
            ClientState {
                client,
                meter: Meter::new(given.steps),
                gap: None,
                servers_differ: false,
                is_in_force: readings.iter().map(is_in_force).collect(),
                tallies: servers.iter().map(tallies).collect(),
            }
        };
        Self {
            dns,
            readings,
            servers,
            are_divided: readings.iter().map(are_divided).collect(),
            states: clients.iter().map(state).collect(),
        }
    }

    pub fn weigh(mut self, store: &dyn Store) -> Vec<Outcome> {
        let everyone = Vec::from_iter(0..self.states.len());
        let mut by_namespace = BTreeMap::from([(self.dns.namespace.as_str(), Vec::new())]);
        for (index, state) in self.states.iter().enumerate() {
            if let Some(namespace) = state.client.namespace {
                by_namespace.entry(namespace).or_default().push(index);
            }
        }
        // The vendors' own kinds go first, since they put readings in force.
        let mut kinds = Vec::from_iter(KINDS.iter().filter(|kind| !kind.is_supporting));
        kinds.sort_by_key(|kind| matches!(kind.vendor, Vendor::Kubernetes | Vendor::Admin));
        for kind in kinds {
            if !kind.is_namespaced {
                self.add_objects(store, kind, "", [&everyone, &everyone]);
                continue;
            }
            for (namespace, own) in &by_namespace {
                let askers: &[_] = if *namespace == self.dns.namespace {
                    &everyone
                } else {
                    &[]
                };
                self.add_objects(store, kind, namespace, [own, askers]);
            }
        }
        self.states.iter().map(|it| self.outcome(it)).collect()
    }

    /// `clients` are those whom the objects can concern, by direction.
    fn add_objects(
        &mut self,
        store: &dyn Store,
        kind: &Kind,
        namespace: &str,
        clients: [&[usize]; 2],
    ) {
        if let Some(why) = store.gap(kind, Some(namespace)) {
            for index in clients.concat() {
                self.states[index].gap.get_or_insert_with(|| why.clone());
            }
        }
        let readings = (0..self.readings.len()).filter(|&it| self.readings[it].counts(kind));
        let readings = Vec::from_iter(readings);
        store.each(kind, namespace, &mut |name, policy| {
            let source = Source {
                kind,
                namespace,
                name,
            };
            for section in &policy.sections {
                for &reading in &readings {
                    self.add(
                        reading,
                        source,
                        section,
                        clients[section.direction as usize],
                    );
                }
            }
        });
    }

    fn add(&mut self, reading: usize, source: Source, section: &Section, clients: &[usize]) {
        let Reading {
            enforcer, presence, ..
        } = &self.readings[reading];
        let is_own = *presence == Presence::ByObjects(source.kind.vendor);
        let direction = section.direction as usize;
        let concerned = self.concerned(reading, is_own, section, clients);
        let steps_left = concerned
            .iter()
            .map(|&(it, _)| self.states[it].meter.left());
        let Some(steps) = steps_left.max() else {
            return;
        };
        let mut placed = None;
        for (batch, servers) in self.servers.iter().enumerate() {
            if concerned
                .iter()
                .all(|&(it, _)| self.states[it].tallies[batch].is_none())
            {
                continue;
            }
            let meter = Meter::new(steps);
            let at_servers = self.at_servers(reading, batch, source, section, &meter);
            let mut truths = at_servers.matches.iter().chain([&at_servers.applies]);
            let servers_differ = truths.any(|truth| *truth == Truth::Maybe(Doubt::Backend));
            for &(client, applies) in &concerned {
                let state = &mut self.states[client];
                let Some(tallies) = &mut state.tallies[batch] else {
                    continue;
                };
                let applies = applies.and(at_servers.applies);
                let to_count = if applies.is_possible() {
                    STEPS_TO_COUNT
                } else {
                    0
                };
                if !state.meter.spend(steps - meter.left() + to_count) || !applies.is_possible() {
                    continue;
                }
                state.servers_differ |= servers_differ;
                state.is_in_force[reading] = true;
                let (origin, problem) =
                    placed.get_or_insert_with(|| origin(&**enforcer, source, section));
                let tally = &mut tallies[reading][direction];
                if let Some(why) = problem {
                    tally.note_unsure(why, &origin.object);
                    continue;
                }
                let context = Context {
                    dns: self.dns,
                    family: servers.family,
                    meter: &state.meter,
                };
                let rules = section.rules.iter().zip(&at_servers.matches);
                let matches = rules.map(|(rule, &at_servers)| match at_servers {
                    Truth::No => Truth::No,
                    _ => at_servers.and(enforcer.holds(&rule.client, &state.client, context)),
                });
                let allows = tally.add(origin, section, applies, matches);
                tally.has_vendor_allow |= allows && is_own;
            }
        }
    }

    /// The clients that are still being weighed, and whether an egress section governs each.
    fn concerned(
        &self,
        reading: usize,
        is_own: bool,
        section: &Section,
        clients: &[usize],
    ) -> Vec<(usize, Truth)> {
        let mut concerned = Vec::new();
        for &index in clients {
            let state = &self.states[index];
            if state.meter.left() == 0 || !(is_own || state.is_in_force[reading]) {
                continue;
            }
            // No subject goes by its address.
            let context = Context {
                dns: self.dns,
                family: Family::V4,
                meter: &state.meter,
            };
            let applies = match section.direction {
                Direction::Egress => {
                    self.readings[reading]
                        .enforcer
                        .governs(section, &state.client, context)
                }
                Direction::Ingress => Truth::Yes,
            };
            if applies.is_possible() {
                concerned.push((index, applies));
            }
        }
        concerned
    }

    fn at_servers(
        &self,
        reading: usize,
        batch: usize,
        source: Source,
        section: &Section,
        meter: &Meter,
    ) -> AtServers {
        let (enforcer, servers) = (&self.readings[reading].enforcer, &self.servers[batch]);
        let context = Context {
            dns: self.dns,
            family: servers.family,
            meter,
        };
        let applies = match section.direction {
            Direction::Egress => Truth::Yes,
            Direction::Ingress => servers.agree(false, |server| {
                let is_in_scope = server.is_pod.or((!source.kind.is_namespaced).into());
                is_in_scope.and(enforcer.governs(section, server, context))
            }),
        };
        let looks_up =
            |part: &Condition| matches!(part, Condition::Selects(_) | Condition::Group(..));
        let matches = |condition: &Condition| {
            let by_address = servers.are_divided_by(condition)
                || (self.are_divided[reading][batch] && condition.has(&looks_up));
            servers.agree(by_address, |server| {
                enforcer.reaches(section.direction, condition, server, context)
            })
        };
        let rules = section.rules.iter().take_while(|_| applies.is_possible());
        AtServers {
            applies,
            matches: rules.map(|rule| matches(&rule.server)).collect(),
        }
    }

    fn outcome(&self, state: &ClientState) -> Outcome {
        let is_spent = state.meter.left() == 0;
        let spent = is_spent.then_some(Doubt::Complexity.clause());
        if let Some(why) = state.gap.as_deref().or(spent) {
            return Outcome {
                decision: Decision::unsure(why),
                steps_left: 0,
                servers_differ: false,
            };
        }
        let mut decision = Decision::default();
        for (servers, tallies) in self.servers.iter().zip(&state.tallies) {
            let Some(tallies) = tallies else { continue };
            for direction in Direction::BOTH {
                let subjects =
                    direction.pick(std::slice::from_ref(&state.client), servers.samples());
                decision = decision.and(self.decision(state, tallies, direction, subjects));
            }
        }
        Outcome {
            decision,
            steps_left: state.meter.left(),
            servers_differ: state.servers_differ,
        }
    }

    fn decision(
        &self,
        state: &ClientState,
        tallies: &[[Tally; 2]],
        direction: Direction,
        subjects: &[Endpoint],
    ) -> Decision {
        let tallies = tallies.iter().map(|it| &it[direction as usize]);
        let all = self.readings.iter().zip(tallies).zip(&state.is_in_force);
        let in_force = all.filter_map(|(it, is_in_force)| is_in_force.then_some(it));
        let replaces_fallback =
            (in_force.clone()).any(|(it, tally)| tally.has_vendor_allow && it.has_network_policy());
        in_force
            .filter(|(reading, _)| !(replaces_fallback && reading.presence == Presence::Fallback))
            .map(|(reading, tally)| {
                let defaults = subjects
                    .iter()
                    .map(|it| reading.enforcer.by_default(direction, it));
                let by_default = defaults.fold(Decision::default(), Decision::and);
                tally.decision(by_default)
            })
            .fold(Decision::default(), Decision::and)
    }
}

/// Comes with the reason if the section has no known place.
fn origin(
    enforcer: &dyn Enforcer,
    source: Source,
    section: &Section,
) -> (Rc<Origin>, Option<&'static str>) {
    let (place, problem) = match enforcer.place(source, section) {
        Ok(place) => (place, None),
        Err(why) => (Place::default(), Some(why)),
    };
    let object = source.describe();
    (Rc::new(Origin { place, object }), problem)
}
