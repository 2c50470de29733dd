//! Cluster DNS, as its Service and EndpointSlices describe it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use parking_lot::Mutex;

use super::args::ServiceName;
use super::limits::Allowance;
use super::object::{Endpoint, Object, Port, PortRef, Protocol};
use super::query::Query;
use super::resource::Kind;
use super::routing::{self, NeedsZone, NodeZone};
use super::table::{Table, WatchState, Watches};
use crate::dataplane::DnsEndpoint;
use crate::policy::Labels;

const DNS_PORT: u16 = 53;
/// The most endpoints that one node forwards to. More would only add connections, and the load
/// still spreads because each node picks different ones.
const MAX_UPSTREAMS: usize = 8;

static NO_ENDPOINTS: Mutex<Option<NoEndpoints>> = Mutex::new(None);

/// The Service exists, but kube-proxy has nowhere to send this node's queries.
#[derive(Clone, Debug)]
pub(crate) struct NoEndpoints {
    pub namespace: String,
    pub name: String,
    /// Other nodes have some, which its traffic policy keeps from us.
    pub has_some_elsewhere: bool,
}

pub(crate) fn no_endpoints() -> Option<NoEndpoints> {
    NO_ENDPOINTS.lock().clone()
}

pub struct DnsServiceWatch {
    name: ServiceName,
    service: Table<Object>,
    slices: Table<Object>,
}

/// A copy of the Service and its EndpointSlices at one moment.
#[derive(Default)]
pub struct DnsService {
    namespace: String,
    name: String,
    service: Option<Object>,
    slices: Vec<Object>,
}

impl DnsServiceWatch {
    pub fn start(watches: &Watches, name: &ServiceName) -> Self {
        let query = |kind| Query::all(kind).within(&name.namespace);
        let owned = format!("{}={}", Object::SERVICE_LABEL, name.name);
        let table = |query, consequence| {
            watches.table(query, Allowance::for_small_watch(consequence), Some)
        };
        Self {
            name: name.clone(),
            service: table(
                query(Kind::Service).named(&name.name),
                "Changes to cluster DNS's Service are missed.",
            ),
            slices: table(
                query(Kind::EndpointSlice).labelled(Some(&owned)),
                "Cluster DNS is asked at its other endpoints, or at its ClusterIP.",
            ),
        }
    }

    pub fn state(&self) -> WatchState {
        self.service.state().min(self.slices.state())
    }

    pub fn is_complete(&self) -> bool {
        self.state() == WatchState::Listed && self.slices.rows().is_wholly_complete()
    }

    pub fn snapshot(&self) -> DnsService {
        DnsService {
            namespace: self.name.namespace.clone(),
            name: self.name.name.clone(),
            service: self.service.rows().all().next().cloned(),
            slices: self.slices.rows().all().cloned().collect(),
        }
    }
}

impl DnsService {
    pub fn cluster_ips(&self) -> Vec<IpAddr> {
        self.service.iter().flat_map(Object::cluster_ips).collect()
    }

    /// The endpoints that this node forwards to: some of those that kube-proxy would use here. The
    /// family of the Service's first ClusterIP is preferred.
    pub fn upstreams(&self, node: &str, zone: &NodeZone) -> Result<Vec<SocketAddr>, NeedsZone> {
        let Some(service) = &self.service else {
            return Ok(Vec::new());
        };
        let primary_is_v4 = self.cluster_ips().first().is_none_or(IpAddr::is_ipv4);
        let (primary, secondary): (Vec<_>, Vec<_>) = (self.addresses(Protocol::Udp).into_iter())
            .partition(|(_, address)| address.is_ipv4() == primary_is_v4);
        let policy = service.spec.internal_traffic_policy;
        let mut upstreams = routing::choose(&primary, policy, node, zone)?;
        if upstreams.is_empty() {
            upstreams = routing::choose(&secondary, policy, node, zone)?;
        }
        // This is rendezvous hashing. Each node ranks the endpoints in its own order, and when one
        // endpoint comes or goes, at most one of a node's picks changes.
        upstreams.sort_by_cached_key(|upstream| {
            let mut hasher = DefaultHasher::new();
            (node, upstream).hash(&mut hasher);
            hasher.finish()
        });
        upstreams.dedup();
        upstreams.truncate(MAX_UPSTREAMS);
        upstreams.sort();
        Ok(upstreams)
    }

    /// Updates [`no_endpoints`]. Slices that could not be read show nothing.
    pub fn note_endpoints(&self, node: &str, are_all_read: bool) {
        let has_none = self.upstreams(node, &NodeZone::Unknown) == Ok(Vec::new());
        let is_certain =
            are_all_read && self.udp_port().is_some() && !self.cluster_ips().is_empty();
        *NO_ENDPOINTS.lock() = (has_none && is_certain).then(|| NoEndpoints {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            has_some_elsewhere: (self.addresses(Protocol::Udp).iter()).any(|(it, _)| it.is_ready()),
        });
    }

    /// Every endpoint to which a load balancer may have sent a socket, the likeliest first.
    pub fn all_endpoints(&self, node: &str) -> Vec<DnsEndpoint> {
        let cluster_ips = self.cluster_ips();
        let over_tcp = self.addresses("TCP".to_owned().into()).into_iter();
        let over_tcp: HashSet<_> = over_tcp.map(|(_, address)| address).collect();
        let mut addresses = self.addresses(Protocol::Udp);
        let is_here = |endpoint: &Endpoint| endpoint.node_name.as_deref() == Some(node);
        addresses.sort_by_key(|&(it, address)| (!it.is_ready(), !is_here(it), address));
        let endpoints = addresses.into_iter().filter_map(|(endpoint, address)| {
            let in_family = |ip: &&IpAddr| ip.is_ipv6() == address.is_ipv6();
            Some(DnsEndpoint {
                address,
                service: *cluster_ips.iter().find(in_family)?,
                has_tcp: over_tcp.contains(&address),
                is_on_node: is_here(endpoint),
            })
        });
        endpoints.collect()
    }

    /// Each endpoint with its first address, at the port that takes DNS over `protocol`.
    fn addresses(&self, protocol: Protocol) -> Vec<(&Endpoint, SocketAddr)> {
        let Some(service_port) = self.port_for(protocol) else {
            return Vec::new();
        };
        let mut addresses = Vec::new();
        for slice in &self.slices {
            let port = slice
                .ports
                .iter()
                .find(|port| port.name == service_port.name);
            let Some(port) = port.and_then(Port::number) else {
                continue;
            };
            for endpoint in &slice.endpoints {
                if let Some(ip) = endpoint.ips().next() {
                    addresses.push((endpoint, SocketAddr::new(ip, port)));
                }
            }
        }
        addresses
    }

    /// All endpoints, ready or not. A CoreDNS pod sends its probe for loops before it is ready, and
    /// must already be recognised then.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.slices.iter().flat_map(|slice| &slice.endpoints)
    }

    /// Whether the Service's selector matches a pod. This is known before the pod is an endpoint.
    pub fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        let selector = self.service.iter().flat_map(|s| &s.spec.selector);
        let mut required = selector.peekable();
        namespace == self.namespace
            && required.peek().is_some()
            && required.all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn labels(&self) -> Option<Labels> {
        self.service.as_ref().map(|it| it.labels().clone())
    }

    pub fn selector(&self) -> Labels {
        let selector = self.service.as_ref().map(|it| it.spec.selector.clone());
        selector.unwrap_or_default()
    }

    /// Where any node may send a query over UDP.
    pub fn udp_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let addresses = self.addresses(Protocol::Udp).into_iter();
        addresses.map(|(_, address)| address)
    }

    /// Where the Service sends UDP port 53, if it gives a number.
    pub fn target_port(&self) -> Option<u16> {
        match self.udp_port()?.target_port {
            Some(PortRef::Number(number)) => Some(number),
            Some(PortRef::Name(_)) => None,
            None => Some(DNS_PORT),
        }
    }

    fn udp_port(&self) -> Option<&Port> {
        self.port_for(Protocol::Udp)
    }

    /// The Service's port 53.
    fn port_for(&self, protocol: Protocol) -> Option<&Port> {
        let mut ports = self.service.as_ref()?.spec.ports.iter();
        ports.find(|port| port.number() == Some(DNS_PORT) && port.protocol == protocol)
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
        let upstreams = dns.upstreams(node, &NodeZone::Unknown).unwrap();
        upstreams.iter().map(|a| a.to_string()).collect()
    }

    #[test]
    fn each_family_is_routed_alone_and_the_primary_one_comes_first() {
        let mut endpoints = vec![
            ("10.0.0.1".into(), json!({ "ready": false })),
            ("fd00::3".into(), json!({})),
        ];
        assert_eq!(upstreams("a", endpoints.clone()), ["[fd00::3]:8053"]);
        let draining = json!({ "ready": false, "serving": true, "terminating": true });
        endpoints.push(("10.0.0.2".into(), draining));
        assert_eq!(upstreams("a", endpoints.clone()), ["10.0.0.2:8053"]);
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
