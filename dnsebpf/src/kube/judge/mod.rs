//! Decides which of this node's pods may be served, by giving the model in [`crate::policy`] what
//! the API says.
//!
//! `policies` watches the kinds that the cluster has, `facts` what they select by, and `cnis` the
//! signs of a CNI. `trust` says whether a watch can be relied on, and `decisions` asks the model,
//! which reads the policies through `store`. `choice` then takes out the pods that are not chosen.

mod choice;
mod cnis;
mod decisions;
mod facts;
mod packed;
mod policies;
mod store;
#[cfg(test)]
mod tests;
mod trust;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use self::choice::Choice;
use self::cnis::{CniWatches, Detected, calico_without_crds};
use self::decisions::{AnyPod, Decisions};
use self::facts::FactWatches;
use self::policies::Policies;
use self::store::OVER_LIMIT;
use self::trust::Trust;
use super::args::{Args, NetworkPolicy};
use super::dns_service::DnsService;
use super::findings::{Findings, NewPods, PodFinding};
use super::limits::Allowance;
use super::object::Endpoint;
use super::pods::Pod;
use super::query::{Detail, Query};
use super::resource::Kind;
use super::ruling::{Reason, Ruling};
use super::selectors::Selectors;
use super::table::{Rows, Table, WatchState, Watches};
use super::verdicts::Policy;
use super::{Options, cni};
use crate::essential;
use crate::policy::{Cnis, Facts, Scope, Vendor};

/// Pods that start together share a list.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(100);

pub struct Judge {
    node: String,
    cluster_dns_may_loop: bool,
    pods: Table<Pod>,
    choice: Choice,
    /// `None` with `--network-policy ignore`.
    inputs: Option<Inputs>,
}

struct Inputs {
    policies: Policies,
    facts: FactWatches,
    cnis: CniWatches,
    /// One for each reading of the node.
    decisions: Vec<Decisions>,
    any_pod: AnyPod,
}

impl Judge {
    pub fn start(
        watches: &Watches,
        args: &Args,
        selectors: &Selectors,
        options: &Options,
        node: &str,
        memory_limit: usize,
    ) -> Self {
        let scope = Scope {
            dns_namespace: args.dns_service.namespace.clone(),
            node: node.to_owned(),
        };
        let query = Query::all(Kind::Pod).with_field("spec.nodeName", node);
        let allowance = Allowance::for_small_watch("Pods there count as unknown.");
        Self {
            node: node.to_owned(),
            cluster_dns_may_loop: options.cluster_dns_may_loop,
            pods: watches.table(query.reading(Detail::Whole), allowance, Pod::of),
            choice: Choice::start(watches, selectors),
            inputs: (args.network_policy == NetworkPolicy::Respect).then(|| Inputs {
                policies: Policies::start(watches, scope, memory_limit),
                facts: FactWatches::new(watches, memory_limit),
                cnis: CniWatches::start(watches, node),
                decisions: Vec::new(),
                any_pod: AnyPod::new(watches.changed.clone()),
            }),
        }
    }

    pub fn list_pods_whenever(&self, wanted: Arc<Notify>) {
        let pods = self.pods.clone();
        essential::spawn("Pod lists", async move {
            loop {
                wanted.notified().await;
                pods.rows().list_now();
                tokio::time::sleep(MIN_LIST_INTERVAL).await;
            }
        });
    }

    /// How far the watches of Pods and NetworkPolicies have got.
    pub fn state(&self) -> WatchState {
        let of_policies = self.inputs.iter().map(|it| it.policies.standard_state());
        of_policies.fold(self.pods.state(), WatchState::min)
    }

    /// Whether the API has said that no Pod is on a node of this name.
    pub fn has_no_pod(&self) -> bool {
        let rows = self.pods.rows();
        rows.state() == WatchState::Listed && rows.is_wholly_complete() && rows.all().count() == 0
    }

    /// Whether some other watch awaits its first reply.
    pub fn is_pending(&self) -> bool {
        let awaits_reply = |inputs: &Inputs| {
            inputs.policies.is_pending() || inputs.facts.is_pending() || inputs.cnis.is_pending()
        };
        self.choice.is_pending() || self.inputs.as_ref().is_some_and(awaits_reply)
    }

    /// Also starts the watches that have become necessary.
    pub fn findings(&mut self, dns: &DnsService) -> Findings {
        let rows = self.pods.rows();
        let (pods, trust) = (Vec::from_iter(rows.all()), Trust::by(&rows));
        let doubt = trust.doubt_about(&rows);
        let mut findings = match &mut self.inputs {
            None => unchecked(Policy::Ignored, &pods),
            Some(inputs) => {
                inputs.policies.follow_kinds();
                let states = [rows.state(), inputs.policies.standard_state()];
                if states == [WatchState::Refused; 2] {
                    without_rights(&inputs.policies)
                } else {
                    inputs.judge(&pods, |it| rows.is_complete(it), doubt.clone(), dns, trust)
                }
            }
        };
        findings.new_pods.listed_at = rows.listed_at();
        findings.new_pods.is_incomplete = !rows.is_wholly_complete();
        findings.missing_rights = rows.missing_rights();
        if let Some(inputs) = &self.inputs {
            findings.missing_rights.extend(inputs.missing_rights());
        }
        for right in self.choice.missing_rights() {
            if !findings.missing_rights.contains(&right) {
                findings.missing_rights.push(right);
            }
        }
        self.mark_cluster_dns(&mut findings, &rows, dns);
        self.choice.apply(&mut findings, &pods, doubt, trust);
        findings
    }

    /// A pod of cluster DNS that is left to the CNI could still reach us at the local address, and
    /// its queries would loop. So only a policy leaves it, and only where it cannot be asking us.
    fn mark_cluster_dns(&self, findings: &mut Findings, rows: &Rows<Pod>, dns: &DnsService) {
        for pod in rows.all().filter(|pod| is_cluster_dns(pod, dns)) {
            let name = pod.full_name();
            match findings.pods.iter_mut().find(|it| it.name == name) {
                Some(found) if found.ruling.reason.is_by_policy() && !self.cluster_dns_may_loop => {
                }
                Some(found) => found.ruling = Reason::ClusterDns.into(),
                None => findings.host = Reason::Unsure.because("cluster DNS is on its network"),
            }
        }
        if rows.state() == WatchState::Listed && findings.policy == Policy::Respected {
            return;
        }
        // The Service's endpoints show them even if we may not read Pods.
        let is_known = |ip: IpAddr| rows.all().any(|pod| pod.ips.contains(&ip));
        for endpoint in dns.endpoints() {
            let may_be_here = (endpoint.node_name.as_ref()).is_none_or(|node| *node == self.node);
            if may_be_here && !endpoint.ips().any(is_known) {
                let name = endpoint.target_ref.as_ref().map_or("?", |pod| &pod.name);
                let (name, ips) = (format!("{}/{name}", dns.namespace()), endpoint.ips());
                (findings.pods).push(PodFinding::new(name, ips.collect(), Reason::ClusterDns));
            }
        }
    }

    /// Whether a cluster DNS pod uses the host's network. Its queries then cannot be told from
    /// those of any host process.
    pub fn has_cluster_dns_on_host_network(&self, dns: &DnsService) -> bool {
        let pods = self.pods.rows();
        let mut on_host = pods.all().filter(|pod| pod.host_network);
        on_host.any(|pod| is_cluster_dns(pod, dns))
    }
}

impl Inputs {
    /// `doubt` is about the watch of `pods`, and `has_all_pods` takes a namespace.
    fn judge(
        &mut self,
        pods: &[&Pod],
        has_all_pods: impl Fn(&str) -> bool,
        doubt: Option<Ruling>,
        dns: &DnsService,
        trust: Trust,
    ) -> Findings {
        let clients = Vec::from_iter(pods.iter().copied().filter(|pod| !pod.host_network));
        let detected = self.cnis.detect(pods, &self.policies, trust);
        self.watch_what_is_needed(&clients, dns);
        let mut findings = unchecked(Policy::Respected, &clients);
        findings.cnis.clone_from(&detected.evidence);
        let doubt = doubt.or_else(|| self.policies.doubt(trust));
        if let Some(cause) = doubt.as_ref().or(detected.doubt.as_ref()) {
            findings.host = Reason::Unchecked.into();
            findings.leave_all(cause);
            self.decisions.clear();
            return findings;
        }
        self.ask_model(&mut findings, &clients, &detected, dns, trust);
        for (pod, found) in clients.iter().zip(&mut findings.pods) {
            if !has_all_pods(&pod.namespace) {
                found.ruling = Reason::OverLimit.because(OVER_LIMIT);
            } else if let Some(cause) = self.cause_beyond_model(pod) {
                found.ruling.tighten(cause);
            }
        }
        let store = self.policies.store(trust);
        let objects = self.policies.objects();
        findings.new_pods = NewPods {
            are_all_allowed: findings.pods.iter().all(|it| it.ruling.reason.is_served())
                && self.policies.is_following()
                && !self.policies.has_objects_of_unknown_kind()
                && self.any_pod.is_allowed(&self.decisions, &store, objects),
            ..NewPods::default()
        };
        findings
    }

    fn watch_what_is_needed(&mut self, clients: &[&Pod], dns: &DnsService) {
        let of_pods = clients.iter().map(|pod| pod.namespace.as_str());
        let namespaces = BTreeSet::from_iter(of_pods.chain([dns.namespace()]).map(Box::from));
        self.policies.want(&namespaces);
        if self.policies.objects() > 0 || self.facts.watches_peers() {
            self.facts.watch_peers(dns);
        }
        if self.policies.needs_service_accounts() {
            self.facts.watch_service_accounts(&namespaces);
        }
    }

    /// `findings.pods` are in the order of `clients`.
    fn ask_model(
        &mut self,
        findings: &mut Findings,
        clients: &[&Pod],
        detected: &Detected,
        dns: &DnsService,
        trust: Trust,
    ) {
        let store = self.policies.store(trust);
        let described = Vec::from_iter(clients.iter().map(|pod| self.facts.pod(pod, trust)));
        let mut earlier = std::mem::take(&mut self.decisions);
        let mut under = |cnis: Cnis| {
            let facts = Facts {
                dns: self.facts.cluster_dns(dns, trust),
                cnis,
                node_labels: self.cnis.node_labels(trust),
            };
            let mut decisions = Decisions::resume(&mut earlier, &store, facts);
            let rulings = decisions.on_pods(&store, &described);
            (decisions, rulings)
        };
        let mut all = Vec::new();
        findings.host = Reason::Unchecked.into();
        for cnis in &detected.readings {
            let (mut decisions, rulings) = under(cnis.clone());
            findings.host.tighten(decisions.on_host(&store));
            for (found, ruling) in findings.pods.iter_mut().zip(rulings) {
                found.ruling.tighten(ruling);
            }
            all.push(decisions);
        }
        // A Pod's own annotation gives a reading for that pod alone.
        let is_calico_known = detected.readings.iter().any(|cnis| cnis.calico);
        if !is_calico_known && clients.iter().any(|pod| pod.marks.has_calico) {
            let (decisions, rulings) = under(Cnis {
                calico: true,
                ..detected.readings[0].clone()
            });
            for ((found, ruling), pod) in findings.pods.iter_mut().zip(rulings).zip(clients) {
                if pod.marks.has_calico {
                    found.ruling.tighten(ruling);
                }
            }
            all.push(decisions);
        }
        self.decisions = all;
    }

    fn cause_beyond_model(&self, pod: &Pod) -> Option<Ruling> {
        if pod.marks.has_calico && !self.policies.has_kinds_of(Vendor::Calico) {
            Some(calico_without_crds())
        } else if pod.marks.has_security_groups {
            Some(Reason::Unsure.because("it has EC2 security groups"))
        } else if pod.marks.has_visible_dns {
            Some(Reason::MustSeeDns.because("an annotation asks Cilium to see its DNS"))
        } else {
            self.policies.object_of_unknown_kind(&pod.namespace)
        }
    }

    fn missing_rights(&self) -> Vec<String> {
        let (policies, facts) = (self.policies.missing_rights(), self.facts.missing_rights());
        [policies, facts, self.cnis.missing_rights()].concat()
    }
}

/// Findings that serve each of these pods that has a network namespace of its own.
fn unchecked(policy: Policy, pods: &[&Pod]) -> Findings {
    let clients = pods.iter().filter(|pod| !pod.host_network);
    let clients =
        clients.map(|pod| PodFinding::new(pod.full_name(), pod.ips.clone(), Reason::Unchecked));
    Findings {
        pods: clients.collect(),
        ..Findings::new(policy)
    }
}

/// As under node-cache's service account. Discovery is open to every account.
fn without_rights(policies: &Policies) -> Findings {
    let mut findings = without_credentials();
    if let Some(kind) = policies.other_kind() {
        let cause = format!("the cluster has {kind}, and we may list neither Pods nor policies");
        findings.leave_all(&Reason::MissingRight.because(cause));
    }
    findings
}

/// NetworkPolicy is bypassed, as node-cache does. A CNI's own policies are not.
pub fn without_credentials() -> Findings {
    let mut findings = Findings::new(Policy::Bypassed);
    findings.note_interfaces(cni::on_interfaces());
    findings
}

fn is_cluster_dns(pod: &Pod, dns: &DnsService) -> bool {
    let mut published = dns.endpoints().flat_map(Endpoint::ips);
    dns.selects(&pod.namespace, &pod.labels) || published.any(|ip| pod.ips.contains(&ip))
}
