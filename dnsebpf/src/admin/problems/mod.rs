//! Turns what the daemon knows into `status`'s problems.
//!
//! One cause gives one problem. What follows from it is left out, or becomes a part of its message.

mod api;
mod pods_and_sources;
mod queries;
#[cfg(test)]
mod tests;
mod unserved;
mod upstreams;
pub(crate) mod wording;

use dnsebpf_common::names::MAX_NAMES;

pub(super) use self::api::of_access;
pub(super) use self::unserved::{add_doubt, of_unseen_names};
use self::upstreams::Evidence;
use super::status::Problem;
use crate::dataplane::{Dataplane, Impairment};
use crate::resolve::forward::FullUpstream;
use crate::runtime::bind::bind_failures;
use crate::{host, kube};

/// Those that do not show in the status of pods or sources.
pub(super) fn of_daemon(dataplane: Option<&Dataplane>, upstreams: &[FullUpstream]) -> Vec<Problem> {
    let impairments = dataplane.map(|dataplane| dataplane.fallback().impairments());
    let mut evidence = Evidence {
        impairments: impairments.unwrap_or_default(),
        no_endpoints: kube::no_endpoints(),
    };
    let mut of_api = Vec::from_iter(api::problems());
    if !upstreams.iter().any(|it| it.serves_cluster_zone)
        && let Some(problem) = of_api.iter_mut().find(|it| it.kind == api::FAILING)
        && (evidence.impairments.remove(&Impairment::ClusterDns)).is_some()
    {
        problem.message += "\nSo cluster DNS is not known, and queries take the fallback.";
    }
    let mut problems = upstreams::problems(upstreams, evidence);
    problems.extend(queries::problems(!problems.is_empty()));
    problems.extend(of_api);
    problems.extend(bind_failures().into_iter().map(|message| {
        let remedy = "Stop what holds the port, or choose another address. It is tried again.";
        Problem::new("not_listening", message, remedy)
    }));
    if dataplane.is_some_and(|dataplane| dataplane.names().names().is_incomplete()) {
        problems.push(Problem::new(
            "too_many_names",
            format!("Only {MAX_NAMES} configured names and zones resolve without the daemon."),
            "Give those that matter to cluster DNS too, or list fewer.",
        ));
    }
    problems.extend(host::refusal().map(|refusal| {
        let message = format!("The host's resolv.conf is not managed: {}.", refusal.cause);
        Problem::new("resolv_conf", message, refusal.remedy)
    }));
    problems
}
