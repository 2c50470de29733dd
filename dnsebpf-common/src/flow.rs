//! The flow tables. Connections and translations are handed from each instance to the next.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Packet, Transaction, protocol};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ConnectionKey {
    pub client: Address,
    pub asked: Address,
    pub ifindex: u32,
    pub client_port: u16,
    pub asked_port: u16,
}

impl ConnectionKey {
    #[doc(hidden)]
    #[inline(always)]
    pub fn of(transaction: &Transaction) -> Self {
        let packet = &transaction.packet;
        Self {
            client: packet.source.copied(),
            asked: packet.destination.copied(),
            ifindex: transaction.ifindex,
            client_port: packet.source_port,
            asked_port: packet.destination_port,
        }
    }
}

/// The owner of a flow: an instance of the daemon, or the fallback. A TCP connection keeps the
/// owner that it had at SYN.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Connection {
    /// The address to which packets are sent: a [`crate::Tag`] for a daemon, or else the
    /// fallback's.
    pub destination: Address,
    /// The index of the daemon's cache device, or zero for the fallback.
    pub cache_ifindex: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TranslationKey {
    pub client: Address,
    pub ifindex: u32,
    /// The DNS ID, which tells a socket's queries to the local address from those that it sends
    /// to the fallback itself. It is the IP ID for fragments, and zero for TCP.
    pub id: u32,
    pub client_port: u32,
    pub protocol: u32,
}

impl TranslationKey {
    /// Returns the key of a query from `client`, or of a reply to it.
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

    /// Returns the key of a reply's later fragments, which carry no ports.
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

/// The addresses of a query that was sent to the fallback. They are needed to make its reply come
/// from the address that was asked.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Translation {
    pub client: Address,
    pub asked: Address,
    pub fallback: Address,
}

/// Identifies one of the many clients behind a shared interface.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NeighbourKey {
    pub client: Address,
    pub slot: u64,
}
