//! What is kept of a Pod.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use super::cni::{Agent, PodMarks};
use super::footprint::{Footprint, allocation};
use super::object::Object;
use crate::policy::Labels;

#[derive(Clone, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub service_account: String,
    pub ips: Vec<IpAddr>,
    pub host_network: bool,
    /// The containers' UDP ports that have names.
    pub udp_ports: Vec<(String, u16)>,
    pub marks: PodMarks,
    pub agent: Option<Agent>,
}

impl Pod {
    /// Takes an object that was read whole. Returns `None` for a Pod that has finished.
    pub fn of(Object { json, .. }: Object) -> Option<Self> {
        let object = Object::deserialize(&json).ok()?;
        if object.is_finished_pod() {
            return None;
        }
        let (spec, host_network) = (&json["spec"], object.spec.host_network);
        let service_account = spec["serviceAccountName"].as_str().unwrap_or("default");
        Some(Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            service_account: service_account.to_owned(),
            ips: object.pod_ips(),
            host_network,
            udp_ports: udp_ports(spec),
            marks: PodMarks::of(&json),
            agent: host_network.then(|| Agent::of(&json)).flatten(),
            labels: object.metadata.labels.unwrap_or_default(),
        })
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn udp_ports(spec: &Value) -> Vec<(String, u16)> {
    let containers = spec["containers"].as_array().into_iter().flatten();
    let ports = containers.filter_map(|container| container["ports"].as_array());
    let named = |port: &Value| {
        let number = port["containerPort"].as_u64()?.try_into().ok()?;
        Some((port["name"].as_str()?.to_owned(), number))
    };
    let udp = ports.flatten().filter(|port| port["protocol"] == "UDP");
    udp.filter_map(named).collect()
}

impl Footprint for Pod {
    fn heap_bytes(&self) -> usize {
        let port_names = self.udp_ports.iter().map(|(name, _)| name.heap_bytes());
        self.namespace.heap_bytes()
            + self.name.heap_bytes()
            + self.labels.heap_bytes()
            + self.service_account.heap_bytes()
            + allocation(size_of_val(&*self.ips))
            + allocation(size_of_val(&*self.udp_ports))
            + port_names.sum::<usize>()
            + self.agent.heap_bytes()
    }
}
