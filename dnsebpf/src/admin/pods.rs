//! What becomes of each pod's queries and why, for `status` and for a gauge.

use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::status::{PodStatus, Problem};
use crate::dataplane::{Dataplane, InterfaceStatus, Mode, PodRole};
use crate::kube::{Findings, Reason, Ruling};
use crate::runtime::Instance;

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

/// Call it once in a process.
pub fn register_gauge(instance: &Arc<Instance>) {
    crate::metrics::register_collector(PodGauge(Arc::downgrade(instance)));
}

#[derive(Debug)]
struct PodGauge(Weak<Instance>);

impl Collector for PodGauge {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(instance) = self.0.upgrade() else {
            return Ok(());
        };
        let interfaces = instance.dataplane.as_deref().map(Dataplane::interfaces);
        let pods = pod_statuses(&interfaces.unwrap_or_default(), &instance.findings.load());
        let help = "Pods that are served or left to the CNI.";
        let mut family =
            encoder.encode_descriptor("dnsebpf_pods", help, None, MetricType::Gauge)?;
        for (reason, name) in Reason::ALL {
            let verdict = match instance.mode() {
                _ if !reason.is_served() => "left",
                Mode::Serve => "served",
                Mode::Observe => "observed",
            };
            let counted = (pods.iter()).filter(|pod| pod.verdict.ruling.reason == reason);
            let labels = [("reason", name), ("verdict", verdict)];
            (family.encode_family(&labels)?).encode_gauge(&(counted.count() as i64))?;
        }
        Ok(())
    }
}
