//! A pod: a namespace behind a veth, wired as a routed or a bridge CNI would.

use std::net::IpAddr;
use std::ops::Deref;

use crate::addresses::{CLUSTER_IP, ip};
use crate::namespace::Namespace;
use crate::netkit::Netkit;

pub(crate) const BRIDGE: &str = "cni0";
pub(crate) const PODS_PER_SUBNET: u16 = 250;

#[derive(Clone, Copy, Debug)]
pub struct PodOptions {
    pub bridged: bool,
    /// Takes the place of the veth. Such a pod is routed, and has the default MTU.
    pub netkit: Option<Netkit>,
    pub mtu: u32,
    /// The resolver in the pod's resolv.conf, which also has kubelet's search list and `ndots:5`.
    pub nameserver: IpAddr,
}

impl Default for PodOptions {
    fn default() -> Self {
        Self {
            bridged: false,
            netkit: None,
            mtu: 1500,
            nameserver: CLUSTER_IP,
        }
    }
}

/// Dereferences to its [`Namespace`], where its interface is `eth0`.
pub struct Pod {
    namespace: Namespace,
    pub ip: IpAddr,
    pub ip_v6: IpAddr,
    /// The name of the host's end of the veth.
    pub veth: String,
    pub(crate) is_netkit: bool,
}

impl Pod {
    pub(crate) fn create(host: &Namespace, number: u16, options: PodOptions) -> Self {
        let PodOptions {
            bridged,
            netkit,
            mtu,
            nameserver,
        } = options;
        let namespace = host.child(&format!(
            "nameserver {nameserver}\n\
             search default.svc.cluster.local svc.cluster.local cluster.local\n\
             options ndots:5\n"
        ));
        let subnet = if bridged {
            0
        } else {
            16 + number / PODS_PER_SUBNET
        };
        let last = number % PODS_PER_SUBNET + 2;
        let pod = Self {
            ip: ip(&format!("10.244.{subnet}.{last}")),
            ip_v6: ip(&format!("fd00:10:244:{subnet}::{last}")),
            veth: format!("pod{number}"),
            is_netkit: netkit.is_some(),
            namespace,
        };
        let [high, low] = number.to_be_bytes();
        let host_mac = format!("02:00:00:01:{high:02x}:{low:02x}");
        let create = format!(
            "link add {} address {host_mac} mtu {mtu} type veth peer name eth0 mtu {mtu} netns {}",
            pod.veth,
            pod.netns_path()
        );
        if let Some(netkit) = netkit {
            netkit.create(host, &pod.veth, &pod);
            let host_mac = host.read(&format!("/sys/class/net/{}/address", pod.veth));
            pod.route(host, "", host_mac.trim());
        } else if bridged {
            pod.join_bridge(host, &create);
        } else {
            pod.route(host, &create, &host_mac);
        }
        pod
    }

    fn join_bridge(&self, host: &Namespace, create: &str) {
        let Self {
            ip, ip_v6, veth, ..
        } = self;
        host.ip(&format!("{create}\nlink set {veth} master {BRIDGE} up"));
        self.namespace.ip(&format!(
            "address add {ip}/24 dev eth0
             address add {ip_v6}/64 dev eth0 nodad
             link set eth0 up
             route add default via 10.244.0.1
             route add default via fd00:10:244::1"
        ));
    }

    /// As Calico and the AWS VPC CNI do it: the host's end has no address, and the gateway is made up.
    fn route(&self, host: &Namespace, create: &str, host_mac: &str) {
        let Self {
            ip, ip_v6, veth, ..
        } = self;
        host.ip(&format!(
            "{create}
             link set {veth} up
             address add fe80::1/64 dev {veth} nodad
             route add {ip} dev {veth}
             route add {ip_v6} dev {veth}"
        ));
        self.namespace.ip(&format!(
            "address add {ip}/32 dev eth0
             address add {ip_v6}/128 dev eth0 nodad
             link set eth0 up
             neighbour add 169.254.1.1 lladdr {host_mac} dev eth0
             route add 169.254.1.1 dev eth0
             route add default via 169.254.1.1
             route add default via fe80::1 dev eth0"
        ));
    }
}

impl Deref for Pod {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}
