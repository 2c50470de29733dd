//! Connects the daemon to what the Kubernetes API says.

use std::sync::Arc;

use anyhow::Result;

use super::Daemon;
use crate::config::{CorefileSource, Settings, UpstreamChoice};
use crate::dataplane::{PodRules, RosterRules};
use crate::kube::{self, Kube, Policy, Verdicts};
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
        let (mut verdicts, mut roster) = (self.kube.verdicts.clone(), self.kube.roster.clone());
        let (current, current_roster) = (verdicts.clone(), roster.clone());
        let list_wanted = self.kube.pod_list_wanted.clone();
        let set_rules = move || {
            let verdicts = current.borrow().clone();
            if verdicts.policy != Policy::Respected || verdicts.cni.is_some() {
                return dataplane.set_pod_rules(pod_rules(&verdicts));
            }
            let roster_rules = RosterRules {
                roster: current_roster.borrow().clone(),
                list_wanted: list_wanted.clone(),
                shows_other_cni: |interface| kube::cni::maker_of(interface).is_some(),
            };
            dataplane.set_roster_rules(pod_rules(&verdicts), roster_rules);
        };
        set_rules();
        essential::spawn("pod rules", async move {
            loop {
                tokio::select! {
                    Ok(()) = verdicts.changed() => set_rules(),
                    Ok(()) = roster.changed() => set_rules(),
                    else => break,
                }
            }
        });
    }
}

fn pod_rules(verdicts: &Verdicts) -> PodRules {
    let addresses = verdicts.pods.iter().flat_map(|pod| &pod.ips);
    let roles = addresses.map(|&ip| (ip, verdicts.for_address(ip).role()));
    PodRules {
        unknown: verdicts.for_unknown_pod().role(),
        by_address: roles.collect(),
    }
}
