//! Connects the daemon to what the Kubernetes API says.

use std::sync::Arc;

use anyhow::Result;

use super::Daemon;
use crate::config::{CorefileSource, Settings, UpstreamChoice};
use crate::dataplane::{Dataplane, PodRole, PodRules};
use crate::kube::{self, Kube, Verdict, Verdicts};
use crate::{essential, host};

pub(super) fn watch(settings: &Settings, kube: &kube::Args, host: &host::Args) -> Result<Kube> {
    let options = kube::Options {
        state_dir: settings.state_dir.clone(),
        local_ips: settings.local_ips.clone(),
        steers: settings.dataplane,
        as_node_cache: matches!(settings.corefile, CorefileSource::NodeCache { .. }),
        cluster_dns_may_loop: host.manage_resolv_conf.is_some()
            && settings.upstream == UpstreamChoice::Cluster,
    };
    Kube::start_within(kube, options, settings.memory_limit)
}

impl Daemon {
    /// The first rules are set before this returns, and so before any pod is hooked.
    pub(super) fn follow_cluster(&self) {
        let Some(dataplane) = self.instance.dataplane.as_ref().map(Arc::clone) else {
            return;
        };
        let mut verdicts = self.kube.verdicts.clone();
        set_rules(&dataplane, &verdicts.borrow_and_update());
        essential::spawn("pod rules", async move {
            while verdicts.changed().await.is_ok() {
                set_rules(&dataplane, &verdicts.borrow_and_update());
            }
        });
    }
}

fn set_rules(dataplane: &Dataplane, verdicts: &Verdicts) {
    let addresses = verdicts.pods.iter().flat_map(|pod| &pod.ips);
    let roles = addresses.map(|&ip| (ip, role(verdicts.for_address(ip))));
    dataplane.set_pod_rules(PodRules {
        unknown: role(verdicts.for_unknown_pod()),
        by_address: roles.collect(),
    });
}

fn role(verdict: Verdict) -> PodRole {
    match verdict {
        Verdict::Served => PodRole::Served,
        Verdict::ClusterDns => PodRole::ClusterDns,
        Verdict::UnknownPod | Verdict::OtherPolicies(_) | Verdict::DeniedByPolicy => {
            PodRole::LeftToCni
        }
    }
}
