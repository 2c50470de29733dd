//! Choosing who gets a packet that the kernel does not answer: a daemon, or the fallback.

use aya_ebpf::programs::TcContext;
use dnsebpf_common::{
    Address, Audience, CACHE_MAC, Connection, ConnectionKey, Control, Exchange, Tag,
};

use crate::hit::now_ns;
use crate::maps::{self, CONNECTIONS};
use crate::skb::{self, End};

/// The owner of the packet's flow: this instance if it serves `audience`, or else `fallback`.
/// A TCP connection keeps the owner that it had at SYN. One that is not known was opened before
/// we came; it belongs to the fallback too, unless the address exists only through us.
#[inline(always)]
pub fn owner(
    control: &Control,
    exchange: &Exchange,
    audience: Audience,
    fallback: Address,
) -> Connection {
    let packet = &exchange.packet;
    let mut owner = Connection {
        destination: fallback,
        cache_ifindex: 0,
    };
    let may_be_ours = !packet.is_tcp() || packet.starts_flow() || audience != Audience::Everyone;
    if may_be_ours && control.serves(audience, now_ns()) {
        let tag = Tag {
            address: exchange.address as u8,
            slot: exchange.slot,
        };
        owner = Connection {
            destination: tag.encode(packet.is_ipv6()),
            cache_ifindex: control.cache_ifindex.into(),
        };
    }
    if !packet.is_tcp() {
        return owner;
    }
    let key = ConnectionKey {
        client: packet.source.copied(),
        asked: packet.destination.copied(),
        ifindex: exchange.ifindex,
        client_port: packet.source_port,
        asked_port: packet.destination_port,
    };
    if packet.starts_flow() {
        if CONNECTIONS.insert(key, owner, 0).is_err() {
            return Connection {
                destination: fallback,
                cache_ifindex: 0,
            };
        }
        return owner;
    }
    maps::value(CONNECTIONS.get_ptr_mut(key)).map_or(owner, |known| *known)
}

/// Readies the packet for its owner's private namespace.
#[inline(always)]
pub fn address_to_daemon(
    context: &TcContext,
    exchange: &Exchange,
    owner: &Connection,
) -> Option<()> {
    skb::readdress(
        context,
        &exchange.packet,
        End::Destination,
        owner.destination,
    )?;
    context.store(0, &CACHE_MAC, 0).ok()
}
