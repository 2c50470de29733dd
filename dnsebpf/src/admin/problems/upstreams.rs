//! Problems with upstreams, and the impairments that follow from them.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;

use super::wording::{in_window, latency, listed};
use crate::admin::status::Problem;
use crate::dataplane::Impairment;
use crate::kube::NoEndpoints;
use crate::observe::trouble::SLOW;
use crate::resolve::forward::{Fault, FullUpstream, UpstreamState};

/// What else is known of the node's upstreams.
#[derive(Default)]
pub struct Evidence {
    /// Each with its cause.
    pub impairments: BTreeMap<Impairment, String>,
    pub no_endpoints: Option<NoEndpoints>,
}

/// Upstreams in the same condition share a problem.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Condition<'a> {
    Looping,
    Down { error: &'a str },
    Troubled { fault: Fault, error: &'a str },
}

impl<'a> Condition<'a> {
    fn of(upstream: &'a FullUpstream) -> Option<Self> {
        let (base, summary) = (&upstream.base, &upstream.summary);
        match base.state {
            UpstreamState::Looping => Some(Self::Looping),
            UpstreamState::Down => Some(Self::Down {
                error: base.error.as_deref().unwrap_or("no reply"),
            }),
            UpstreamState::Healthy | UpstreamState::Failing => {
                let fault = summary.fault?;
                let error = (summary.recent_error.as_deref()).filter(|_| fault == Fault::Failing);
                let error = error.unwrap_or_default();
                Some(Self::Troubled { fault, error })
            }
        }
    }

    /// Whether it says more than that the cluster's zone gets no answer.
    fn explains_failed_probes(self) -> bool {
        match self {
            Self::Looping => true,
            Self::Down { .. } => false,
            Self::Troubled { fault, .. } => fault == Fault::Slow,
        }
    }
}

pub fn problems(upstreams: &[FullUpstream], evidence: Evidence) -> Vec<Problem> {
    let mut impairments = evidence.impairments;
    let mut groups = IndexMap::<_, IndexMap<_, _>>::new();
    for upstream in upstreams {
        if let Some(condition) = Condition::of(upstream) {
            let group = groups.entry((upstream.serves_cluster_zone, condition));
            group.or_default().insert(upstream.base.address, upstream);
        }
    }
    let mut problems = Vec::new();
    if let Some(service) = evidence.no_endpoints {
        problems.push(of_service(&service));
        impairments.remove(&Impairment::ClusterDns);
        groups.retain(|&(serves_cluster_zone, _), _| !serves_cluster_zone);
    }
    if impairments.contains_key(&Impairment::ClusterDns) {
        groups.retain(|&(serves_cluster_zone, condition), _| {
            !serves_cluster_zone || condition.explains_failed_probes()
        });
    }
    // With no socket, every upstream looks down.
    if impairments.contains_key(&Impairment::Sockets) {
        impairments.retain(|it, _| matches!(it, Impairment::Sockets | Impairment::Cpu));
        groups.clear();
    }
    for ((serves_cluster_zone, condition), group) in groups {
        let group = Vec::from_iter(group.into_values());
        let mut problem = of_group(&group, condition);
        let serves_outside = (group.iter()).any(|it| it.base.zones.iter().any(|zone| zone == "."));
        for (impairment, follows) in [
            (Impairment::ClusterDns, serves_cluster_zone),
            (Impairment::Upstreams, serves_outside),
        ] {
            if follows && impairments.remove(&impairment).is_some() {
                problem.message += &format!(" {}.", takes_fallback(impairment));
            }
        }
        problems.push(problem);
    }
    // One block may forward the cluster's zone and all else to the same upstreams.
    let is_all_cluster_dns = upstreams.iter().all(|it| it.serves_cluster_zone);
    if is_all_cluster_dns && impairments.contains_key(&Impairment::ClusterDns) {
        impairments.remove(&Impairment::Upstreams);
    }
    let unexplained = impairments.into_iter().map(of_impairment);
    unexplained.chain(problems).collect()
}

fn takes_fallback(impairment: Impairment) -> String {
    format!("Queries take the fallback, since {}", impairment.summary())
}

fn of_impairment((impairment, cause): (Impairment, String)) -> Problem {
    let kind = match impairment {
        Impairment::ClusterDns => "cluster_dns_unreachable",
        Impairment::Upstreams => "upstreams_unreachable",
        Impairment::Sockets => "no_sockets",
        Impairment::Cpu => "short_of_cpu",
    };
    let message = format!("{}: {cause}.", takes_fallback(impairment));
    Problem::new(kind, message, impairment.remedy())
}

fn of_service(service: &NoEndpoints) -> Problem {
    let NoEndpoints {
        namespace, name, ..
    } = service;
    let message = format!("The Service {namespace}/{name} has no ready endpoints");
    let (message, remedy) = if service.has_some_elsewhere {
        (
            format!("{message} on this node, and its internalTrafficPolicy is Local."),
            "Run a pod of cluster DNS on this node, or set the policy to Cluster.".to_owned(),
        )
    } else {
        (
            format!("{message}, so cluster DNS answers nobody."),
            format!(
                "Start or mend its pods. `kubectl -n {namespace} describe service {name}` gives \
                 their selector."
            ),
        )
    };
    Problem::new("no_endpoints", message, remedy)
}

fn of_group(group: &[&FullUpstream], condition: Condition) -> Problem {
    let addresses = listed(group.iter().map(|upstream| upstream.base.address));
    let subject = match group {
        [_] => format!("Upstream {addresses} is"),
        _ => format!("Upstreams {addresses} are"),
    };
    let (fault, error) = match condition {
        Condition::Troubled { fault, error } => (fault, error),
        Condition::Down { error } => {
            return Problem::new(
                "upstream_down",
                format!("{subject} down: {error}."),
                "Check that the upstream runs, and that the node can reach it over its protocol.",
            );
        }
        Condition::Looping => {
            let zones = listed(&group[0].base.zones);
            return Problem::new(
                "loop",
                format!("{subject} skipped, for sending queries for {zones} back to us."),
                "Point it at a real resolver, or take it out of the Corefile or the host's resolv.conf.",
            );
        }
    };
    let summaries = || group.iter().map(|upstream| &upstream.summary);
    let troubled: u64 = summaries().map(|it| it.recent.of(fault)).sum();
    let all: u64 = summaries().map(|it| it.recent.queries).sum();
    let share = format!("{troubled} of {all} queries {}", in_window());
    let slowest = summaries().filter_map(|it| it.max_latency_us).max();
    let slowest = latency(Duration::from_micros(slowest.unwrap_or_default()));
    let (kind, message, remedy) = match fault {
        Fault::Failing => (
            "upstream_failing",
            format!("{subject} failing: {share} got an error ({error})."),
            "`dnsebpf failures` shows whether only some names fail. The upstream's log says why.",
        ),
        Fault::TimingOut => (
            "upstream_timing_out",
            format!("{subject} timing out: {share} got no reply in time."),
            "Look for packet loss or a rate limit on the way. `dnsebpf failures` shows whether \
             only some names are affected.",
        ),
        Fault::Slow => (
            "upstream_slow",
            format!(
                "{subject} slow: {share} took over {}, and up to {slowest}.",
                latency(SLOW)
            ),
            "Check the upstream's load, and its own upstreams. `dnsebpf failures` shows whether \
             only some names are slow.",
        ),
    };
    Problem::new(kind, message, remedy)
}
