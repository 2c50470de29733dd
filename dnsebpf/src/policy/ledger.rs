//! One pass over the stored policies, which keeps a tally for each client under each reading.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::condition::{Condition, Meter};
use super::decision::Decision;
use super::endpoint::{Context, Endpoint, Family};
use super::enforcer::Enforcer;
use super::facts::ClusterDns;
use super::form::{Direction, Section};
use super::kinds::{KINDS, Kind, Vendor};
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

pub struct Ledger<'a> {
    dns: &'a ClusterDns,
    readings: &'a [Reading<'a>],
    servers: &'a [Servers<'a>],
    /// By reading and then by servers: whether what the enforcer looks up tells those apart.
    are_divided: Vec<Vec<bool>>,
    accounts: Vec<Account<'a>>,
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
    pub is_rough: bool,
}

struct Account<'a> {
    client: Endpoint<'a>,
    meter: Meter,
    /// Why some policies that could govern it are not known.
    gap: Option<String>,
    is_rough: bool,
    /// By reading.
    is_in_force: Vec<bool>,
    /// By servers and then by reading. `None` for servers that the client has no address to ask.
    pages: Vec<Option<Vec<Page>>>,
}

/// By direction.
#[derive(Default)]
struct Page {
    tallies: [Tally; 2],
    /// Whether one of the vendor's own objects allows the query.
    has_own_allow: [bool; 2],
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

impl<'a> Ledger<'a> {
    pub fn new(
        dns: &'a ClusterDns,
        readings: &'a [Reading<'a>],
        servers: &'a [Servers<'a>],
        clients: &[Client<'a>],
    ) -> Self {
        let are_divided = |reading: &Reading| {
            let definitions = reading.enforcer.definitions();
            let is_divided = |lot: &Servers| definitions.iter().any(|it| lot.are_divided_by(it));
            servers.iter().map(is_divided).collect()
        };
        let account = |given: &Client<'a>| {
            let client = given.endpoint;
            let has_family =
                |lot: &Servers| client.ips.iter().any(|ip| Family::of(ip) == lot.family);
            let may_have_any = !servers.iter().any(has_family);
            let pages = |lot| {
                let pages = readings.iter().map(|_| Page::default());
                (may_have_any || has_family(lot)).then(|| pages.collect())
            };
            let is_in_force = |it: &Reading| !matches!(it.presence, Presence::ByObjects(_));
            Account {
                client,
                meter: Meter::new(given.steps),
                gap: None,
                is_rough: false,
                is_in_force: readings.iter().map(is_in_force).collect(),
                pages: servers.iter().map(pages).collect(),
            }
        };
        Self {
            dns,
            readings,
            servers,
            are_divided: readings.iter().map(are_divided).collect(),
            accounts: clients.iter().map(account).collect(),
        }
    }

    pub fn weigh(mut self, store: &dyn Store) -> Vec<Outcome> {
        let everyone = Vec::from_iter(0..self.accounts.len());
        let mut by_namespace = BTreeMap::from([(self.dns.namespace.as_str(), Vec::new())]);
        for (index, account) in self.accounts.iter().enumerate() {
            if let Some(namespace) = account.client.namespace {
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
        self.accounts.iter().map(|it| self.outcome(it)).collect()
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
                self.accounts[index].gap.get_or_insert_with(|| why.clone());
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
            .map(|&(it, _)| self.accounts[it].meter.left());
        let Some(steps) = steps_left.max() else {
            return;
        };
        let mut placed = None;
        for (lot, servers) in self.servers.iter().enumerate() {
            if concerned
                .iter()
                .all(|&(it, _)| self.accounts[it].pages[lot].is_none())
            {
                continue;
            }
            let meter = Meter::new(steps);
            let at_servers = self.at_servers(reading, lot, source, section, &meter);
            let mut truths = at_servers.matches.iter().chain([&at_servers.applies]);
            let is_rough = truths.any(|truth| *truth == Truth::Maybe(Doubt::Backend));
            for &(client, applies) in &concerned {
                let account = &mut self.accounts[client];
                let Some(pages) = &mut account.pages[lot] else {
                    continue;
                };
                let applies = applies.and(at_servers.applies);
                let to_count = if applies.is_possible() {
                    STEPS_TO_COUNT
                } else {
                    0
                };
                if !account.meter.spend(steps - meter.left() + to_count) || !applies.is_possible() {
                    continue;
                }
                account.is_rough |= is_rough;
                account.is_in_force[reading] = true;
                let (origin, flaw) =
                    placed.get_or_insert_with(|| origin(&**enforcer, source, section));
                let page = &mut pages[reading];
                let tally = &mut page.tallies[direction];
                if let Some(why) = flaw {
                    tally.note_unsure(why, &origin.object);
                    continue;
                }
                let context = Context {
                    dns: self.dns,
                    family: servers.family,
                    meter: &account.meter,
                };
                let rules = section.rules.iter().zip(&at_servers.matches);
                let matches = rules.map(|(rule, &at_servers)| match at_servers {
                    Truth::No => Truth::No,
                    _ => at_servers.and(enforcer.holds(&rule.client, &account.client, context)),
                });
                page.has_own_allow[direction] |=
                    tally.add(origin, section, applies, matches) && is_own;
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
            let account = &self.accounts[index];
            if account.meter.left() == 0 || !(is_own || account.is_in_force[reading]) {
                continue;
            }
            // No subject goes by its address.
            let context = Context {
                dns: self.dns,
                family: Family::V4,
                meter: &account.meter,
            };
            let applies = match section.direction {
                Direction::Egress => {
                    self.readings[reading]
                        .enforcer
                        .governs(section, &account.client, context)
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
        lot: usize,
        source: Source,
        section: &Section,
        meter: &Meter,
    ) -> AtServers {
        let (enforcer, servers) = (&self.readings[reading].enforcer, &self.servers[lot]);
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
                || (self.are_divided[reading][lot] && condition.has(&looks_up));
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

    fn outcome(&self, account: &Account) -> Outcome {
        let is_spent = account.meter.left() == 0;
        let spent = is_spent.then_some(Doubt::Complexity.clause());
        if let Some(why) = account.gap.as_deref().or(spent) {
            return Outcome {
                decision: Decision::unsure(why),
                steps_left: 0,
                is_rough: false,
            };
        }
        let mut decision = Decision::default();
        for (servers, pages) in self.servers.iter().zip(&account.pages) {
            let Some(pages) = pages else { continue };
            for direction in Direction::BOTH {
                let subjects =
                    direction.pick(std::slice::from_ref(&account.client), servers.samples());
                decision = decision.and(self.decision(account, pages, direction, subjects));
            }
        }
        Outcome {
            decision,
            steps_left: account.meter.left(),
            is_rough: account.is_rough,
        }
    }

    fn decision(
        &self,
        account: &Account,
        pages: &[Page],
        direction: Direction,
        subjects: &[Endpoint],
    ) -> Decision {
        let all = self.readings.iter().zip(pages).zip(&account.is_in_force);
        let in_force = all.filter_map(|(it, is_in_force)| is_in_force.then_some(it));
        let has_taken_over = (in_force.clone())
            .any(|(it, page)| page.has_own_allow[direction as usize] && it.has_network_policy());
        in_force
            .filter(|(reading, _)| !(has_taken_over && reading.presence == Presence::Fallback))
            .map(|(reading, page)| {
                let defaults = subjects
                    .iter()
                    .map(|it| reading.enforcer.by_default(direction, it));
                let by_default = defaults.fold(Decision::default(), Decision::and);
                page.tallies[direction as usize].decision(by_default)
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
    let (place, flaw) = match enforcer.place(source, section) {
        Ok(place) => (place, None),
        Err(why) => (Place::default(), Some(why)),
    };
    let object = source.describe();
    (Rc::new(Origin { place, object }), flaw)
}
