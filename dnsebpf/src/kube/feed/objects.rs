//! Turns the API's objects into those of a `kubernetes` directive's store, and counts their memory.

use std::net::IpAddr;

use crate::kube::footprint::{Footprint, allocation, tree_slot};
use crate::kube::object::{self, ServiceType};
use crate::resolve::kubernetes::Contents;
use crate::resolve::kubernetes::objects::{Endpoint, Key, Object, Port, Table, key};

/// A longer name of a Pod cannot be a label of a domain name.
const MAX_POD_NAME: usize = 63;
/// These tie an EndpointSlice to its ServiceImport, and to the cluster that it comes from.
pub const IMPORT_LABEL: &str = "multicluster.kubernetes.io/service-name";
const CLUSTER_LABEL: &str = "multicluster.kubernetes.io/source-cluster";

pub struct Converter {
    pub contents: Contents,
    /// The option `endpoint_pod_names`.
    pub pod_names: bool,
}

impl Converter {
    /// Keeps only what DNS answers need. Returns `None` if the object gives no records.
    pub fn convert(&self, table: Table, object: &object::Object) -> Option<Object> {
        let is_imported = self.contents == Contents::Imports;
        match table {
            Table::Namespaces => Some(Object::Namespace),
            Table::Services if is_imported => {
                let is_headless = object.spec.service_type == ServiceType::Headless;
                let listed = object.spec.ips.iter().filter(|_| !is_headless);
                let ips: Box<[IpAddr]> = listed.filter_map(|ip| ip.parse().ok()).collect();
                let ports = ports(&object.spec.ports);
                (is_headless || !ips.is_empty()).then_some(Object::Service { ips, ports })
            }
            Table::Services if object.spec.service_type == ServiceType::ExternalName => {
                let target = object.spec.external_name.as_str();
                // The target becomes a CNAME, which cannot point at an address.
                if target.parse::<IpAddr>().is_ok() {
                    return None;
                }
                Some(Object::ExternalService(target.into()))
            }
            Table::Services => Some(Object::Service {
                ips: object.cluster_ips().into(),
                ports: ports(&object.spec.ports),
            }),
            Table::Slices => {
                let label = |name: &str| object.labels().get(name).map(String::as_str);
                let (service, cluster) = match is_imported {
                    true => (label(IMPORT_LABEL)?, label(CLUSTER_LABEL)),
                    false => (label(object::Object::SERVICE_LABEL)?, None),
                };
                let ready = object.endpoints.iter().filter(|e| e.is_ready());
                Some(Object::Slice {
                    service: key(object.namespace(), service),
                    endpoints: ready.flat_map(|e| self.endpoints(e, cluster)).collect(),
                    ports: ports(&object.ports),
                })
            }
            Table::Pods if object.metadata.deletion_timestamp.is_some() => None,
            Table::Pods => Some(Object::Pod(object.pod_ips().into())),
        }
    }

    fn endpoints(
        &self,
        endpoint: &object::Endpoint,
        cluster: Option<&str>,
    ) -> impl Iterator<Item = Endpoint> {
        let pod_name = endpoint.target_ref.as_ref().map(|pod| pod.name.as_str());
        let is_usable = |name: &&str| self.pod_names && (1..=MAX_POD_NAME).contains(&name.len());
        let hostname = endpoint.hostname.as_deref().or(pod_name.filter(is_usable));
        let keeps_zones = self.contents == Contents::ZonalServices;
        let zone = endpoint.zone.as_deref().filter(|_| keeps_zones);
        endpoint.ips().map(move |ip| {
            let own = Endpoint::new(ip, hostname, zone);
            match cluster {
                Some(id) => Endpoint::new(ip, Some(&format!("{}.{id}", own.name())), None),
                None => own,
            }
        })
    }
}

impl Footprint for Key {
    fn heap_bytes(&self) -> usize {
        // The two counts of references come first.
        allocation(2 * size_of::<usize>() + self.len())
    }
}

/// Includes the object's entries in the store's indexes.
impl Footprint for Object {
    fn heap_bytes(&self) -> usize {
        let by_ip = tree_slot::<(IpAddr, Table, Key)>();
        let of_ips = |ips: &[IpAddr]| allocation(size_of_val(ips)) + ips.len() * by_ip;
        let of_ports = |ports: &[Port]| {
            let of_names =
                |port: &Port| allocation(port.name.len()) + allocation(port.protocol.len());
            allocation(size_of_val(ports)) + ports.iter().map(of_names).sum::<usize>()
        };
        match self {
            Self::Namespace => 0,
            Self::Service { ips, ports } => of_ips(ips) + of_ports(ports),
            Self::ExternalService(target) => allocation(target.len()),
            Self::Slice {
                service,
                endpoints,
                ports,
            } => {
                let hostnames = endpoints.iter().flat_map(|endpoint| &endpoint.hostname);
                service.heap_bytes()
                    + tree_slot::<(Key, Key)>()
                    + allocation(size_of_val(&**endpoints))
                    + endpoints.len() * by_ip
                    + hostnames.map(|name| allocation(name.len())).sum::<usize>()
                    + of_ports(ports)
            }
            Self::Pod(ips) => of_ips(ips),
        }
    }
}

fn ports(ports: &[object::Port]) -> Box<[Port]> {
    let convert = |port: &object::Port| {
        Some(Port {
            name: port.name.as_str().into(),
            protocol: port.protocol.srv_label().into(),
            number: port.number()?,
        })
    };
    ports.iter().filter_map(convert).collect()
}
