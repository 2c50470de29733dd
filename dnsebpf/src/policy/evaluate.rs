//! The questions that the model answers, and which CNIs it reads the policies for.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::decision::Decision;
use super::endpoint::{Endpoint, Family, KnownLabels};
use super::enforcer::Enforcer;
use super::facts::{Facts, Pod};
use super::kinds::{KINDS, Kind, Vendor};
use super::scan::{Client, Presence, Reading, Scan};
use super::servers::Servers;
use super::store::Store;
use super::truth::Truth;
use super::vendors::cilium::Redirect;
use super::vendors::{Standalone, antrea, aws, calico, cilium, kubernetes};

/// The most work for one pod, in parts of conditions that are tested. It is each pod's own, so a
/// namespace's policies can cost only its own pods their place.
const STEPS_PER_POD: usize = 200_000;
/// The most work for [`allows_any_pod`], shared among the namespaces.
const STEPS_FOR_ANY_POD: usize = 10_000_000;
/// Bounds the memory that [`allows_any_pod`] needs.
const NAMESPACES_PER_PASS: usize = 1024;
/// These bound the memory and the passes that it takes to weigh each server by itself.
const PAIRS_PER_PASS: usize = 4096;
const MAX_SINGLE_SERVERS: usize = 256;

/// Whether each of this node's pods may ask cluster DNS, at every backend.
pub fn decide(store: &dyn Store, facts: &Facts, pods: &[Pod]) -> Vec<Decision> {
    let clients = Vec::from_iter(pods.iter().map(Endpoint::pod));
    match Cluster::new(store, facts, false) {
        Ok(cluster) => cluster.decide(&clients, STEPS_PER_POD),
        Err(decision) => vec![decision; pods.len()],
    }
}

/// Whether a pod may ask whatever its namespace, labels and addresses are. This reads every policy.
pub fn allows_any_pod(store: &dyn Store, facts: &Facts) -> bool {
    let is_complete = KINDS.iter().all(|kind| store.gap(kind, None).is_none());
    let (true, Ok(cluster)) = (is_complete, Cluster::new(store, facts, false)) else {
        return false;
    };
    let kinds = KINDS
        .iter()
        .filter(|it| it.is_namespaced && !it.is_supporting);
    let namespaces = BTreeSet::from_iter(kinds.flat_map(|kind| store.namespaces(kind)));
    // `None` stands for all the namespaces that have no policies.
    let known = namespaces.iter().map(|name| Some(name.as_str()));
    let namespaces = Vec::from_iter([None].into_iter().chain(known));
    let steps = STEPS_PER_POD.min(STEPS_FOR_ANY_POD / namespaces.len());
    namespaces.chunks(NAMESPACES_PER_PASS).all(|namespaces| {
        let clients = Vec::from_iter(namespaces.iter().copied().map(Endpoint::any_pod));
        cluster
            .decide(&clients, steps)
            .iter()
            .all(Decision::is_served)
    })
}

/// Whether the host's own processes may be served at the ClusterIP.
pub fn decide_for_host(store: &dyn Store, facts: &Facts) -> Decision {
    let host = Endpoint {
        node_labels: KnownLabels::all(facts.node_labels.as_ref()),
        ..Endpoint::other(true)
    };
    match Cluster::new(store, facts, true) {
        Ok(cluster) => cluster.decide(&[host], STEPS_PER_POD).remove(0),
        Err(decision) => decision,
    }
}

/// What is the same for every client.
struct Cluster<'a> {
    store: &'a dyn Store,
    facts: &'a Facts,
    readings: Vec<Reading<'a>>,
    redirects: Vec<Redirect>,
}

impl<'a> Cluster<'a> {
    /// The error is the decision for every client.
    fn new(store: &'a dyn Store, facts: &'a Facts, is_for_host: bool) -> Result<Self, Decision> {
        // What a gap in one namespace puts in doubt is up to each vendor.
        let mut supporting = KINDS.iter().filter(|kind| kind.is_supporting);
        if let Some(why) = supporting.find_map(|kind| store.gap(kind, Some(""))) {
            return Err(Decision::unsure(why));
        }
        Ok(Self {
            store,
            facts,
            readings: readings(store, facts, is_for_host)?,
            redirects: cilium::redirects(store, &facts.dns)?,
        })
    }

    fn decide(&self, clients: &[Endpoint], steps: usize) -> Vec<Decision> {
        let dns = &self.facts.dns;
        let weigh = |servers: &[Servers], clients: &[Client]| {
            Scan::new(dns, &self.readings, servers, clients).weigh(self.store)
        };
        let together = [Family::V4, Family::V6].into_iter().filter_map(|family| {
            let mut servers = Endpoint::servers(dns, family);
            let is_in_use = !servers.is_empty();
            servers.extend(self.redirects.iter().map(|it| it.server(dns)));
            is_in_use.then(|| Servers::new(family, servers))
        });
        let together = Vec::from_iter(together);
        let clients = Vec::from_iter(clients.iter().map(|&endpoint| Client { endpoint, steps }));
        let mut outcomes = weigh(&together, &clients);

        // One rule may allow some of the servers, and another the rest.
        let singly = Vec::from_iter(together.iter().flat_map(Servers::singly));
        let mut to_redo = Vec::from_iter(outcomes.iter_mut().zip(clients));
        to_redo.retain(|(it, _)| {
            it.servers_differ && !it.decision.is_served() && singly.len() <= MAX_SINGLE_SERVERS
        });
        for chunk in to_redo.chunks_mut((PAIRS_PER_PASS / singly.len().max(1)).max(1)) {
            let clients = chunk.iter().map(|(it, client)| Client {
                steps: it.steps_left,
                ..*client
            });
            let outcomes = weigh(&singly, &Vec::from_iter(clients));
            for ((outcome, _), exact) in chunk.iter_mut().zip(outcomes) {
                **outcome = exact;
            }
        }
        outcomes.into_iter().map(|it| it.decision).collect()
    }
}

fn readings<'a>(
    store: &dyn Store,
    facts: &'a Facts,
    is_for_host: bool,
) -> Result<Vec<Reading<'a>>, Decision> {
    let cnis = &facts.cnis;
    let presence = |vendor, is_detected| match is_detected {
        true => Presence::Certain,
        false => Presence::ByObjects(vendor),
    };
    let calico = Rc::new(calico::Calico::new(store)?);
    let aws = aws::Aws::new(store, facts);
    let aws_presence = match aws.is_strict() {
        Truth::Maybe(_) if cnis.aws.is_none() => Presence::Possible,
        is_strict => presence(Vendor::Aws, cnis.aws.is_some() || is_strict == Truth::Yes),
    };
    let mut enforcers: Vec<(Rc<dyn Enforcer>, _)> = vec![
        (
            Rc::new(cilium::Cilium::new(cnis.cilium.as_ref())?),
            presence(Vendor::Cilium, cnis.cilium.is_some()),
        ),
        (calico.clone(), presence(Vendor::Calico, cnis.calico)),
        (
            Rc::new(antrea::Antrea::new(store)),
            presence(Vendor::Antrea, cnis.antrea),
        ),
        (Rc::new(aws), aws_presence),
        (Rc::new(Standalone), Presence::Certain),
    ];
    for interface in calico::interfaces(&calico, store, &facts.dns, is_for_host)? {
        enforcers.push((Rc::new(interface), Presence::Certain));
    }

    let is_in_use =
        |kind: &&Kind| kind.vendor == Vendor::Admin && !store.namespaces(kind).is_empty();
    let admin_kinds = Vec::from_iter(KINDS.iter().filter(is_in_use));
    let mut readings = Vec::new();
    for (enforcer, presence) in enforcers {
        let is_in_doubt = admin_kinds
            .iter()
            .any(|kind| enforcer.enforces(kind).doubt().is_some());
        let reading = Reading {
            enforcer,
            presence,
            counts_doubtful_kinds: true,
        };
        let without = is_in_doubt.then(|| Reading {
            counts_doubtful_kinds: false,
            ..reading.clone()
        });
        readings.extend([reading].into_iter().chain(without));
    }
    if !readings
        .iter()
        .any(|it| it.presence == Presence::Certain && it.has_network_policy())
    {
        readings.push(Reading {
            enforcer: Rc::new(kubernetes::Standard),
            presence: Presence::Fallback,
            counts_doubtful_kinds: true,
        });
    }
    Ok(readings)
}
