//! The gauge of pods, by what becomes of their queries.

use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::pods::pod_statuses;
use crate::dataplane::{Dataplane, Mode};
use crate::kube::Reason;
use crate::runtime::Instance;

/// Call it once in a process.
pub(crate) fn register_pod_gauge(instance: &Arc<Instance>) {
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
