//! tc ingress of an instance's cache device: everything that the daemon sends to its clients.
//!
//! The daemon hands a query back by sending it to its client unchanged. It is turned around here, and
//! arrives at the client's hook a second time. The host's query to the ClusterIP leaves by its exit.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::masked;
use dnsebpf_common::{
    Address, FRONT_MAC, MAX_ADDRESSES, NeighbourKey, Outcome, Packet, Tag, protocol,
};

use crate::netkit::{self, Note};
use crate::skb::{self, End};
use crate::verdict::Verdict;
use crate::{exits, maps, paths};

const ECHO_REPLY: u16 = 0;
const ECHO_REPLY_V6: u16 = 129 << 8;

#[classifier]
pub fn dnsebpf_from_cache(context: TcContext) -> i32 {
    handle(&context)
        .unwrap_or(Verdict::UNROUTABLE)
        .count(&context)
}

#[inline(always)]
fn handle(context: &TcContext) -> Option<Verdict> {
    let control = maps::control()?;
    // SAFETY: this is the program's only call.
    let workspace = &mut *unsafe { crate::workspace::borrow() }?;
    if !skb::load(context, workspace) {
        return None;
    }
    let packet = &workspace.exchange.packet;
    // An ICMP error quotes the packet with its tag, which the client would not recognise.
    if is_icmp_error(packet) {
        return None;
    }
    let (tag, endpoint) = Tag::decode(packet.source)?.split_endpoint();
    let (asked, port) = if tag.slot == Tag::HOST_AT_CLUSTER_IP {
        let path = paths::get(endpoint, packet.is_ipv6())?;
        (path.server, path.port as u16)
    } else if endpoint == 0 {
        let index = masked::<{ MAX_ADDRESSES - 1 }>(tag.address.into());
        (control.addresses[index].ip.load(), packet.source_port)
    } else {
        let endpoint = maps::endpoint(endpoint.into())?;
        (endpoint.ip.load(), endpoint.port())
    };
    if asked == Address::NONE || asked.is_ipv6() != packet.is_ipv6() {
        return None;
    }
    if skb::readdress(context, packet, End::Source, asked).is_none()
        || skb::change_port(context, packet, End::Source, packet.source_port, port).is_none()
    {
        return Some(Verdict::ERROR);
    }
    let is_handed_back =
        u32::from(packet.source_port) == control.port.load(Relaxed) && workspace.is_query();
    if is_handed_back && skb::turn_into_query(context, packet, asked, port).is_none() {
        return Some(Verdict::ERROR);
    }
    if tag.slot == Tag::HOST_AT_CLUSTER_IP {
        let path = paths::get(endpoint, packet.is_ipv6())?;
        if is_handed_back {
            maps::host()?.await_reply(packet.destination_port, packet.dns_id);
            return Some(exits::send_again(context, path.ifindex, path.mark));
        }
        context.store(0, &path.macs, 0).ok()?;
        return Some(exits::deliver(context, path.ifindex, Outcome::Reply));
    }
    if tag.is_by_front() {
        context.store(0, &FRONT_MAC, 0).ok()?;
        let front_ifindex = control.front_ifindex.load(Relaxed);
        if is_handed_back {
            return Some(skb::transmit(front_ifindex, Outcome::HandedBack));
        }
        return Some(skb::receive(front_ifindex, Outcome::Reply));
    }
    let interface = maps::interface(tag.slot.into())?;
    let ifindex = interface.ifindex.load(Relaxed);
    if ifindex == 0 {
        return None;
    }
    let mut macs = interface.reply_macs();
    if interface.is_shared() {
        let key = NeighbourKey {
            client: packet.destination,
            slot: tag.slot.into(),
        };
        macs = maps::neighbour_macs(&key).unwrap_or(macs);
    }
    if is_handed_back {
        let [a, b, c, d, e, f]: [u16; 6] = bytemuck::must_cast(macs);
        context.store(0, &[d, e, f, a, b, c], 0).ok()?;
        if interface.is_netkit() {
            // Our program and the CNI's see only what the pod's end transmits.
            netkit::attach_note(context, Note::TurnAround);
            return Some(skb::transmit(ifindex, Outcome::HandedBack));
        }
        return Some(skb::receive(ifindex, Outcome::HandedBack));
    }
    context.store(0, &macs, 0).ok()?;
    Some(skb::to_client(context, interface, Outcome::Reply))
}

#[inline(always)]
fn is_icmp_error(packet: &Packet) -> bool {
    match packet.protocol {
        protocol::ICMP => packet.source_port != ECHO_REPLY,
        protocol::ICMPV6 => packet.source_port != ECHO_REPLY_V6,
        _ => false,
    }
}
