//! What becomes of each pod's queries and why.

use super::status::PodStatus;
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
