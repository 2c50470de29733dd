//! Choosing who gets a packet that the kernel does not answer: a daemon, or the fallback.

use aya_ebpf::programs::TcContext;
use dnsebpf_common::{
    Address, Audience, CACHE_MAC, Connection, ConnectionKey, Control, Exchange, Tag,
};

use crate::hit::now_ns;
use crate::maps::{self, CONNECTIONS};
use crate::skb::{self, End};

/// The owner of the packet's flow: this instance if it serves `audience`, or else `fallback`.
/// A TCP connection keeps the owner that it had at SYN.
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
    if control.serves(audience, now_ns()) {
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
    let key = connection_key(exchange);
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

/// Whether this is TCP from a connection that was opened without passing this hook.
#[inline(always)]
pub fn is_joined_midway(exchange: &Exchange) -> bool {
    let packet = &exchange.packet;
    packet.is_tcp()
        && !packet.starts_flow()
        && CONNECTIONS.get_ptr(connection_key(exchange)).is_none()
}

#[inline(always)]
fn connection_key(exchange: &Exchange) -> ConnectionKey {
    let packet = &exchange.packet;
    ConnectionKey {
        client: packet.source.copied(),
        asked: packet.destination.copied(),
        ifindex: exchange.ifindex,
        client_port: packet.source_port,
        asked_port: packet.destination_port,
    }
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
