//! Combines the watches into the cluster configuration and the pod verdicts for this node.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::kube::Client;
use tokio::sync::{Notify, watch};
use tracing::{info, warn};

use super::args::Args;
use super::dns_service::{DnsService, DnsServiceWatch};
use super::findings::Findings;
use super::health::REFUSAL_GRACE;
use super::judge::{self, Judge};
use super::node_name::NodeName;
use super::ruling::Reason;
use super::selectors::Selectors;
use super::sources::SourcesWatch;
use super::table::{WatchState, Watches};
use super::verdicts::{Policy, Verdicts};
use super::zone::ZoneWatch;
use super::{Options, cni, events};
use crate::config::{ApiFacts, Cluster, SourceStatus};
use crate::dataplane::DnsEndpoint;
use crate::essential;

/// How often pods are judged when no object changes, since interfaces and time count too.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
/// The minimum time between updates, so that a burst of changes is handled as one.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(50);
/// A slow update is followed by a pause this many times as long, which bounds the share of a CPU
/// that constant change can take.
const REST_PER_UPDATE: u32 = 4;
/// Once Pods and NetworkPolicies are listed, the saved verdicts wait this long for the other lists.
const FIRST_LISTS_GRACE: Duration = Duration::from_secs(10);
/// Later verdicts wait this long for a new watch, so that a new kind seldom sends every pod away.
const NEW_LIST_GRACE: Duration = Duration::from_millis(300);

pub struct Node {
    pub args: Args,
    pub selectors: Selectors,
    pub options: Options,
    pub memory_limit: usize,
    pub cluster: watch::Sender<Option<Cluster>>,
    pub api_facts: watch::Sender<ApiFacts>,
    pub verdicts: watch::Sender<Verdicts>,
    pub findings: watch::Sender<Arc<Findings>>,
    pub dns_endpoints: watch::Sender<Option<Vec<DnsEndpoint>>>,
    pub serves_host: watch::Sender<bool>,
    pub changed: Arc<Notify>,
    pub pod_list_wanted: Arc<Notify>,
    /// Whether an earlier run could read the API.
    pub had_access: bool,
    pub zone: Option<ZoneWatch>,
    /// The warnings that have been logged, so that none is repeated.
    pub warned: HashSet<String>,
}

impl Node {
    pub async fn follow(mut self, client: Client, statuses: watch::Receiver<Vec<SourceStatus>>) {
        let NodeName { name, is_guess } = NodeName::find(&self.args);
        let watches = Watches {
            client,
            changed: self.changed.clone(),
            expect_refusals: self.options.as_node_cache,
        };
        let dns_watch = DnsServiceWatch::start(&watches, &self.args.dns_service);
        let mut judge = (self.options.steers).then(|| {
            Judge::start(
                &watches,
                &self.args,
                &self.selectors,
                &self.options,
                &name,
                self.memory_limit,
            )
        });
        if let Some(judge) = &judge {
            judge.list_pods_whenever(self.pod_list_wanted.clone());
        }
        let mut sources = None;
        if !self.options.as_node_cache {
            let watch = Arc::new(SourcesWatch::start(&watches, &self.args));
            let (client, name) = (watches.client.clone(), name.clone());
            let reporting = events::report_errors(client, name, watch.clone(), statuses);
            essential::spawn("Events", reporting);
            sources = Some(watch);
        }
        let (mut first_refusal, mut pending_since, mut has_judged) = (None, None, false);
        loop {
            let change = tokio::time::timeout(REVIEW_INTERVAL, self.changed.notified()).await;
            // Only the grace after a refusal can change the configuration while no object changes.
            let may_have_changed = change.is_ok() || first_refusal.is_some();
            let started = Instant::now();
            let had_access = self.had_access;
            // Whether a watch, and that of cluster DNS, know enough to replace the saved state.
            let mut is_settled = |state: WatchState| match state.min(dns_watch.state()) {
                WatchState::Unknown => false,
                WatchState::Refused => {
                    let since = first_refusal.get_or_insert_with(Instant::now);
                    !had_access || since.elapsed() > REFUSAL_GRACE
                }
                WatchState::Listed => true,
            };
            let is_complete = dns_watch.is_complete();
            let dns = dns_watch.snapshot();
            dns.note_endpoints(&name, is_complete);
            if is_settled(WatchState::Listed) {
                publish(&self.dns_endpoints, Some(dns.all_endpoints(&name)));
            }
            if let Some(sources) = &sources
                && may_have_changed
                && is_settled(sources.state())
                && let Some(endpoints) = self.endpoints(&watches, &dns, &name)
            {
                self.publish_cluster(&dns, endpoints, sources);
            }
            if let Some(judge) = &mut judge {
                let mut findings = judge.findings(&dns);
                // A daemon in a pod would at least find its own.
                findings.wrong_node_name = (is_guess && judge.has_no_pod()).then(|| name.clone());
                let is_ready = is_settled(judge.state());
                pending_since = (is_ready && judge.is_pending())
                    .then(|| pending_since.unwrap_or_else(Instant::now));
                let waits_for = |grace| pending_since.is_some_and(|it| it.elapsed() < grace);
                if has_judged && waits_for(NEW_LIST_GRACE) {
                    self.changed.notify_one();
                } else if has_judged || (is_ready && !waits_for(FIRST_LISTS_GRACE)) {
                    has_judged = true;
                    self.publish_findings(findings);
                    self.warn_of_judging(judge, &dns, dns_watch.state());
                } else {
                    let mut saved = Findings::clone(&self.findings.borrow());
                    saved.note_interfaces(cni::on_interfaces());
                    self.publish_findings(saved);
                }
            }
            let rest = MIN_UPDATE_INTERVAL.max(started.elapsed() * REST_PER_UPDATE);
            tokio::time::sleep(rest).await;
        }
    }

    /// Runs in place of [`Self::follow`] when there are no credentials. A CNI can still be
    /// detected.
    pub async fn run_without_api(self) {
        while self.findings.borrow().policy == Policy::Bypassed {
            let _ = tokio::time::timeout(REVIEW_INTERVAL, self.changed.notified()).await;
            self.publish_findings(judge::without_credentials());
            tokio::time::sleep(MIN_UPDATE_INTERVAL).await;
        }
        // The receivers take a closed channel for the end.
        std::future::pending().await
    }

    /// With no endpoints the ClusterIP is the upstream, and kube-proxy does the routing. Returns
    /// `None` while the saved ones should stay.
    fn endpoints(
        &mut self,
        watches: &Watches,
        dns: &DnsService,
        node: &str,
    ) -> Option<Vec<SocketAddr>> {
        let zone = self.zone.as_ref().map(ZoneWatch::zone).unwrap_or_default();
        if let Ok(endpoints) = dns.upstreams(node, &zone) {
            return Some(endpoints);
        }
        let watch = (self.zone).get_or_insert_with(|| ZoneWatch::start(watches, node));
        let cause = match watch.state() {
            WatchState::Unknown => return self.cluster.borrow().is_some().then(Vec::new),
            WatchState::Refused => "these credentials may not list Nodes".to_owned(),
            WatchState::Listed => format!("there is no Node {node}"),
        };
        self.warn_once(format!(
            "cluster DNS is asked at its ClusterIP: it is routed by zone, and {cause}"
        ));
        Some(Vec::new())
    }

    fn publish_cluster(
        &mut self,
        dns: &DnsService,
        endpoints: Vec<SocketAddr>,
        sources: &SourcesWatch,
    ) {
        let cluster = Cluster {
            service_ips: dns.cluster_ips(),
            endpoints,
            fragments: sources.fragments(),
        };
        if cluster.service_ips.is_empty() {
            let service = &self.args.dns_service;
            self.warn_once(format!(
                "found no ClusterIP for the Service {}/{}; --dns-service names another",
                service.namespace, service.name
            ));
        }
        let Some(facts) = sources.facts(&cluster.fragments) else {
            return;
        };
        if *self.api_facts.borrow() == facts {
            publish(&self.cluster, Some(cluster));
        } else {
            self.api_facts.send_replace(facts);
            self.cluster.send_replace(Some(cluster));
        }
    }

    fn publish_findings(&self, findings: Findings) {
        if findings.cause_to_leave_all() != self.findings.borrow().cause_to_leave_all() {
            warn_of_leaving(&findings);
        }
        publish(&self.verdicts, findings.verdicts());
        publish(&self.serves_host, findings.host.reason.is_served());
        publish(&self.findings, Arc::new(findings));
    }

    fn warn_of_judging(&mut self, judge: &Judge, dns: &DnsService, dns_state: WatchState) {
        let cause = "these credentials may not list Pods and NetworkPolicies";
        self.log_bypass(cause, !self.options.as_node_cache);
        if dns_state == WatchState::Refused || dns.cluster_ips().is_empty() {
            self.warn_of_loop("their Service cannot be read");
        } else if judge.has_cluster_dns_on_host_network(dns) {
            self.warn_of_loop("they use the host's network");
        }
    }

    /// Only rights that are missing by mistake are worth a warning.
    pub fn log_bypass(&mut self, cause: &str, expects_rights: bool) {
        let findings = self.findings.borrow().clone();
        if findings.policy != Policy::Bypassed || !findings.others.reason.is_served() {
            return;
        }
        let message = format!("NetworkPolicy is bypassed for DNS: {cause}");
        if expects_rights {
            self.warn_once(message);
        } else if self.warned.insert(message.clone()) {
            info!("{message}");
        }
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
        if !self.warned.contains(&message) {
            warn!("{message}");
            self.warned.insert(message);
        }
    }
}

/// A list that is under way is not worth a warning, and one that fails has its own.
pub fn warn_of_leaving(findings: &Findings) {
    let cause = findings.cause_to_leave_all();
    match cause.filter(|ruling| ruling.reason != Reason::NotRead) {
        Some(ruling) if findings.selection.is_unread => {
            warn!("the selectors choose no pod: {}", ruling.cause());
        }
        Some(ruling) => {
            warn!("every pod is {ruling}; `--network-policy ignore` serves them ahead of it");
        }
        None => {}
    }
}

/// Sends `value` only if it differs, so that receivers are not woken for nothing.
fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}
