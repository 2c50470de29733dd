//! Connects the daemon to what the Kubernetes API says.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::Daemon;
use crate::config::{self, CorefileSource, Settings, UpstreamChoice};
use crate::dataplane::RosterRules;
use crate::kube::{self, Findings, Kube};
use crate::{admin, essential, host, state};

/// How long a node's first start waits to see whether the API has a Corefile.
const FIRST_COREFILE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn watch(
    settings: &Settings,
    kube: &kube::Args,
    selectors: kube::Selectors,
    host: &host::Args,
) -> Result<Kube> {
    let options = kube::Options {
        state_dir: settings.state_dir.clone(),
        local_ips: settings.local_ips.clone(),
        steers: settings.dataplane,
        as_node_cache: matches!(settings.corefile, CorefileSource::NodeCache { .. }),
        cluster_dns_may_loop: host.manage_resolv_conf.is_some()
            && settings.upstream == UpstreamChoice::Cluster,
    };
    Kube::start_within(kube, selectors, options, settings.memory_limit)
}

/// The domain is fixed for the life of the process. A restart finds the API's Corefile among the saved
/// sources, and so does not wait.
pub(super) async fn learn_domain(settings: &mut Settings, kube: &Kube) {
    let mut cluster = kube.cluster.clone();
    let is_first_start = !state::CONFIG.path(&settings.state_dir).exists();
    if is_first_start && settings.corefile == CorefileSource::BuiltIn {
        let _ = timeout(FIRST_COREFILE_TIMEOUT, cluster.wait_for(Option::is_some)).await;
    }
    let known = cluster.borrow().clone();
    config::learn_cluster_domain(settings, known);
}

impl Daemon {
    /// The first rules are set before this returns, and so before any pod is hooked.
    pub(super) fn follow_cluster(&self) {
        let Some(dataplane) = self.instance.dataplane.as_ref().map(Arc::clone) else {
            return;
        };
        admin::register_pod_gauge(&self.instance);
        let (instance, mut findings) = (self.instance.clone(), self.kube.findings.clone());
        let list_wanted = self.kube.pod_list_wanted.clone();
        let review_wanted = self.kube.review_wanted.clone();
        let set_rules = move |findings: &Arc<Findings>| {
            instance.findings.store(findings.clone());
            dataplane.set_roster_rules(RosterRules {
                roster: findings.roster(),
                list_wanted: list_wanted.clone(),
                shows_overlooked_cni: Box::new(findings.overlooked_cni()),
                review_wanted: review_wanted.clone(),
            });
        };
        set_rules(&findings.borrow_and_update());
        essential::spawn("pod rules", async move {
            while findings.changed().await.is_ok() {
                set_rules(&findings.borrow_and_update());
            }
        });
    }
}
