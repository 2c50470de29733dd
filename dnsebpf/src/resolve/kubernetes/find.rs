//! What the cluster holds for a name, as the Kubernetes DNS specification lays it out.

use std::net::IpAddr;

use super::objects::{Endpoint, Object, Objects, Port, Table, key, namespace_and_name};
use super::subject::{Part, Subject, dashed};
use crate::config::{Kubernetes, PodMode};

pub enum Found {
    Missing,
    /// The answer depends on objects that there is no room for.
    Unknown,
    /// The name exists, with these addresses or none.
    Targets(Vec<Target>),
    Alias(String),
    /// Names relative to the zone.
    Pointers(Vec<String>),
}

pub struct Target {
    /// The name of `ip`, relative to the zone.
    pub host: String,
    pub ip: IpAddr,
    pub port: Option<u16>,
}

impl Found {
    /// An address with no SRV record.
    pub fn address(ip: IpAddr) -> Self {
        let (host, port) = (String::new(), None);
        Self::Targets(vec![Target { host, ip, port }])
    }
}

pub struct Finder<'a> {
    pub objects: &'a Objects,
    pub settings: &'a Kubernetes,
}

impl Finder<'_> {
    /// `asked` is the address that the query came to.
    pub fn find(&self, subject: &Subject, asked: IpAddr) -> Found {
        let exists = || Found::Targets(Vec::new());
        let incomplete = &self.objects.incomplete;
        match *subject {
            Subject::ServicesOf(namespace)
            | Subject::PodsOf(namespace)
            | Subject::Service { namespace, .. }
            | Subject::Pod { namespace, .. }
                if incomplete.contains(namespace) || incomplete.contains("") =>
            {
                Found::Unknown
            }
            Subject::Apex | Subject::Branch | Subject::SchemaVersion => exists(),
            Subject::NameServer => Found::address(asked),
            Subject::ServicesOf(namespace) if self.exposes(namespace) => exists(),
            Subject::PodsOf(_) if self.settings.pods == PodMode::Disabled => Found::Missing,
            Subject::PodsOf(namespace) if self.exposes(namespace) => exists(),
            Subject::Pod { namespace, ip } if self.has_pod(namespace, ip) => Found::address(ip),
            Subject::Service {
                namespace,
                name,
                part,
            } if self.exposes(namespace) => self.service(namespace, name, part),
            Subject::Reverse(ip) => match self.reverse(ip) {
                Found::Missing if !incomplete.is_empty() => Found::Unknown,
                found => found,
            },
            _ => Found::Missing,
        }
    }

    fn exposes(&self, namespace: &str) -> bool {
        let listed = &self.settings.namespaces;
        let known = self.objects.get(Table::Namespaces, &key("", namespace));
        known.is_some() && (listed.is_empty() || listed.iter().any(|name| name == namespace))
    }

    fn has_pod(&self, namespace: &str, ip: IpAddr) -> bool {
        self.exposes(namespace)
            && match self.settings.pods {
                PodMode::Disabled => false,
                PodMode::Insecure => true,
                PodMode::Verified => (self.objects.at(Table::Pods, ip))
                    .any(|(key, _)| namespace_and_name(key).0 == namespace),
            }
    }

    fn service(&self, namespace: &str, name: &str, part: Part) -> Found {
        let key = key(namespace, name);
        let (ips, ports) = match self.objects.get(Table::Services, &key) {
            Some(Object::Service { ips, ports }) => (ips, ports),
            Some(Object::ExternalService(target)) if part == Part::Whole => {
                return Found::Alias(target.to_string());
            }
            _ => return Found::Missing,
        };
        let service = service_name(&key);
        let mut targets = Vec::new();
        let mut add = |host: &str, ip, ports: &[Port]| {
            targets.extend(numbers(ports, part).map(|port| {
                let host = host.to_owned();
                Target { host, ip, port }
            }));
        };
        let mut slices = self.objects.slices_of(&key);
        if ips.is_empty() || matches!(part, Part::Endpoint(_)) {
            for (endpoints, ports) in slices {
                for endpoint in endpoints {
                    let label = label(endpoint);
                    if !matches!(part, Part::Endpoint(wanted) if wanted != label) {
                        add(&format!("{label}.{service}"), endpoint.ip, ports);
                    }
                }
            }
        } else if !self.settings.ignore_empty_service || slices.any(|(ready, _)| !ready.is_empty())
        {
            ips.iter().for_each(|ip| add(&service, *ip, ports));
        }
        if targets.is_empty() {
            Found::Missing
        } else {
            Found::Targets(targets)
        }
    }

    fn reverse(&self, ip: IpAddr) -> Found {
        let is_exposed = |key: &str| self.exposes(namespace_and_name(key).0);
        let services = self.objects.at(Table::Services, ip);
        let exposed = services.filter(|(key, _)| is_exposed(key));
        let mut names: Vec<_> = exposed.map(|(key, _)| service_name(key)).collect();
        if names.is_empty() {
            for (_, slice) in self.objects.at(Table::Slices, ip) {
                if let Object::Slice {
                    service, endpoints, ..
                } = slice
                    && is_exposed(service)
                {
                    let here = endpoints.iter().filter(|endpoint| endpoint.ip == ip);
                    names.extend(here.map(|e| format!("{}.{}", label(e), service_name(service))));
                }
            }
        }
        if names.is_empty() {
            Found::Missing
        } else {
            Found::Pointers(names)
        }
    }
}

/// The ports that `part` asks for. A headless Service need have none, and then has addresses alone.
fn numbers(ports: &[Port], part: Part) -> impl Iterator<Item = Option<u16>> {
    let is_wanted = move |port: &&Port| match part {
        Part::Port { name, protocol } => {
            !name.is_empty() && (&*port.name, &*port.protocol) == (name, protocol)
        }
        Part::Whole | Part::Endpoint(_) => true,
    };
    let portless = ports.is_empty() && !matches!(part, Part::Port { .. });
    let numbers = ports.iter().filter(is_wanted).map(|port| Some(port.number));
    numbers.chain(portless.then_some(None))
}

fn label(endpoint: &Endpoint) -> String {
    let hostname = endpoint.hostname.as_deref();
    hostname.map_or_else(|| dashed(endpoint.ip), str::to_owned)
}

fn service_name(key: &str) -> String {
    let (namespace, name) = namespace_and_name(key);
    format!("{name}.{namespace}.svc")
}
