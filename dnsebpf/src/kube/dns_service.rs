//! Cluster DNS, as its Service and EndpointSlices describe it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use super::args::ServiceName;
use super::object::{Endpoint, Kind, Object, Port};
use super::policy::{DNS_PORT, DnsTarget, PortRef};
use super::selector::Labels;
use super::table::{Standing, Table, Watches};
use super::watch::Query;

/// More would only add connections. Each node picks its own, so the load still spreads.
const MAX_UPSTREAMS: usize = 8;

pub struct DnsServiceWatch {
    name: ServiceName,
    service: Table<Object>,
    slices: Table<Object>,
}

/// One moment of the watch.
#[derive(Default)]
pub struct DnsService {
    namespace: String,
    service: Option<Object>,
    slices: Vec<Object>,
}

impl DnsServiceWatch {
    pub fn start(watches: &Watches, name: &ServiceName) -> Self {
        let query = |kind| Query::all(kind).within(&name.namespace);
        let owned = format!("{}={}", Object::SERVICE_LABEL, name.name);
        Self {
            name: name.clone(),
            service: watches.table(query(Kind::Service).named(&name.name), Some),
            slices: watches.table(query(Kind::EndpointSlice).labelled(Some(&owned)), Some),
        }
    }

    pub fn standing(&self) -> Standing {
        self.service.standing().min(self.slices.standing())
    }

    pub fn now(&self) -> DnsService {
        DnsService {
            namespace: self.name.namespace.clone(),
            service: self.service.rows().all().next().cloned(),
            slices: self.slices.rows().all().cloned().collect(),
        }
    }
}

impl DnsService {
    pub fn cluster_ips(&self) -> Vec<IpAddr> {
        self.service.iter().flat_map(Object::cluster_ips).collect()
    }

    /// The ready endpoints of one family, or failing that those that are still draining.
    pub fn upstreams(&self, node: &str) -> Vec<SocketAddr> {
        let port_name = self.port().map(|port| &port.name);
        let those = |is_usable: fn(&Endpoint) -> bool| -> Vec<SocketAddr> {
            let of_slice = |slice: &Object| {
                let port = slice
                    .ports
                    .iter()
                    .find(|port| Some(&port.name) == port_name);
                let port = port.and_then(Port::number);
                let usable = slice.endpoints.iter().filter(|e| is_usable(e));
                let addresses = usable.filter_map(|e| Some((e.ips().next()?, port?).into()));
                addresses.collect::<Vec<_>>()
            };
            self.slices.iter().flat_map(of_slice).collect()
        };
        let mut upstreams = those(Endpoint::is_ready);
        if upstreams.is_empty() {
            upstreams = those(Endpoint::is_serving);
        }
        let primary_is_v4 = self.cluster_ips().first().map(IpAddr::is_ipv4);
        let is_primary = |upstream: &SocketAddr| Some(upstream.is_ipv4()) == primary_is_v4;
        if upstreams.iter().any(is_primary) {
            upstreams.retain(is_primary);
        }
        // Rendezvous hashing: one endpoint's coming or going changes at most one of a node's picks.
        upstreams.sort_by_cached_key(|upstream| {
            let mut hasher = DefaultHasher::new();
            (node, upstream).hash(&mut hasher);
            hasher.finish()
        });
        upstreams.dedup();
        upstreams.truncate(MAX_UPSTREAMS);
        upstreams.sort();
        upstreams
    }

    /// Ready or not: a pod probes for loops before it is ready.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.slices.iter().flat_map(|slice| &slice.endpoints)
    }

    /// True even before the pod is published as an endpoint.
    pub fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        let selector = self.service.iter().flat_map(|s| &s.spec.selector);
        let mut required = selector.peekable();
        namespace == self.namespace
            && required.peek().is_some()
            && required.all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn policy_target(&self, local_ips: &[IpAddr], mut namespace_labels: Labels) -> DnsTarget {
        namespace_labels.insert("kubernetes.io/metadata.name".into(), self.namespace.clone());
        let port = self.port();
        let published = self.slices.iter().flat_map(|slice| &slice.ports);
        let published = published.filter(|p| port.is_some_and(|port| port.name == p.name));
        let numbers = published.filter_map(Port::number).map(PortRef::Number);
        let target_port = port.and_then(|port| port.target_port.clone());
        // By convention a container's port has the name of the Service's.
        let name = port.map(|port| PortRef::Name(port.name.clone()));
        let service = self.service.as_ref();
        DnsTarget {
            service_ips: [local_ips, &self.cluster_ips()].concat(),
            pod_ips: self.endpoints().flat_map(Endpoint::ips).collect(),
            pod_ports: numbers.chain(target_port).chain(name).collect(),
            pod_labels: service.map(|s| s.spec.selector.clone()).unwrap_or_default(),
            namespace: self.namespace.clone(),
            namespace_labels,
        }
    }

    fn port(&self) -> Option<&Port> {
        let mut ports = self.service.as_ref()?.spec.ports.iter();
        ports.find(|port| port.number() == Some(DNS_PORT) && port.protocol == "UDP")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, from_value, json};

    use super::*;

    fn upstreams(node: &str, endpoints: Vec<(String, Value)>) -> Vec<String> {
        let ports = |dns| json!([{ "name": "metrics", "port": 9153, "protocol": "TCP" }, { "name": "dns", "port": dns, "protocol": "UDP" }]);
        let spec = json!({ "clusterIPs": ["10.96.0.10", "fd00::a"], "ports": ports(53) });
        let slices = endpoints.iter().map(|(ip, conditions)| {
            let endpoint = json!({ "addresses": [ip], "conditions": conditions });
            from_value(json!({ "ports": ports(8053), "endpoints": [endpoint] })).unwrap()
        });
        let dns = DnsService {
            service: from_value(json!({ "spec": spec })).unwrap(),
            slices: slices.collect(),
            ..DnsService::default()
        };
        dns.upstreams(node).iter().map(|a| a.to_string()).collect()
    }

    #[test]
    fn ready_endpoints_of_the_primary_family_come_before_all_others() {
        let mut endpoints = vec![
            ("10.0.0.1".into(), json!({ "ready": false })),
            (
                "10.0.0.2".into(),
                json!({ "ready": false, "serving": true }),
            ),
        ];
        assert_eq!(upstreams("a", endpoints.clone()), ["10.0.0.2:8053"]);
        endpoints.push(("fd00::3".into(), json!({})));
        assert_eq!(upstreams("a", endpoints.clone()), ["[fd00::3]:8053"]);
        endpoints.push(("10.0.0.3".into(), json!({ "ready": true })));
        assert_eq!(upstreams("a", endpoints), ["10.0.0.3:8053"]);
    }

    #[test]
    fn nodes_spread_over_a_large_deployment() {
        let all: Vec<_> = (1..=40)
            .map(|n| (format!("10.0.0.{n}"), json!({})))
            .collect();
        let picks = (0..60).map(|node| upstreams(&format!("node-{node}"), all.clone()));
        let picks: Vec<_> = picks.collect();
        assert!(picks.iter().all(|picked| picked.len() == MAX_UPSTREAMS));
        assert_eq!(picks.iter().flatten().collect::<BTreeSet<_>>().len(), 40);
    }
}
