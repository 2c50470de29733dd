//! Loads and drives the programs in `dnsebpf-ebpf/src/bin/cilium`.

#[path = "../../../dnsebpf-ebpf/src/bin/cilium/tables.rs"]
mod tables;

use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use aya::Ebpf;
use aya::maps::{HashMap, PerCpuArray};
use aya::programs::{SchedClassifier, TcAttachType};
use aya_obj::generated::bpf_attach_type;
use bytemuck::must_cast;
use dnsebpf_common::Address;

use crate::addresses::*;
use crate::hooks::append;
use crate::namespace::Namespace;
use crate::node::Node;
use crate::pod::Pod;
use tables::{ALLOW, DENY, DROPS, EGRESS, FLOWS_FROM_PODS, INGRESS, PolicyKey};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/cilium.o");

/// A stand-in for Cilium's datapath with BPF host routing. What comes for its pods from the uplink
/// or from each other passes neither netfilter nor their devices' egress hooks. So kube-proxy cannot
/// serve them: call [`Self::balance_services`], or use a socket load balancer.
pub struct Cilium {
    object: Ebpf,
    host: Namespace,
    /// The links on netkit devices, each with its interface.
    netkit_links: Vec<(String, OwnedFd)>,
}

impl Cilium {
    pub fn install(node: &Node) -> Self {
        let mut cilium = Self::without_host_routing(node);
        cilium.attach("from_netdev", "eth0", TcAttachType::Ingress);
        cilium
    }

    /// Leaves the uplink alone, so that what comes from it goes through the host's stack.
    pub fn without_host_routing(node: &Node) -> Self {
        let mut object = Ebpf::load(OBJECT).expect("load the object");
        for (_, program) in object.programs_mut() {
            let program: &mut SchedClassifier = program.try_into().expect("a classifier");
            program.load().unwrap_or_else(|error| panic!("{error}"));
        }
        let host = Namespace::clone(node);
        Self {
            object,
            host,
            netkit_links: Vec::new(),
        }
    }

    /// Translates the kube-dns and kube-dns-upstream ClusterIPs packet by packet, as Cilium does for
    /// pods under `socketLB.hostNamespaceOnly`.
    pub fn balance_services(&mut self) {
        self.balance(CLUSTER_IP, CLUSTER_DNS);
        self.balance(CLUSTER_IP_V6, CLUSTER_DNS_V6);
        self.balance(UPSTREAM_SERVICE_IP, CLUSTER_DNS);
        self.balance(UPSTREAM_SERVICE_IP_V6, CLUSTER_DNS_V6);
    }

    pub fn balance(&mut self, service: IpAddr, backend: IpAddr) {
        self.insert(
            "SERVICES",
            Address::from(service).0,
            Address::from(backend).0,
        );
    }

    /// Makes a routed pod an endpoint, with a program at the end of its device's chain.
    pub fn manage(&mut self, pod: &Pod) {
        let mac = |namespace: &Namespace, device: &str| -> Vec<u8> {
            let text = namespace.read(&format!("/sys/class/net/{device}/address"));
            let octet = |hex| u8::from_str_radix(hex, 16).expect("a MAC address");
            text.trim().split(':').map(octet).collect()
        };
        let macs = [mac(pod, "eth0"), mac(&self.host, &pod.veth)].concat();
        let endpoint: [u32; 4] = must_cast(tables::Endpoint {
            ifindex: self.host.ifindex(&pod.veth),
            macs: macs.try_into().expect("two MAC addresses"),
        });
        for ip in [pod.ip, pod.ip_v6] {
            self.insert("ENDPOINTS", Address::from(ip).0, endpoint);
        }
        self.attach_to_pod("from_container", pod, TcAttachType::Ingress);
    }

    /// Also judges what is transmitted to the pod, as Cilium does with endpoint routes, and as AWS's
    /// policy agent does.
    pub fn guard(&mut self, pod: &Pod) {
        self.attach_to_pod("to_container", pod, TcAttachType::Egress);
    }

    /// Takes its programs off a pod's netkit device.
    pub fn abandon(&mut self, pod: &Pod) {
        assert!(pod.is_netkit);
        (self.netkit_links).retain(|(interface, _)| *interface != pod.veth);
    }

    /// Lets the pod open flows only to `peers`. For a Service, that is its backend.
    pub fn restrict_egress(&mut self, pod: &Pod, peers: &[IpAddr]) {
        self.restrict(pod, EGRESS, peers);
    }

    /// Lets only `peers` open flows to the pod.
    pub fn restrict_ingress(&mut self, pod: &Pod, peers: &[IpAddr]) {
        self.restrict(pod, INGRESS, peers);
    }

    pub fn drops(&self) -> u64 {
        self.counter(DROPS)
    }

    /// How many flows it has seen pods try to open.
    pub fn flows_from_pods(&self) -> u64 {
        self.counter(FLOWS_FROM_PODS)
    }

    fn restrict(&mut self, pod: &Pod, direction: u32, peers: &[IpAddr]) {
        let ifindex = self.host.ifindex(&pod.veth);
        let allowed = peers.iter().map(|&peer| (peer.into(), ALLOW));
        for (peer, verdict) in allowed.chain([(Address::NONE, DENY)]) {
            let key: [u64; 3] = must_cast(PolicyKey {
                peer,
                ifindex,
                direction,
            });
            self.insert("POLICY", key, verdict);
        }
    }

    fn attach_to_pod(&mut self, name: &str, pod: &Pod, hook: TcAttachType) {
        if !pod.is_netkit {
            return self.attach(name, &pod.veth, hook);
        }
        let end = match hook {
            TcAttachType::Ingress => bpf_attach_type::BPF_NETKIT_PEER,
            _ => bpf_attach_type::BPF_NETKIT_PRIMARY,
        };
        let program = self.object.program(name).expect("a program");
        let program = program.fd().expect("a loaded program").as_fd();
        let link = self.host.append_to_netkit(&pod.veth, end, program);
        self.netkit_links.push((pod.veth.clone(), link));
    }

    fn attach(&mut self, name: &str, interface: &str, hook: TcAttachType) {
        let program = self.object.program_mut(name).expect("a program");
        let program = program.try_into().expect("a classifier");
        self.host.run(|| append(program, interface, hook));
    }

    fn insert<K: aya::Pod, V: aya::Pod>(&mut self, map: &str, key: K, value: V) {
        let map = self.object.map_mut(map).expect("a map");
        let mut map = HashMap::try_from(map).expect("a hash map of these types");
        map.insert(key, value, 0).expect("room in the map");
    }

    fn counter(&self, index: u32) -> u64 {
        let map = self.object.map("COUNTERS").expect("a map");
        let counters = PerCpuArray::<_, u64>::try_from(map).expect("an array of counters");
        counters.get(&index, 0).expect("a counter").iter().sum()
    }
}
