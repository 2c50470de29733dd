//! Who sent a query, to which address, and over which transport.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
        }
    }
}

/// Whose share of the daemon a query uses up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientId {
    /// A hooked pod, by the index of its interface, which it cannot forge.
    Interface(u32),
    Address(IpAddr),
    /// The daemon itself, when it prefetches or probes.
    Daemon,
}

impl ClientId {
    pub fn of(hooked_interface: Option<u32>, source: IpAddr) -> Self {
        hooked_interface.map_or(Self::Address(source), Self::Interface)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client {
    pub id: ClientId,
    pub address: SocketAddr,
    /// The address that the client asked.
    pub local: SocketAddr,
    pub transport: Transport,
}

impl Client {
    /// The daemon itself. It counts as a TCP client, since it can use no truncated answer.
    pub const DAEMON: Self = Self {
        id: ClientId::Daemon,
        address: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0),
        local: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0),
        transport: Transport::Tcp,
    };
}
