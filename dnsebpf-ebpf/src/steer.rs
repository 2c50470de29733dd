//! Choosing the owner of a packet that the kernel does not answer: a daemon, or the fallback.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared::{self, ClientIndex, SharedBacklog, SharedControl};
use dnsebpf_common::{
    Address, Audience, CACHE_MAC, Connection, ConnectionKey, Packet, Piece, Tag, Transaction,
    Workspace, protocol,
};

use crate::hit::now_ns;
use crate::skb::{self, End};
use crate::{flows, maps};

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

/// Whether the daemon should get a packet that starts a flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Ready,
    /// It would answer late, or it cannot reach cluster DNS. It still gets what the fallback cannot
    /// take.
    Impaired,
    /// It is dead or frozen, or does not serve this client.
    Absent,
}

#[inline(always)]
pub fn availability(
    control: &SharedControl,
    packet: &Packet,
    client: ClientIndex,
    audience: Audience,
) -> Availability {
    let now_ns = now_ns();
    if !control.serves(audience, || now_ns) {
        return Availability::Absent;
    }
    let is_impaired = if packet.is_tcp() {
        maps::steering().is_some_and(|steering| steering.bypass_connections.load(Relaxed) != 0)
    } else {
        backlog(control, packet).is_some_and(|backlog| backlog.is_too_long_for(client, now_ns))
    };
    if is_impaired {
        Availability::Impaired
    } else {
        Availability::Ready
    }
}

/// Fragments have no backlog, since all those of one datagram must go the same way. Nor have
/// datagrams for other ports, which the daemon never reads.
#[inline(always)]
fn backlog(control: &SharedControl, packet: &Packet) -> Option<&'static SharedBacklog> {
    let is_datagram = packet.protocol == protocol::UDP && packet.is(Piece::Whole);
    if !is_datagram || u32::from(packet.destination_port) != control.port.load(Relaxed) {
        return None;
    }
    let [ipv4, ipv6] = &maps::steering()?.backlogs;
    Some(if packet.is_ipv6() { ipv6 } else { ipv4 })
}

/// Returns this instance as the owner if it is ready, and `fallback` otherwise. If the packet opens
/// a TCP connection, the choice is recorded for the connection's other segments.
#[inline(always)]
pub fn choose_owner(
    control: &SharedControl,
    workspace: &Workspace,
    client: ClientIndex,
    availability: Availability,
    fallback: Address,
) -> Connection {
    let transaction = &workspace.exchange;
    let packet = &transaction.packet;
    count(control, packet, client, availability);
    let fallback = Connection {
        destination: fallback,
        cache_ifindex: 0,
    };
    let owner = if availability == Availability::Ready {
        let tag = Tag {
            address: transaction.address as u8,
            slot: transaction.slot,
        };
        Connection {
            destination: tag
                .with_endpoint(workspace.endpoint)
                .encode(packet.is_ipv6()),
            cache_ifindex: control.cache_ifindex.load(Relaxed).into(),
        }
    } else {
        fallback
    };
    if packet.is_tcp()
        && packet.starts_flow()
        && flows::record_connection(client, &ConnectionKey::of(transaction), &owner).is_none()
    {
        return fallback;
    }
    owner
}

#[inline(always)]
fn count(
    control: &SharedControl,
    packet: &Packet,
    client: ClientIndex,
    availability: Availability,
) {
    match (availability, backlog(control, packet)) {
        (Availability::Ready, Some(backlog)) => backlog.note_sent(client, now_ns()),
        (Availability::Impaired, Some(backlog)) => shared::add(&backlog.bypassed, 1),
        (Availability::Impaired, None) => {
            if let Some(steering) = maps::steering() {
                shared::add(&steering.connections_bypassed, 1);
            }
        }
        _ => {}
    }
}

/// Gives the packet the address, port and MAC that its owner's private namespace accepts.
#[inline(always)]
pub fn address_to_daemon(
    context: &TcContext,
    workspace: &Workspace,
    owner: &Connection,
) -> Option<()> {
    let packet = &workspace.exchange.packet;
    skb::readdress(context, packet, End::Destination, owner.destination)?;
    if workspace.endpoint != 0 {
        let (asked, steered) = (workspace.endpoint_port, packet.destination_port);
        skb::change_port(context, packet, End::Destination, asked, steered)?;
    }
    context.store(0, &CACHE_MAC, 0).ok()
}
