//! Gathers the daemon's status.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use k8s_openapi::jiff::Timestamp;

use super::status::{
    CacheUse, DetectedCni, FullStatus, Interface, Queries, SocketBalancer, Source, State, Status,
};
use super::{pods, problems};
use crate::config::Addresses;
use crate::dataplane::{Dataplane, InterfaceStatus, Outcome, PodRole, describe_balanced};
use crate::kube::Findings;
use crate::observe::tap;
use crate::resolve::forward::FullUpstream;
use crate::runtime::{Instance, Phase};
use crate::version::VERSION;

pub fn full_status(instance: &Instance) -> FullStatus {
    let (dataplane, findings) = (instance.dataplane.as_deref(), instance.findings.load_full());
    let interfaces = dataplane.map(Dataplane::interfaces).unwrap_or_default();
    let pods = pods::pod_statuses(&interfaces, &findings);
    let mut base = status(instance, interfaces, &findings);
    problems::add_doubt(&mut base.problems, &pods, &findings);
    let cnis = findings.cnis.iter().map(|(plugin, shown_by)| DetectedCni {
        name: plugin.to_string(),
        shown_by: shown_by.clone(),
    });
    FullStatus {
        base,
        mode: instance.mode(),
        host: dataplane.map(Dataplane::host_status),
        left_to_cluster_dns: instance.left_to_cluster_dns.lock().clone(),
        source_times: source_times(instance),
        pods,
        host_verdict: dataplane.map(|_| findings.host.clone().into()),
        cnis: cnis.collect(),
        selection: findings.selection.clone(),
        missing_rights: findings.missing_rights.clone(),
        socket_balancer: dataplane.and_then(socket_balancer),
    }
}

fn source_times(instance: &Instance) -> BTreeMap<String, String> {
    let applied = instance.applied.load();
    let describe = |(name, at): (&str, _)| {
        let at = Timestamp::try_from(at).ok()?;
        Some((name.to_owned(), format!("{at:.0}")))
    };
    applied.times().filter_map(describe).collect()
}

fn socket_balancer(dataplane: &Dataplane) -> Option<SocketBalancer> {
    let table = dataplane.endpoints();
    Some(SocketBalancer {
        sockets: describe_balanced(table.balanced())?.to_owned(),
        endpoints: table.addresses().len(),
        endpoints_left_out: table.left_out(),
    })
}

fn status(
    instance: &Instance,
    tracked: Vec<InterfaceStatus>,
    findings: &Findings,
) -> Status<FullUpstream> {
    let routing = instance.routing();
    let (addresses, dataplane) = (&routing.config.addresses, instance.dataplane.as_deref());
    let state = match *instance.phase.borrow() {
        Phase::Starting => State::Starting,
        Phase::LocalOnly => State::WaitingForClusterDns,
        Phase::Serving if dataplane.is_none() => State::DataplaneOff,
        Phase::Serving => State::Serving,
        Phase::Stopping => State::Stopping,
    };
    let cache = {
        let store = instance.cache.store();
        CacheUse {
            entries: store.entries(),
            bytes: store.bytes(),
            budget_bytes: store.budget(),
        }
    };
    let sources = instance.sources.lock().clone().into_iter();
    let (mut interfaces, mut unserved) = (Vec::new(), Vec::new());
    for status in tracked {
        let is_wanted = status.is_pod && !pods::ruling_on(&status, findings).reason.is_by_choice();
        let interface = describe(status, findings, addresses);
        if is_wanted && !interface.served && (interface.hooked || !interface.addresses.is_empty()) {
            unserved.push(interface.pod.as_ref().unwrap_or(&interface.name).clone());
        }
        interfaces.push(interface);
    }
    let upstreams = routing.upstreams(&instance.settings.cluster_domain);
    let mut problems = problems::of_daemon(dataplane, &upstreams);
    problems.extend(problems::of_access(instance, findings));
    if let Some(dataplane) = dataplane {
        problems.extend(problems::of_unseen_names(
            dataplane,
            &routing.config,
            &unserved,
        ));
    }
    let status = Status {
        version: VERSION.to_owned(),
        uptime_seconds: instance.started.elapsed().unwrap_or_default().as_secs(),
        state,
        addresses: routing
            .steered
            .iter()
            .map(|(address, _)| *address)
            .collect(),
        queries: Queries {
            kernel_hits: dataplane.map_or(0, kernel_hits),
            userspace_hits: tap::HITS.load(Relaxed),
            misses: tap::MISSES.load(Relaxed),
        },
        cache,
        interfaces,
        upstreams,
        sources: sources
            .map(|source| Source {
                name: source.name,
                error: source.error,
            })
            .collect(),
        network_policy: dataplane.map(|_| findings.policy),
        problems,
    };
    status.with_problems_of_pods_and_sources(addresses.local.first().copied())
}

fn kernel_hits(dataplane: &Dataplane) -> u64 {
    let outcomes = dataplane.outcomes().into_iter();
    let hits = outcomes.filter(|(outcome, _)| matches!(outcome, Outcome::Hit | Outcome::XdpHit));
    hits.map(|(_, count)| count).sum()
}

fn describe(interface: InterfaceStatus, findings: &Findings, steered: &Addresses) -> Interface {
    let hooked = interface.not_hooked.is_none();
    let pod = findings.pod_with(&interface.addresses);
    let is_special = interface.is_pod && interface.role != PodRole::Served;
    let special = is_special.then(|| pods::ruling_on(&interface, findings).to_string());
    // A pod with `dnsPolicy: Default` asks the host's resolvers, as it is meant to.
    let bypassing_to = interface.unsteered_to.filter(|server| {
        interface.is_pod
            && interface.packets == 0
            && interface.role == PodRole::Served
            && !steered.host_resolvers.contains(server)
    });
    Interface {
        pod: pod.map(|pod| pod.name.clone()),
        name: interface.name,
        addresses: interface.addresses,
        hooked,
        served: hooked && interface.role != PodRole::LeftToCni,
        xdp: interface.xdp,
        reason: interface.not_hooked.or(special),
        packets: interface.packets,
        bypassing_to,
    }
}
