//! Watches this node's Pods and the cluster's NetworkPolicies, and decides which pods may be
//! served.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::args::{Args, NetworkPolicy};
use super::dns_service::DnsService;
use super::footprint::{Footprint, Packed, allocation};
use super::limits::Allowance;
use super::object::{Endpoint, Kind, Object};
use super::policy::{DnsTarget, EgressPolicy, allows_any_pod, allows_dns};
use super::query::Query;
use super::selector::Labels;
use super::table::{Table, WatchState, Watches};
use super::verdicts::{PodVerdict, Policy, Verdict};
use crate::dataplane::Roster;
use crate::essential;

/// Pods that start together share a list.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
struct Pod {
    namespace: String,
    name: String,
    labels: Labels,
    ips: Vec<IpAddr>,
    host_network: bool,
}

pub struct PodsWatch {
    node: String,
    dns_namespace: String,
    pods: Table<Pod>,
    /// `None` with `--network-policy ignore`.
    policy: Option<PolicyTables>,
}

struct PolicyTables {
    policies: Table<Packed<EgressPolicy>>,
    dns_namespace: Table<Object>,
    /// The last result of [`Self::allow_any_pod`], after its inputs. It reads every policy of the
    /// cluster, which is too much for each change to a Pod.
    last_review: Option<((u64, DnsTarget), bool)>,
}

impl PolicyTables {
    /// Whether a pod may ask DNS whatever its namespace and labels are.
    fn allow_any_pod(&mut self, target: DnsTarget) -> bool {
        let policies = self.policies.rows();
        if !policies.is_following() || !policies.is_wholly_complete() {
            return false;
        }
        let inputs = (policies.changes(), target);
        if let Some((last_inputs, allows)) = &self.last_review
            && *last_inputs == inputs
        {
            return *allows;
        }
        let allows = (policies.namespaces())
            .all(|namespace| allows_any_pod(policies.within(namespace), namespace, &inputs.1));
        self.last_review = Some((inputs, allows));
        allows
    }

    fn dns_namespace_labels(&self) -> Labels {
        let rows = self.dns_namespace.rows();
        let namespace = rows.all().next().filter(|_| rows.is_complete(""));
        namespace
            .map(|object| object.labels().clone())
            .unwrap_or_default()
    }
}

impl Pod {
    fn of(object: Object) -> Option<Self> {
        if object.is_finished_pod() {
            return None;
        }
        Some(Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            ips: object.pod_ips(),
            host_network: object.spec.host_network,
            labels: object.metadata.labels.unwrap_or_default(),
        })
    }
}

impl Footprint for Pod {
    fn heap_bytes(&self) -> usize {
        self.namespace.heap_bytes()
            + self.name.heap_bytes()
            + self.labels.heap_bytes()
            + allocation(size_of_val(&*self.ips))
    }
}

impl PodsWatch {
    pub fn start(watches: &Watches, args: &Args, node: &str, memory_limit: usize) -> Self {
        let dns_namespace = args.dns_service.namespace.clone();
        let policy = match args.network_policy {
            NetworkPolicy::Respect => Some(PolicyTables {
                policies: watches.table(
                    Query::all(Kind::NetworkPolicy),
                    Allowance::for_policies(memory_limit),
                    EgressPolicy::pack,
                ),
                dns_namespace: watches.table(
                    Query::all(Kind::Namespace).named(&dns_namespace),
                    Allowance::for_small_watch(
                        "Pods that have egress policies may be left to the CNI.",
                    ),
                    Some,
                ),
                last_review: None,
            }),
            NetworkPolicy::Ignore => None,
        };
        Self {
            node: node.to_owned(),
            dns_namespace,
            pods: watches.table(
                Query::all(Kind::Pod).with_field("spec.nodeName", node),
                Allowance::for_small_watch("Pods there count as unknown."),
                Pod::of,
            ),
            policy,
        }
    }

    pub fn list_whenever(&self, wanted: Arc<Notify>) {
        let pods = self.pods.clone();
        essential::spawn("Pod lists", async move {
            loop {
                wanted.notified().await;
                pods.rows().list_now();
                tokio::time::sleep(MIN_LIST_INTERVAL).await;
            }
        });
    }

    pub fn roster(
        &mut self,
        verdicts: &[PodVerdict],
        dns: &DnsService,
        local_ips: &[IpAddr],
    ) -> Roster {
        let allows_any_pod = self.policy.as_mut().is_some_and(|tables| {
            let target = dns.policy_target(local_ips, tables.dns_namespace_labels());
            tables.allow_any_pod(target)
        });
        let rows = self.pods.rows();
        Roster {
            pods: verdicts.iter().map(PodVerdict::for_roster).collect(),
            listed_at: rows.listed_at(),
            is_incomplete: !rows.is_wholly_complete(),
            allows_any_pod,
        }
    }

    pub fn state(&self) -> WatchState {
        let of_policy = |p: &PolicyTables| p.policies.state().min(p.dns_namespace.state());
        let policy = self.policy.as_ref().map_or(WatchState::Listed, of_policy);
        self.pods.state().min(policy)
    }

    pub fn policy(&self) -> Policy {
        let Some(tables) = &self.policy else {
            return Policy::Ignored;
        };
        match self.pods.state().min(tables.policies.state()) {
            WatchState::Refused => Policy::Bypassed,
            WatchState::Unknown | WatchState::Listed => Policy::Respected,
        }
    }

    /// A verdict for each pod of this node that has its own network namespace, or will have. Unless
    /// policies are respected, cluster DNS's endpoints whose Pods are unknown get one too.
    pub fn verdicts(&self, dns: &DnsService, local_ips: &[IpAddr]) -> Vec<PodVerdict> {
        match &self.policy {
            Some(tables) if self.policy() == Policy::Respected => {
                let target = dns.policy_target(local_ips, tables.dns_namespace_labels());
                let policies = tables.policies.rows();
                self.verdicts_on_pods(dns, |namespace, pods, has_all_pods| {
                    (has_all_pods && policies.is_complete(namespace))
                        .then(|| allows_dns(policies.within(namespace), namespace, pods, &target))
                })
            }
            _ => {
                let mut verdicts =
                    self.verdicts_on_pods(dns, |_, pods, _| Some(vec![true; pods.len()]));
                verdicts.extend(self.verdicts_on_endpoints(dns));
                verdicts
            }
        }
    }

    /// `may_ask_dns` is given a namespace, the labels of its pods here, and whether those are up to
    /// date. It answers for each pod, or returns `None` if it cannot tell.
    fn verdicts_on_pods(
        &self,
        dns: &DnsService,
        may_ask_dns: impl Fn(&str, &[&Labels], bool) -> Option<Vec<bool>>,
    ) -> Vec<PodVerdict> {
        let rows = self.pods.rows();
        let pods: Vec<_> = rows.all().filter(|pod| !pod.host_network).collect();
        let mut verdicts = Vec::new();
        for pods in pods.chunk_by(|a, b| a.namespace == b.namespace) {
            let namespace = &pods[0].namespace;
            let labels: Vec<_> = pods.iter().map(|pod| &pod.labels).collect();
            let allowed = may_ask_dns(namespace, &labels, rows.is_complete(namespace));
            for (index, pod) in pods.iter().enumerate() {
                let verdict = match &allowed {
                    None => Verdict::UnknownPod,
                    Some(allowed) if !allowed[index] => Verdict::DeniedByPolicy,
                    Some(_) if is_cluster_dns(pod, dns) => Verdict::ClusterDns,
                    Some(_) => Verdict::Served,
                };
                verdicts.push(PodVerdict {
                    name: format!("{namespace}/{}", pod.name),
                    ips: pod.ips.clone(),
                    verdict,
                });
            }
        }
        verdicts
    }

    /// Verdicts on this node's cluster DNS pods that are known only as endpoints of the Service.
    /// This recognises them even if we may not read Pods.
    fn verdicts_on_endpoints(&self, dns: &DnsService) -> Vec<PodVerdict> {
        let pods = self.pods.rows();
        let is_known = |ip: IpAddr| pods.all().any(|pod| pod.ips.contains(&ip));
        let mut verdicts = Vec::new();
        for endpoint in dns.endpoints() {
            let may_be_here = endpoint
                .node_name
                .as_ref()
                .is_none_or(|node| *node == self.node);
            if may_be_here && !endpoint.ips().any(is_known) {
                let name = endpoint.target_ref.as_ref().map_or("?", |pod| &pod.name);
                verdicts.push(PodVerdict {
                    name: format!("{}/{name}", self.dns_namespace),
                    ips: endpoint.ips().collect(),
                    verdict: Verdict::ClusterDns,
                });
            }
        }
        verdicts
    }

    /// Whether a cluster DNS pod uses the host's network. Its queries then cannot be told from
    /// those of any host process.
    pub fn has_cluster_dns_on_host_network(&self, dns: &DnsService) -> bool {
        let pods = self.pods.rows();
        let mut on_host = pods.all().filter(|pod| pod.host_network);
        on_host.any(|pod| is_cluster_dns(pod, dns))
    }
}

fn is_cluster_dns(pod: &Pod, dns: &DnsService) -> bool {
    let mut published = dns.endpoints().flat_map(Endpoint::ips);
    dns.selects(&pod.namespace, &pod.labels) || published.any(|ip| pod.ips.contains(&ip))
}
