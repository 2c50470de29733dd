//! The flow tables. Connections and translations are handed from each instance to the next.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Packet, protocol};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ConnectionKey {
    pub client: Address,
    pub asked: Address,
    pub ifindex: u32,
    pub client_port: u16,
    pub asked_port: u16,
}

/// The owner that a TCP connection had at SYN, and keeps.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Connection {
    /// The tag that the owner knows it by, or the fallback address.
    pub destination: Address,
    /// The owner's cache device, or zero for the fallback.
    pub cache_ifindex: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TranslationKey {
    pub client: Address,
    pub ifindex: u32,
    /// The DNS ID, which tells a socket's queries to the local address from those that it sends
    /// to the fallback itself. For fragments, the IP ID. Zero for TCP.
    pub id: u32,
    pub client_port: u32,
    pub protocol: u32,
}

impl TranslationKey {
    /// For a query from `client`, or a reply to it.
    #[inline(always)]
    pub fn new(packet: &Packet, ifindex: u32, client: Address, client_port: u16) -> Self {
        Self {
            client,
            ifindex,
            id: packet.dns_id.into(),
            client_port: client_port.into(),
            protocol: packet.protocol.into(),
        }
    }

    /// For a reply's later fragments, which carry no ports.
    #[inline(always)]
    pub fn of_fragments(packet: &Packet, ifindex: u32) -> Self {
        Self {
            client: packet.destination,
            ifindex,
            id: packet.fragment_id,
            client_port: 0,
            protocol: protocol::FRAGMENT.into(),
        }
    }
}

/// How to turn the fallback's reply into one from the address that was asked.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Translation {
    pub client: Address,
    pub asked: Address,
    pub fallback: Address,
}

/// A client behind a shared interface.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NeighbourKey {
    pub client: Address,
    pub slot: u64,
}
