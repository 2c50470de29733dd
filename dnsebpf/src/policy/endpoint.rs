//! The two ends of a query, as far as they are known.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::condition::{Comparison, Condition, Field};
use super::facts::{Backend, ClusterDns, Labels, Pod};
use super::meter::Meter;
use super::truth::{Doubt, Truth};

static NO_LABELS: Labels = Labels::new();

pub const DNS_PORT: u16 = 53;

/// What a condition is tested in, besides the endpoint.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub dns: &'a ClusterDns,
    pub family: Family,
    pub meter: &'a Meter,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Endpoint<'a> {
    pub is_pod: Truth,
    pub is_node: Truth,
    pub namespace: Option<&'a str>,
    pub account: Option<&'a str>,
    pub labels: KnownLabels<'a>,
    pub namespace_labels: KnownLabels<'a>,
    pub account_labels: KnownLabels<'a>,
    pub node_labels: KnownLabels<'a>,
    /// Empty if they are not known.
    pub ips: &'a [IpAddr],
    pub port: Option<u16>,
    pub port_names: Option<&'a [String]>,
    /// Whether it is known to be a backend of cluster DNS's Service.
    pub is_backend: bool,
}

/// Labels of which only some may be known.
#[derive(Clone, Copy, PartialEq)]
pub struct KnownLabels<'a> {
    labels: &'a Labels,
    is_complete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(ip: &IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    fn every_address(self) -> IpNet {
        match self {
            Self::V4 => Ipv4Net::default().into(),
            Self::V6 => Ipv6Net::default().into(),
        }
    }

    /// Whether `net` holds those of `ips` that are of this family. With none, it could be any.
    fn is_within(self, ips: &[IpAddr], net: &IpNet) -> Truth {
        let ips = ips.iter().filter(|ip| Self::of(ip) == self);
        let each = ips.map(|ip| Truth::from(net.contains(ip)));
        let known = each.reduce(|a, b| a.or_else_doubt(b, Doubt::Address));
        known.unwrap_or(match self.every_address() {
            all if net.contains(&all) => Truth::Yes,
            all if all.contains(net) => Truth::Maybe(Doubt::Address),
            _ => Truth::No,
        })
    }
}

impl<'a> KnownLabels<'a> {
    pub fn all(labels: Option<&'a Labels>) -> Self {
        Self {
            labels: labels.unwrap_or(&NO_LABELS),
            is_complete: labels.is_some(),
        }
    }

    pub fn some(labels: &'a Labels) -> Self {
        Self {
            labels,
            is_complete: false,
        }
    }

    fn compare(self, key: &str, comparison: &Comparison, doubt: Doubt) -> Truth {
        match self.labels.get(key) {
            None if !self.is_complete => Truth::Maybe(doubt),
            value => comparison.holds_for(value.map(String::as_str)).into(),
        }
    }
}

impl<'a> Endpoint<'a> {
    /// A pod of which nothing else is known.
    pub fn any_pod(namespace: Option<&'a str>) -> Self {
        let unknown = KnownLabels::all(None);
        Self {
            is_pod: Truth::Yes,
            is_node: Truth::No,
            namespace,
            account: None,
            labels: unknown,
            namespace_labels: unknown,
            account_labels: unknown,
            node_labels: unknown,
            ips: &[],
            port: None,
            port_names: None,
            is_backend: false,
        }
    }

    pub fn pod(pod: &'a Pod) -> Self {
        Self {
            account: pod.service_account.as_deref(),
            labels: KnownLabels::all(Some(&pod.labels)),
            namespace_labels: KnownLabels::all(pod.namespace_labels.as_ref()),
            account_labels: KnownLabels::all(pod.service_account_labels.as_ref()),
            ips: &pod.ips,
            ..Self::any_pod(Some(&pod.namespace))
        }
    }

    /// Something that is in no namespace: a node, or a set of addresses.
    pub fn other(is_node: bool) -> Self {
        let none = KnownLabels::all(Some(&NO_LABELS));
        Self {
            is_pod: Truth::No,
            is_node: is_node.into(),
            labels: none,
            namespace_labels: none,
            account_labels: none,
            ..Self::any_pod(None)
        }
    }

    /// Where a query goes before the Service's address is translated.
    pub fn cluster_ip(dns: &'a ClusterDns) -> Self {
        Self {
            ips: &dns.cluster_ips,
            port: Some(DNS_PORT),
            port_names: Some(&[]),
            ..Self::other(false)
        }
    }

    /// The servers of one family that a query could be sent to.
    pub fn servers(dns: &'a ClusterDns, family: Family) -> Vec<Self> {
        let is_of_family = |ip: &IpAddr| Family::of(ip) == family;
        let backends = dns.backends.iter().filter(|b| is_of_family(&b.ip));
        let mut servers: Vec<_> = backends.map(|b| Self::backend(dns, b)).collect();
        let is_any_family = dns.cluster_ips.is_empty() && dns.backends.is_empty();
        if servers.is_empty() && (is_any_family || dns.cluster_ips.iter().any(is_of_family)) {
            servers.push(Self::selected_by(dns));
        }
        servers
    }

    /// What the Service alone tells of its backends.
    fn selected_by(dns: &'a ClusterDns) -> Self {
        let mut server = Self {
            labels: KnownLabels::some(&dns.selector),
            is_backend: true,
            namespace_labels: KnownLabels::all(dns.namespace_labels.as_ref()),
            port: dns.target_port,
            ..Self::any_pod(Some(&dns.namespace))
        };
        if dns.selector.is_empty() {
            server.is_pod = Truth::Maybe(Doubt::Pod);
            server.is_node = Truth::Maybe(Doubt::Pod);
        }
        server
    }

    fn backend(dns: &'a ClusterDns, backend: &'a Backend) -> Self {
        let pod = backend.pod.as_ref();
        let mut server = Self {
            namespace_labels: KnownLabels::all(dns.namespace_labels.as_ref()),
            ips: std::slice::from_ref(&backend.ip),
            port: Some(backend.port),
            is_backend: true,
            port_names: backend.port_names.as_deref(),
            ..pod.map_or_else(|| Self::selected_by(dns), Self::pod)
        };
        if backend.is_on_host_network {
            // Kubernetes leaves it to the CNI whether selectors match such a pod.
            server.is_pod = Truth::Maybe(Doubt::Implementation);
            server.is_node = Truth::Yes;
        }
        server
    }

    /// Tests a condition in the way that Kubernetes means it.
    pub fn holds(&self, condition: &Condition, context: Context) -> Truth {
        condition.holds(context.meter, &|leaf| self.test(leaf, context))
    }

    /// Tests a part of a condition that is not logic.
    pub fn test(&self, leaf: &Condition, context: Context) -> Truth {
        match leaf {
            Condition::IsPod => self.is_pod,
            Condition::IsNode => self.is_node,
            Condition::Label(field, comparison) => self.compare(field, comparison, context.dns),
            Condition::Net(net) => context.family.is_within(self.ips, net),
            Condition::Ports(first, last) => {
                let is_within = self.port.map(|port| (*first..=*last).contains(&port));
                Truth::known(is_within, Doubt::DnsService)
            }
            Condition::PortName(name) => {
                let has_name = self.port_names.map(|names| names.contains(name));
                Truth::known(has_name, Doubt::Pod)
            }
            Condition::SharesNamespaceLabel(key) => self.shares_namespace_label(key, context.dns),
            // Only the CNI that has such things can look them up.
            _ => Truth::Maybe(Doubt::Reference),
        }
    }

    fn shares_namespace_label(&self, key: &str, dns: &ClusterDns) -> Truth {
        let field = Field::namespace_label(key);
        let value = match (&field, &dns.namespace_labels) {
            (Field::Namespace, _) => Some(&dns.namespace),
            (_, Some(labels)) => labels.get(key),
            (_, None) => return Truth::Maybe(Doubt::NamespaceLabels),
        };
        self.compare(&field, &Comparison::In(Vec::from_iter(value.cloned())), dns)
    }

    fn compare(&self, field: &Field, comparison: &Comparison, dns: &ClusterDns) -> Truth {
        let name = |name: Option<&str>, doubt| match name {
            None if self.is_pod.is_possible() && *comparison != Comparison::Exists => {
                Truth::Maybe(doubt)
            }
            None => self.is_pod,
            name => comparison.holds_for(name).into(),
        };
        let (labels, key, doubt) = match field {
            Field::Namespace => return name(self.namespace, Doubt::Pod),
            Field::Account => return name(self.account, Doubt::ServiceAccount),
            Field::Setting(_) => return Truth::Maybe(Doubt::Implementation),
            Field::Service | Field::ServiceLabel(_) if !self.is_backend || dns.name.is_empty() => {
                return Truth::Maybe(Doubt::DnsService);
            }
            Field::Service => return comparison.holds_for(Some(&dns.name)).into(),
            Field::ServiceLabel(key) => (
                KnownLabels::all(dns.labels.as_ref()),
                key,
                Doubt::DnsService,
            ),
            Field::PodLabel(key) => (self.labels, key, Doubt::Pod),
            Field::NamespaceLabel(key) => (self.namespace_labels, key, Doubt::NamespaceLabels),
            Field::AccountLabel(key) => (self.account_labels, key, Doubt::ServiceAccount),
            Field::NodeLabel(key) => (self.node_labels, key, Doubt::NodeLabels),
        };
        labels.compare(key, comparison, doubt)
    }
}
