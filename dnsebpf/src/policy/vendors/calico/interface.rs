//! Calico's policy on host endpoints, which governs the host's queries and can govern those that it
//! forwards for pods.
//!
//! A query leaves by this node's endpoints, and may come in by those of any node. Felix's failsafe
//! ports let the host's own DNS out by default, but its settings are not read, so they do not count.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Calico, labelled};
use crate::policy::condition::Condition;
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, Endpoint, Family};
use crate::policy::enforcer::Enforcer;
use crate::policy::facts::ClusterDns;
use crate::policy::form::{Definition, Direction, HostEndpoint, Section, Stage};
use crate::policy::kinds::{KINDS, Kind, Vendor};
use crate::policy::meter::Meter;
use crate::policy::store::{Source, Store, each_definition};
use crate::policy::tally::Place;
use crate::policy::truth::{Doubt, Truth};

/// The most different selectors for forwarded traffic, and the most classes of endpoints that they make.
const MAX_SELECTORS: usize = 64;
const MAX_CLASSES: usize = 8;
const STEPS_TO_SORT: usize = 2_000_000;

/// One stage of the filter on a host endpoint.
pub struct Interface {
    calico: Rc<Calico>,
    name: String,
    endpoint: HostEndpoint,
    /// [`Stage::Forward`] stands for [`Stage::Local`] too.
    stage: Stage,
}

pub fn is_host_endpoint(kind: &&Kind) -> bool {
    kind.name == "HostEndpoint"
}

fn is_global_policy(kind: &Kind) -> bool {
    kind.vendor == Vendor::Calico && !kind.is_namespaced && !kind.is_supporting
}

/// Every node may have an endpoint. Of those that the same policies select, only one is kept.
pub fn interfaces(
    calico: &Rc<Calico>,
    store: &dyn Store,
    dns: &ClusterDns,
    is_for_host: bool,
) -> Result<Vec<Interface>, Decision> {
    if !calico.has_host_endpoints {
        return Ok(Vec::new());
    }
    let mut servers = [Family::V4, Family::V6]
        .into_iter()
        .flat_map(|it| Endpoint::servers(dns, it));
    let may_end_at_host = servers.any(|server| server.is_node.is_possible());
    let (mut selectors, mut stages) = (Vec::new(), vec![Stage::Forward]);
    for kind in KINDS.iter().filter(|kind| is_global_policy(kind)) {
        store.each(kind, "", &mut |_, policy| {
            for Section { stage, subject, .. } in policy.sections {
                let is_local = stage == Stage::Local;
                if !is_local && !stages.contains(&stage) {
                    stages.push(stage);
                }
                if (may_end_at_host || !is_local)
                    && selectors.len() <= MAX_SELECTORS
                    && !selectors.contains(&subject)
                {
                    selectors.push(subject);
                }
            }
        });
    }

    let meter = Meter::new(STEPS_TO_SORT);
    let context = Context {
        dns,
        family: Family::V4,
        meter: &meter,
    };
    let (mut classes, mut problem) = (BTreeMap::new(), None);
    let kinds = Vendor::Calico.supporting_kinds().filter(is_host_endpoint);
    each_definition(store, kinds, |source, definition| {
        let endpoint = match definition {
            Ok(Definition::HostEndpoint(endpoint)) if classes.len() <= MAX_CLASSES => endpoint,
            Ok(_) => return,
            Err(why) => return problem = Some(Decision::unsure(why).about(&source.describe())),
        };
        let selected = labelled(Some(&endpoint.labels));
        let truths = Vec::from_iter(selectors.iter().map(|it| selected.holds(it, context)));
        let own_name = (is_for_host && endpoint.is_local).then(|| source.describe());
        let denies = may_end_at_host && !endpoint.allows_by_default;
        if own_name.is_some() || denies || truths.iter().any(|truth| truth.is_possible()) {
            let class = classes.entry((own_name, endpoint.is_local, denies, truths));
            class.or_insert_with(|| (source.describe(), endpoint));
        }
    });
    if selectors.len() > MAX_SELECTORS || classes.len() > MAX_CLASSES || meter.left() == 0 {
        let why = "Calico's host endpoints have too many different policies";
        problem.get_or_insert(Decision::unsure(why));
    }
    let interfaces = classes.values().flat_map(|(name, endpoint)| {
        stages.iter().map(|&stage| Interface {
            calico: calico.clone(),
            name: name.clone(),
            endpoint: endpoint.clone(),
            stage,
        })
    });
    problem.map_or(Ok(interfaces.collect()), Err)
}

impl Interface {
    fn is_crossed(&self, direction: Direction) -> bool {
        direction == Direction::Ingress || self.endpoint.is_local
    }
}

impl Enforcer for Interface {
    fn enforces(&self, kind: &Kind) -> Truth {
        is_global_policy(kind).into()
    }

    fn place(&self, source: Source, section: &Section) -> Result<Place, &'static str> {
        let mut place = self.calico.place(source, section)?;
        // What an early stage does not decide goes on to the next.
        place.isolates &= self.stage == Stage::Forward;
        Ok(place)
    }

    fn test(&self, leaf: &Condition, at: &Endpoint, context: Context) -> Truth {
        self.calico.test(leaf, at, context)
    }

    fn governs(&self, section: &Section, subject: &Endpoint, context: Context) -> Truth {
        let is_its_traffic = match section.stage {
            Stage::Local => subject.is_node.and((self.stage == Stage::Forward).into()),
            stage => (stage == self.stage).into(),
        };
        if !is_its_traffic.is_possible() || !self.is_crossed(section.direction) {
            return Truth::No;
        }
        is_its_traffic.and(labelled(Some(&self.endpoint.labels)).holds(&section.subject, context))
    }

    fn reaches(
        &self,
        _: Direction,
        condition: &Condition,
        server: &Endpoint,
        context: Context,
    ) -> Truth {
        let at_server = self.holds(condition, server, context);
        if self.stage == Stage::Forward || !self.endpoint.is_local {
            return at_server;
        }
        // Unless a socket load balancer has been at it, the query is still going to the ClusterIP.
        let at_service = self.holds(condition, &Endpoint::cluster_ip(context.dns), context);
        at_server.or_else_doubt(at_service, Doubt::Implementation)
    }

    fn by_default(&self, direction: Direction, subject: &Endpoint) -> Decision {
        let denies = self.stage == Stage::Forward
            && self.is_crossed(direction)
            && !self.endpoint.allows_by_default;
        Decision::denied_if(subject.is_node.and(denies.into()), &self.name)
    }

    fn definitions(&self) -> Vec<&Condition> {
        self.calico.definitions()
    }
}
