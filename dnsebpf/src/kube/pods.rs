//! Watches this node's Pods and the cluster's NetworkPolicies, and judges each pod.

use std::net::IpAddr;

use super::args::{Args, NetworkPolicy};
use super::dns_service::DnsService;
use super::object::{Endpoint, Kind, Object};
use super::policy::{EgressPolicy, allows_dns};
use super::selector::Labels;
use super::table::{Standing, Table, Watches};
use super::verdicts::{PodVerdict, Policy, Verdict};
use super::watch::Query;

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
    /// `None` if policy is ignored.
    policy: Option<PolicyTables>,
}

struct PolicyTables {
    policies: Table<EgressPolicy>,
    dns_namespace: Table<Object>,
}

impl Pod {
    fn of(object: Object) -> Option<Self> {
        let pod = Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            ips: object.pod_ips(),
            host_network: object.spec.host_network,
            labels: object.metadata.labels.unwrap_or_default(),
        };
        (!pod.ips.is_empty()).then_some(pod)
    }
}

impl PodsWatch {
    pub fn start(watches: &Watches, args: &Args, node: &str) -> Self {
        let dns_namespace = args.dns_service.namespace.clone();
        let policy = (args.network_policy == NetworkPolicy::Respect).then(|| PolicyTables {
            policies: watches.table(Query::all(Kind::NetworkPolicy), EgressPolicy::of),
            dns_namespace: watches.table(Query::all(Kind::Namespace).named(&dns_namespace), Some),
        });
        Self {
            node: node.to_owned(),
            dns_namespace,
            pods: watches.table(Query::all(Kind::Pod).whose("spec.nodeName", node), Pod::of),
            policy,
        }
    }

    pub fn standing(&self) -> Standing {
        let of_policy = |p: &PolicyTables| p.policies.standing().min(p.dns_namespace.standing());
        let policy = self.policy.as_ref().map_or(Standing::Listed, of_policy);
        self.pods.standing().min(policy)
    }

    pub fn policy(&self) -> Policy {
        let Some(tables) = &self.policy else {
            return Policy::Ignored;
        };
        match self.pods.standing().min(tables.policies.standing()) {
            Standing::Refused => Policy::Bypassed,
            Standing::Unknown | Standing::Listed => Policy::Respected,
        }
    }

    pub fn judge(&self, dns: &DnsService, local_ips: &[IpAddr]) -> Vec<PodVerdict> {
        let respected = self.policy() == Policy::Respected;
        let policy = self.policy.as_ref().filter(|_| respected).map(|tables| {
            let namespace = tables.dns_namespace.rows();
            let labels = namespace.all().next().map(|n| n.labels().clone());
            let target = dns.policy_target(local_ips, labels.unwrap_or_default());
            (tables.policies.rows(), target)
        });
        let verdict = |pod: &Pod| {
            let is_denied = policy.as_ref().is_some_and(|(policies, target)| {
                let policies = policies.within(&pod.namespace);
                !allows_dns(policies, &pod.namespace, &pod.labels, target)
            });
            match (is_denied, is_cluster_dns(pod, dns)) {
                (true, _) => Verdict::DeniedByPolicy,
                (false, true) => Verdict::ClusterDns,
                (false, false) => Verdict::Served,
            }
        };
        let pods = self.pods.rows();
        let with_veths = pods.all().filter(|pod| !pod.host_network);
        let judged = with_veths.map(|pod| PodVerdict {
            name: format!("{}/{}", pod.namespace, pod.name),
            ips: pod.ips.clone(),
            verdict: verdict(pod),
        });
        let mut verdicts: Vec<_> = judged.collect();
        if !respected {
            // Endpoints name the cluster DNS pods even where Pods cannot be read.
            let is_here = |e: &&Endpoint| e.node_name.as_ref().is_none_or(|n| *n == self.node);
            let is_new = |e: &&Endpoint| e.ips().all(|ip| pods.all().all(|p| !p.ips.contains(&ip)));
            let endpoints = dns.endpoints().filter(is_here).filter(is_new);
            verdicts.extend(endpoints.map(|endpoint| {
                let name = endpoint.target_ref.as_ref().map_or("?", |pod| &pod.name);
                PodVerdict {
                    name: format!("{}/{name}", self.dns_namespace),
                    ips: endpoint.ips().collect(),
                    verdict: Verdict::ClusterDns,
                }
            }));
        }
        verdicts
    }

    /// Such a pod's queries look like any host process's.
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
