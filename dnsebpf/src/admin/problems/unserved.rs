//! Problems with pods that are not served.

use super::api;
use super::wording::listed;
use crate::admin::status::{PodStatus, Problem};
use crate::config::Config;
use crate::dataplane::Dataplane;
use crate::kube::{Findings, Reason};

const NAMES_NOT_SEEN: &str = "names_not_seen";

pub fn of_unseen_names(
    dataplane: &Dataplane,
    config: &Config,
    unserved: &[String],
) -> Option<Problem> {
    if unserved.is_empty()
        || config.addresses.cluster_ips.is_empty()
        || !has_own_names(dataplane, config)
    {
        return None;
    }
    let pods = listed(unserved);
    Some(Problem::new(
        NAMES_NOT_SEEN,
        format!(
            "Pods that are not served cannot see the names configured here. At the ClusterIP only \
             cluster DNS answers {pods}."
        ),
        "Remove the cause that is noted for each pod, or give cluster DNS those names too.",
    ))
}

/// Whether the configuration answers names in a way that cluster DNS may not.
fn has_own_names(dataplane: &Dataplane, config: &Config) -> bool {
    // The kernel's table has no patterns.
    let mut blocks = config.blocks.iter();
    dataplane.names().names().has_configured()
        || blocks.any(|block| !block.rewrite.is_empty() || !block.template.is_empty())
}

/// Adds the problem that no pod is served because policy cannot be judged, if that is so.
pub fn add_doubt(problems: &mut Vec<Problem>, pods: &[PodStatus], findings: &Findings) {
    let Some((reason, doubt)) = doubt(pods, findings) else {
        return;
    };
    problems.retain(|problem| problem.kind != NAMES_NOT_SEEN);
    let kind = match reason {
        Reason::NotRead | Reason::MissingRight => Some(api::FAILING),
        Reason::OverLimit => Some(api::OVER_LIMIT),
        _ => None,
    };
    match problems.iter_mut().find(|it| Some(&*it.kind) == kind) {
        Some(cause) => cause.message += &format!("\n{}", doubt.message),
        None => problems.push(doubt),
    }
}

/// Policy that keeps a pod from us is no problem, but being unable to tell is.
fn doubt(pods: &[PodStatus], findings: &Findings) -> Option<(Reason, Problem)> {
    let rulings = || pods.iter().map(|pod| &pod.verdict.ruling);
    let serves_any = rulings().any(|ruling| ruling.reason < Reason::ClusterDns);
    let in_doubt = rulings().find(|ruling| ruling.reason == Reason::Unsure && !serves_any);
    let ruling = findings.cause_to_leave_all().or(in_doubt)?;
    let remedy = match ruling.reason {
        Reason::MissingRight => "Grant the missing rights.",
        Reason::NotRead => "Check the API server.",
        _ => "Remove that cause.",
    };
    let alternative = if findings.selection.is_unread {
        "Until then the selectors choose no pod."
    } else {
        "If no policy restricts DNS or matches on names, --network-policy ignore serves every pod."
    };
    let problem = Problem::new(
        "left_to_cni",
        format!("The cache is bypassed: pods are {ruling}."),
        format!("{remedy} {alternative}"),
    );
    Some((ruling.reason, problem))
}
