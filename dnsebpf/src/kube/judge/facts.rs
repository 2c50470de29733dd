//! Watches what policies select by, besides this node's Pods. Each watch starts once it is needed,
//! and a fact that cannot be read is given to the model as unknown.

use std::collections::BTreeSet;

use super::packed::Packed;
use super::trust::Trust;
use crate::kube::dns_service::DnsService;
use crate::kube::footprint::Footprint;
use crate::kube::limits::Allowance;
use crate::kube::object::Object;
use crate::kube::pods::Pod;
use crate::kube::query::{Detail, Query};
use crate::kube::resource::Kind;
use crate::kube::table::{Table, WatchState, Watches};
use crate::policy::{self, Backend, ClusterDns, Labels};

const CONSEQUENCE: &str = "Pods whose policies select by them are left to the CNI.";

/// Each pod gets copies of its namespace's labels and its account's. This holds about 90 of them.
const MAX_LABEL_BYTES: usize = 16 << 10;

type LabelTable = Table<Packed<Option<Labels>>>;

/// Too many are kept as `None`, which means that they are not known.
pub(super) fn packed_labels(labels: &Labels) -> Packed<Option<Labels>> {
    Packed::new(&(labels.heap_bytes() <= MAX_LABEL_BYTES).then(|| labels.clone()))
}

pub struct FactWatches {
    watches: Watches,
    memory_limit: usize,
    namespaces: Option<LabelTable>,
    /// The first release's role may list only this one.
    dns_namespace: Option<LabelTable>,
    /// Only those that have labels.
    service_accounts: Option<LabelTable>,
    /// With the selector that they were asked for by.
    dns_pods: Option<(String, Table<Pod>)>,
}

impl FactWatches {
    pub fn new(watches: &Watches, memory_limit: usize) -> Self {
        Self {
            watches: watches.clone(),
            memory_limit,
            namespaces: None,
            dns_namespace: None,
            service_accounts: None,
            dns_pods: None,
        }
    }

    /// Watches what nearly every policy refers to: Namespaces and cluster DNS's Pods.
    pub fn watch_peers(&mut self, dns: &DnsService) {
        let all = Query::all(Kind::Namespace);
        match &self.namespaces {
            None => self.namespaces = Some(self.labels_of(all, true)),
            Some(table) if table.state() == WatchState::Refused => {
                if self.dns_namespace.is_none() {
                    self.dns_namespace = Some(self.labels_of(all.named(dns.namespace()), true));
                }
            }
            Some(_) => self.dns_namespace = None,
        }
        let selector = dns.selector().into_iter();
        let selector = Vec::from_iter(selector.map(|(key, value)| format!("{key}={value}")));
        let selector = selector.join(",");
        self.dns_pods.take_if(|(known, _)| *known != selector);
        if self.dns_pods.is_none() && !selector.is_empty() {
            let query = Query::all(Kind::Pod).within(dns.namespace());
            let query = query.labelled(Some(&selector)).reading(Detail::Whole);
            let allowance = Allowance::for_small_watch(CONSEQUENCE);
            let table = self.watches.table(query.optional(), allowance, Pod::of);
            self.dns_pods = Some((selector, table));
        }
    }

    pub fn watches_peers(&self) -> bool {
        self.namespaces.is_some()
    }

    pub fn watch_service_accounts(&mut self, namespaces: &BTreeSet<Box<str>>) {
        let table = (self.service_accounts.take())
            .unwrap_or_else(|| self.labels_of(Query::all(Kind::ServiceAccount), false));
        table.rows().want(namespaces);
        self.service_accounts = Some(table);
    }

    fn labels_of(&self, query: Query, keeps_unlabelled: bool) -> LabelTable {
        self.watches.table(
            query.reading(Detail::Metadata).optional(),
            Allowance::for_references(self.memory_limit, CONSEQUENCE),
            move |object: Object| {
                let labels = object.labels();
                (keeps_unlabelled || !labels.is_empty()).then(|| packed_labels(labels))
            },
        )
    }

    fn label_tables(&self) -> impl Iterator<Item = &LabelTable> {
        let tables = [
            &self.namespaces,
            &self.dns_namespace,
            &self.service_accounts,
        ];
        tables.into_iter().flatten()
    }

    pub fn is_pending(&self) -> bool {
        let of_pods = self.dns_pods.iter().map(|(_, table)| table.state());
        let mut states = self.label_tables().map(Table::state).chain(of_pods);
        states.any(|state| state == WatchState::Unknown)
    }

    pub fn missing_rights(&self) -> Vec<String> {
        let of_pods = self
            .dns_pods
            .iter()
            .map(|(_, it)| it.rows().missing_rights());
        let of_labels = self.label_tables().map(|it| it.rows().missing_rights());
        of_labels.chain(of_pods).flatten().collect()
    }

    fn namespace_labels(&self, name: &str, trust: Trust) -> Option<Labels> {
        let mut tables = self.namespaces.iter().chain(&self.dns_namespace);
        tables.find_map(|table| {
            let rows = table.rows();
            trust.knows(&rows, "").then_some(())?;
            rows.get("", name)?.unpack()?
        })
    }

    fn service_account_labels(&self, pod: &Pod, trust: Trust) -> Option<Labels> {
        let rows = self.service_accounts.as_ref()?.rows();
        trust.knows(&rows, &pod.namespace).then_some(())?;
        let labels = rows.get(&pod.namespace, &pod.service_account);
        labels.map_or(Some(Labels::new()), |packed| packed.unpack()?)
    }

    pub fn pod(&self, pod: &Pod, trust: Trust) -> policy::Pod {
        policy::Pod {
            namespace: pod.namespace.clone(),
            namespace_labels: self.namespace_labels(&pod.namespace, trust),
            labels: pod.labels.clone(),
            service_account: Some(pod.service_account.clone()),
            service_account_labels: self.service_account_labels(pod, trust),
            ips: pod.ips.clone(),
        }
    }

    pub fn cluster_dns(&self, dns: &DnsService, trust: Trust) -> ClusterDns {
        let rows = self.dns_pods.as_ref().map(|(_, table)| table.rows());
        let rows = rows.filter(|rows| trust.knows(rows, dns.namespace()));
        let backends = dns.udp_addresses().map(|address| {
            let (ip, port) = (address.ip(), address.port());
            let mut pods = rows.iter().flat_map(|rows| rows.all());
            let pod = pods.find(|pod| pod.ips.contains(&ip));
            let names_of = |pod: &Pod| {
                let named = pod.udp_ports.iter().filter(|(_, number)| *number == port);
                named.map(|(name, _)| name.clone()).collect()
            };
            Backend {
                ip,
                port,
                port_names: pod.map(names_of),
                pod: pod.map(|pod| self.pod(pod, trust)),
                is_on_host_network: pod.is_some_and(|pod| pod.host_network),
            }
        });
        let backends = Vec::from_iter(backends);
        // In a family with no backend, there is no query that a policy could allow or deny.
        let mut cluster_ips = dns.cluster_ips();
        cluster_ips.retain(|ip| {
            backends.is_empty() || backends.iter().any(|it| it.ip.is_ipv4() == ip.is_ipv4())
        });
        ClusterDns {
            namespace: dns.namespace().to_owned(),
            namespace_labels: self.namespace_labels(dns.namespace(), trust),
            name: dns.name().to_owned(),
            labels: dns.labels(),
            selector: dns.selector(),
            cluster_ips,
            target_port: dns.target_port(),
            backends,
        }
    }
}
