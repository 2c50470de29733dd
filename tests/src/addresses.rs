//! The address plan of a sealed node. Every node uses the same one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6([a, b, c, d]: [u16; 4], host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(a, b, c, d, 0, 0, 0, host))
}

/// The cache's link-local address.
pub const LOCAL_IP: IpAddr = v4(169, 254, 20, 10);
pub const LOCAL_IP_V6: IpAddr = v6([0xfd00, 0x169, 0x254, 0x20], 0x10);

/// The kube-dns Service, translated to [`CLUSTER_DNS`].
pub const CLUSTER_IP: IpAddr = v4(10, 96, 0, 10);
pub const CLUSTER_IP_V6: IpAddr = v6([0xfd00, 0x10, 0x96, 0], 0xa);

pub const LOCAL_IPS: [IpAddr; 2] = [LOCAL_IP, LOCAL_IP_V6];
pub const CLUSTER_IPS: [IpAddr; 2] = [CLUSTER_IP, CLUSTER_IP_V6];
pub const STEERED_IPS: [IpAddr; 4] = [LOCAL_IP, LOCAL_IP_V6, CLUSTER_IP, CLUSTER_IP_V6];

/// The kube-dns-upstream Service, also translated to [`CLUSTER_DNS`].
pub const UPSTREAM_SERVICE_IP: IpAddr = v4(10, 96, 0, 53);
pub const UPSTREAM_SERVICE_IP_V6: IpAddr = v6([0xfd00, 0x10, 0x96, 0], 0x53);

/// The cluster DNS pod, on another node beyond the uplink.
pub const CLUSTER_DNS: IpAddr = v4(10, 244, 1, 53);
pub const CLUSTER_DNS_V6: IpAddr = v6([0xfd00, 0x10, 0x244, 1], 0x53);

/// Resolvers beyond the uplink. The node's resolv.conf lists the first.
pub const UPSTREAM: IpAddr = v4(198, 51, 100, 1);
pub const UPSTREAM_2: IpAddr = v4(198, 51, 100, 2);
pub const UPSTREAM_3: IpAddr = v4(198, 51, 100, 3);
pub const UPSTREAM_V6: IpAddr = v6([0x2001, 0xdb8, 0x53, 0], 1);

/// The node's end of the uplink.
pub const NODE_IP: IpAddr = v4(192, 0, 2, 2);
pub const NODE_IP_V6: IpAddr = v6([0x2001, 0xdb8, 0, 0], 2);

/// The far end of the uplink.
pub const GATEWAY: IpAddr = v4(192, 0, 2, 1);
pub const GATEWAY_V6: IpAddr = v6([0x2001, 0xdb8, 0, 0], 1);

/// A server's address: an IP (port 53), an `(IP, port)` pair, or either as text.
pub trait Endpoint {
    fn socket_addr(&self) -> SocketAddr;
}

impl Endpoint for SocketAddr {
    fn socket_addr(&self) -> SocketAddr {
        *self
    }
}

impl Endpoint for IpAddr {
    fn socket_addr(&self) -> SocketAddr {
        SocketAddr::new(*self, 53)
    }
}

impl Endpoint for (IpAddr, u16) {
    fn socket_addr(&self) -> SocketAddr {
        SocketAddr::new(self.0, self.1)
    }
}

impl Endpoint for &str {
    fn socket_addr(&self) -> SocketAddr {
        self.parse().unwrap_or_else(|_| ip(self).socket_addr())
    }
}

#[track_caller]
pub fn ip(text: &str) -> IpAddr {
    text.parse().expect("an IP address")
}
