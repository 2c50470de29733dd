//! Loads and drives the programs in `dnsebpf-ebpf/src/bin/balancer`.

#[allow(dead_code, reason = "only the programs use some of it")]
#[path = "../../../dnsebpf-ebpf/src/bin/balancer/tables.rs"]
mod tables;

use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

use aya::Ebpf;
use aya::maps::{Array, HashMap};
use aya::programs::{CgroupAttachMode, CgroupSockAddr};
use bytemuck::{Zeroable, must_cast};
use dnsebpf_common::Address;

use crate::addresses::CLUSTER_IPS;
use crate::cgroup::Cgroup;
use crate::namespace::Namespace;
use tables::{MAX_BACKENDS, Service};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/balancer.o");

/// A socket load balancer for the kube-dns ClusterIPs. It acts on the sockets that are opened in its
/// cgroup, until it is dropped.
pub struct SocketBalancer {
    object: Ebpf,
    settings: Service,
}

impl SocketBalancer {
    /// It translates nothing until [`Self::set_backends`].
    pub fn attach(cgroup: &Cgroup) -> Self {
        let mut object = Ebpf::load(OBJECT).expect("load the object");
        for (name, program) in object.programs_mut() {
            let program: &mut CgroupSockAddr = program.try_into().expect("a cgroup program");
            program
                .load()
                .unwrap_or_else(|error| panic!("{name}: {error}"));
            (program.attach(cgroup.directory(), CgroupAttachMode::Single))
                .unwrap_or_else(|error| panic!("attach {name}: {error}"));
        }
        let settings = Service::zeroed();
        Self { object, settings }
    }

    /// As Calico does by default.
    pub fn only_tcp(mut self) -> Self {
        self.settings.only_tcp = 1;
        self
    }

    /// As Cilium does under `socketLB.hostNamespaceOnly`.
    #[allow(unsafe_code)]
    pub fn only_in(mut self, host: &Namespace) -> Self {
        const SO_NETNS_COOKIE: i32 = 71;
        let socket = host.run(|| UdpSocket::bind("0.0.0.0:0")).expect("a socket");
        let (fd, cookie) = (socket.as_raw_fd(), &raw mut self.settings.only_namespace);
        // SAFETY: the option is a `u64`, which outlives the call.
        let failed = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE, cookie.cast(), &mut 8)
        };
        assert_eq!(failed, 0, "read the namespace's cookie");
        self
    }

    /// Each ClusterIP gets the backends of its family. With none, its sockets cannot connect.
    pub fn set_backends(&mut self, backends: &[IpAddr], port: u16) {
        for (service, first) in CLUSTER_IPS.into_iter().zip([0, MAX_BACKENDS]) {
            let in_family = backends
                .iter()
                .filter(|ip| ip.is_ipv6() == service.is_ipv6());
            let map = self.object.map_mut("BACKENDS").expect("a map");
            let mut array = Array::<_, [u64; 2]>::try_from(map).expect("an array");
            for (index, &backend) in (first..).zip(in_family.clone()) {
                (array.set(index, Address::from(backend).0, 0)).expect("room for the backend");
            }
            let value: [u64; 3] = must_cast(Service {
                first,
                count: in_family.count() as u32,
                backend_port: port.into(),
                ..self.settings
            });
            let map = self.object.map_mut("SERVICES").expect("a map");
            let mut services = HashMap::<_, [u64; 2], [u64; 3]>::try_from(map).expect("a hash map");
            (services.insert(Address::from(service).0, value, 0)).expect("room for the Service");
        }
    }
}
