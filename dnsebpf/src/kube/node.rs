//! Turns the watches into what this node's daemon acts on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::kube::Client;
use tokio::sync::watch;
use tracing::{info, warn};

use super::args::{Args, NetworkPolicy};
use super::dns_service::{DnsService, DnsServiceWatch};
use super::pods::PodsWatch;
use super::sources::SourcesWatch;
use super::table::{Standing, Watches};
use super::verdicts::{Policy, Verdicts};
use super::{Options, cni, events};
use crate::config::{Cluster, SourceStatus};

/// How often to look for a CNI when no object changes.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// A burst of changes is acted on at most this often.
const PACE: Duration = Duration::from_millis(50);
/// An API server that is starting refuses everyone for a moment. That must not undo saved state.
const REFUSAL_GRACE: Duration = Duration::from_secs(30);

pub struct Node {
    pub args: Args,
    pub options: Options,
    pub cluster: watch::Sender<Option<Cluster>>,
    pub verdicts: watch::Sender<Verdicts>,
    /// Whether an earlier run could read the API.
    pub had_access: bool,
    pub said: HashSet<String>,
}

impl Node {
    pub async fn follow(mut self, client: Client, statuses: watch::Receiver<Vec<SourceStatus>>) {
        let name = self.name();
        let watches = Watches {
            client,
            changed: Arc::default(),
            expect_refusals: self.options.as_node_cache,
        };
        let dns_watch = DnsServiceWatch::start(&watches, &self.args.dns_service);
        let pods = (self.options.steers).then(|| PodsWatch::start(&watches, &self.args, &name));
        let sources = (!self.options.as_node_cache).then(|| {
            let sources = Arc::new(SourcesWatch::start(&watches, &self.args));
            let (client, name) = (watches.client.clone(), name.clone());
            let reporting = events::report_errors(client, name, sources.clone(), statuses);
            tokio::spawn(reporting);
            sources
        });
        let mut first_refusal = None;
        loop {
            let _ = tokio::time::timeout(LOOK_INTERVAL, watches.changed.notified()).await;
            let had_access = self.had_access;
            let mut is_settled = |standing: Standing| match standing.min(dns_watch.standing()) {
                Standing::Unknown => false,
                Standing::Refused => {
                    let since = first_refusal.get_or_insert_with(Instant::now);
                    !had_access || since.elapsed() > REFUSAL_GRACE
                }
                Standing::Listed => true,
            };
            let dns = dns_watch.now();
            if let Some(sources) = sources.as_ref().filter(|s| is_settled(s.standing())) {
                self.publish_cluster(&dns, sources, &name);
            }
            match pods.as_ref().filter(|pods| is_settled(pods.standing())) {
                Some(pods) => self.publish_verdicts(&dns, pods, dns_watch.standing()),
                None => self.look_for_cni(),
            }
            tokio::time::sleep(PACE).await;
        }
    }

    /// With no credentials there is still a CNI to look for.
    pub async fn do_without_api(mut self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.look_for_cni();
        }
    }

    fn name(&self) -> String {
        let given = self.args.node_name.clone();
        given.filter(|name| !name.is_empty()).unwrap_or_else(|| {
            let host = nix::unistd::gethostname().unwrap_or_default();
            let name = host.to_string_lossy().to_lowercase();
            info!("taking this node's name to be {name}; NODE_NAME or --node-name sets it");
            name
        })
    }

    fn publish_cluster(&mut self, dns: &DnsService, sources: &SourcesWatch, node: &str) {
        let cluster = Cluster {
            service_ips: dns.cluster_ips(),
            endpoints: dns.upstreams(node),
            fragments: sources.fragments(),
        };
        if cluster.service_ips.is_empty() {
            let service = &self.args.dns_service;
            self.warn_once(format!(
                "found no ClusterIP for the Service {}/{}; --dns-service names another",
                service.namespace, service.name
            ));
        }
        publish(&self.cluster, Some(cluster));
    }

    fn publish_verdicts(&mut self, dns: &DnsService, pods: &PodsWatch, dns_standing: Standing) {
        let verdicts = Verdicts {
            policy: pods.policy(),
            cni: self.cni(),
            pods: pods.judge(dns, &self.options.local_ips),
        };
        if verdicts.policy == Policy::Bypassed {
            self.warn_of_bypass("these credentials may not list Pods and NetworkPolicies");
        }
        if dns_standing == Standing::Refused || dns.cluster_ips().is_empty() {
            self.warn_of_loop("their Service cannot be read");
        } else if pods.has_cluster_dns_on_host_network(dns) {
            self.warn_of_loop("they use the host's network");
        }
        publish(&self.verdicts, verdicts);
    }

    pub fn look_for_cni(&mut self) {
        let cni = self.cni();
        (self.verdicts).send_if_modified(|now| std::mem::replace(&mut now.cni, cni) != cni);
    }

    fn cni(&mut self) -> Option<cni::Cni> {
        let matters = self.options.steers && self.args.network_policy == NetworkPolicy::Respect;
        let cni = matters.then(cni::detect)??;
        self.warn_once(format!(
            "{cni} runs here and has policies of its own, so pods are left to it; \
             `--network-policy ignore` serves them ahead of it"
        ));
        Some(cni)
    }

    pub fn warn_of_bypass(&mut self, cause: &str) {
        self.warn_once(format!("NetworkPolicy is bypassed for DNS: {cause}"));
    }

    pub fn warn_of_loop(&mut self, cause: &str) {
        if self.options.cluster_dns_may_loop {
            self.warn_once(format!(
                "cluster DNS pods cannot be recognised, since {cause}; if they inherit the managed \
                 resolv.conf their queries will loop, which `--upstream host` prevents"
            ));
        }
    }

    fn warn_once(&mut self, message: String) {
        if !self.said.contains(&message) {
            warn!("{message}");
            self.said.insert(message);
        }
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}
