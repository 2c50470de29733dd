//! Choosing the owner of a packet that the kernel does not answer: a daemon, or the fallback.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared::SharedControl;
use dnsebpf_common::{
    Address, Audience, CACHE_MAC, Connection, ConnectionKey, Packet, Tag, Transaction,
};

use crate::hit::now_ns;
use crate::maps::{self, CONNECTIONS};
use crate::skb::{self, End};

/// Whether this is a TCP segment other than the one that opens its connection.
#[inline(always)]
pub fn continues_connection(packet: &Packet) -> bool {
    packet.is_tcp() && !packet.starts_flow()
}

/// Returns the owner that a TCP connection had at SYN, unless the SYN did not pass this hook.
#[inline(always)]
pub fn recorded_owner(transaction: &Transaction) -> Option<Connection> {
    maps::connection(&ConnectionKey::of(transaction))
}

/// Returns this instance as the owner if it serves `audience`, and `fallback` otherwise. If the
/// packet opens a TCP connection, the choice is recorded for the connection's other segments.
#[inline(always)]
pub fn choose_owner(
    control: &SharedControl,
    transaction: &Transaction,
    audience: Audience,
    fallback: Address,
) -> Connection {
    let packet = &transaction.packet;
    let fallback = Connection {
        destination: fallback,
        cache_ifindex: 0,
    };
    let owner = if control.serves(audience, now_ns) {
        let tag = Tag {
            address: transaction.address as u8,
            slot: transaction.slot,
        };
        Connection {
            destination: tag.encode(packet.is_ipv6()),
            cache_ifindex: control.cache_ifindex.load(Relaxed).into(),
        }
    } else {
        fallback
    };
    if packet.is_tcp() && packet.starts_flow() {
        let recorded = CONNECTIONS.insert(ConnectionKey::of(transaction), owner, 0);
        if recorded.is_err() {
            return fallback;
        }
    }
    owner
}

/// Gives the packet the IP and MAC destinations that its owner's private namespace accepts.
#[inline(always)]
pub fn address_to_daemon(context: &TcContext, packet: &Packet, owner: &Connection) -> Option<()> {
    skb::readdress(context, packet, End::Destination, owner.destination)?;
    context.store(0, &CACHE_MAC, 0).ok()
}
