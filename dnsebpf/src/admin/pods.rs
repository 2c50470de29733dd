//! What becomes of each pod's queries and why.

use super::status::{PodStatus, Problem};
use crate::dataplane::{InterfaceStatus, PodRole};
use crate::kube::{Findings, Reason, Ruling};

/// The findings are about Pods. This is about the role that the interface really has.
pub fn ruling_on(interface: &InterfaceStatus, findings: &Findings) -> Ruling {
    if let Some(cause) = &interface.not_hooked {
        return Reason::NotHooked.because(cause);
    }
    let pod = findings.pod_with(&interface.addresses);
    let found = pod.map_or(&findings.others, |pod| &pod.ruling);
    match interface.role {
        role if role == found.reason.role() => found.clone(),
        PodRole::Served => Reason::Allowed.into(),
        PodRole::ClusterDns => Reason::ClusterDns.into(),
        PodRole::LeftToCni if pod.is_some() => {
            Reason::UnknownPod.because("its address may have passed to another Pod")
        }
        PodRole::LeftToCni => Reason::UnknownPod.into(),
    }
}

pub fn pod_statuses(interfaces: &[InterfaceStatus], findings: &Findings) -> Vec<PodStatus> {
    let describe = |interface: &InterfaceStatus| PodStatus {
        interface: interface.name.clone(),
        pod: (findings.pod_with(&interface.addresses)).map(|pod| pod.name.clone()),
        verdict: ruling_on(interface, findings).into(),
    };
    let pods = interfaces.iter().filter(|interface| interface.is_pod);
    pods.map(describe).collect()
}

/// Policy that keeps a pod from us is no problem, but being unable to tell is.
pub fn doubt(pods: &[PodStatus], findings: &Findings) -> Option<(Reason, Problem)> {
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
