//! Calico's policy on host endpoints, which governs the host's queries and can govern those that it
//! forwards for pods.
//!
//! A query leaves by this node's endpoints, and may come in by those of any node. Felix's failsafe
//! ports let the host's own DNS out by default, but its settings are not read, so they do not count.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Calico, labelled};
use crate::policy::condition::{Condition, Meter};
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, Endpoint, Family};
use crate::policy::enforcer::Enforcer;
use crate::policy::facts::{ClusterDns, Labels};
use crate::policy::form::{Direction, Section, Stage};
use crate::policy::kinds::{KINDS, Kind, Vendor};
use crate::policy::store::{Source, Store};
use crate::policy::tally::Place;
use crate::policy::truth::{Doubt, Truth};

/// The most different selectors for forwarded traffic, and the most lots of endpoints that they make.
const MAX_SELECTORS: usize = 64;
const MAX_LOTS: usize = 8;
const STEPS_TO_SORT: usize = 2_000_000;

pub struct HostEndpoint {
    pub name: String,
    pub labels: Labels,
    pub is_local: bool,
    pub allows_by_default: bool,
}

/// One stage of the filter on a host endpoint.
pub struct Interface {
    calico: Rc<Calico>,
    endpoint: usize,
    /// [`Stage::Forward`] stands for [`Stage::Local`] too.
    stage: Stage,
}

fn is_global_policy(kind: &Kind) -> bool {
    kind.vendor == Vendor::Calico && !kind.is_namespaced && !kind.is_supporting
}

/// Endpoints that the same policies select are weighed once.
pub fn interfaces(
    calico: &Rc<Calico>,
    store: &dyn Store,
    dns: &ClusterDns,
    is_for_host: bool,
) -> Result<Vec<Interface>, Decision> {
    if calico.host_endpoints.is_empty() {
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
    let mut lots = BTreeMap::new();
    for (index, endpoint) in calico.host_endpoints.iter().enumerate() {
        let selected = labelled(Some(&endpoint.labels));
        let truths = Vec::from_iter(selectors.iter().map(|it| selected.holds(it, context)));
        let is_own = is_for_host && endpoint.is_local;
        let denies = may_end_at_host && !endpoint.allows_by_default;
        if is_own || denies || truths.iter().any(|truth| truth.is_possible()) {
            lots.entry((is_own.then_some(index), endpoint.is_local, denies, truths))
                .or_insert(index);
        }
        if selectors.len() > MAX_SELECTORS || lots.len() > MAX_LOTS || meter.left() == 0 {
            return Err(Decision::unsure(
                "Calico's host endpoints have too many different policies",
            ));
        }
    }
    let interface = |endpoint, stage| Interface {
        calico: calico.clone(),
        endpoint,
        stage,
    };
    let stages_of = |endpoint| stages.iter().map(move |&stage| interface(endpoint, stage));
    Ok(lots.into_values().flat_map(stages_of).collect())
}

impl Interface {
    fn endpoint(&self) -> &HostEndpoint {
        &self.calico.host_endpoints[self.endpoint]
    }

    fn is_crossed(&self, direction: Direction) -> bool {
        direction == Direction::Ingress || self.endpoint().is_local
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
        is_its_traffic.and(labelled(Some(&self.endpoint().labels)).holds(&section.subject, context))
    }

    fn reaches(
        &self,
        _: Direction,
        condition: &Condition,
        server: &Endpoint,
        context: Context,
    ) -> Truth {
        let at_server = self.holds(condition, server, context);
        if self.stage == Stage::Forward || !self.endpoint().is_local {
            return at_server;
        }
        // Unless a socket load balancer has been at it, the query is still going to the ClusterIP.
        let at_service = self.holds(condition, &Endpoint::cluster_ip(context.dns), context);
        at_server.or_else_doubt(at_service, Doubt::Implementation)
    }

    fn by_default(&self, direction: Direction, subject: &Endpoint) -> Decision {
        let denies = self.stage == Stage::Forward
            && self.is_crossed(direction)
            && !self.endpoint().allows_by_default;
        Decision::denied_if(subject.is_node.and(denies.into()), &self.endpoint().name)
    }

    fn definitions(&self) -> Vec<&Condition> {
        self.calico.definitions()
    }
}
