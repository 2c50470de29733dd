//! tc egress of the front device: what host processes and unhooked pods send to a local address.

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{
    Address, Audience, Control, Exchange, FORWARDED_SLOT, HOST_SLOT, Outcome, Packet, Steered,
    UPLINK_MARK,
};

use crate::skb::{self, End};
use crate::verdict::Verdict;
use crate::{fallback, hit, maps, steer};

#[classifier]
pub fn dnsebpf_from_host(context: TcContext) -> i32 {
    handle(&context)
        .unwrap_or(Verdict::UNROUTABLE)
        .count(&context)
}

#[inline(always)]
fn handle(context: &TcContext) -> Option<Verdict> {
    let control = maps::control()?;
    let workspace = skb::loaded(context)?;
    let packet = &workspace.exchange.packet;
    if packet.destination == Address::transit(packet.is_ipv6()) {
        return return_from_transit(context, control, packet);
    }
    let steered = hit::find_address(control, workspace)?;
    let forwarded_from = skb::fields(context).ingress_ifindex;
    if forwarded_from != 0 && maps::slot_of(forwarded_from) == Some(UPLINK_MARK) {
        return Some(Verdict::drop(Outcome::DroppedUplink));
    }
    workspace.exchange.ifindex = control.front_ifindex;
    workspace.exchange.slot = if forwarded_from == 0 {
        HOST_SLOT
    } else {
        FORWARDED_SLOT
    };

    let mut outcome = hit::try_skb(context, control, workspace, steered.scope as u8);
    if outcome != Outcome::Hit {
        if let Some(verdict) = send_on(context, control, &workspace.exchange, steered, outcome) {
            return Some(verdict);
        }
        outcome = Outcome::Refused;
    }
    if let Err(verdict) = hit::reply_in_skb(context, workspace, outcome) {
        return Some(verdict);
    }
    Some(skb::receive(control.front_ifindex, outcome))
}

/// To a daemon or to the fallback. `None` if there is neither.
///
/// A host process gets no fallback: its libc has other resolvers to turn to, and a refusal is sure
/// to reach it, whereas a reply to the transit address depends on the node's masquerading.
#[inline(always)]
fn send_on(
    context: &TcContext,
    control: &Control,
    exchange: &Exchange,
    steered: &Steered,
    miss: Outcome,
) -> Option<Verdict> {
    let packet = &exchange.packet;
    let is_host = exchange.slot == HOST_SLOT;
    let audience = if is_host {
        Audience::Host
    } else {
        Audience::LocalAddresses
    };
    let may_loop = !is_host
        && control.strangers_may_loop != 0
        && maps::slot_of(skb::fields(context).ingress_ifindex).is_none();
    let fallback = if is_host || may_loop || !packet.is_dns_to(control.port) {
        Address::NONE
    } else {
        steered.fallback
    };
    let owner = steer::owner(control, exchange, audience, fallback);
    let verdict = if owner.cache_ifindex != 0 {
        steer::address_to_daemon(context, exchange, &owner)
            .map(|()| skb::transmit(owner.cache_ifindex as u32, miss))
    } else if owner.destination != Address::NONE {
        // The reply would not pass any hook of ours on its way to the pod, so we take its place.
        let transit = Address::transit(packet.is_ipv6());
        fallback::translate(
            context,
            packet,
            control.front_ifindex,
            transit,
            owner.destination,
        )
        .and_then(|()| skb::readdress(context, packet, End::Source, transit))
        .map(|()| skb::receive(control.front_ifindex, Outcome::FallbackTranslated))
    } else if may_loop && !packet.is_tcp() {
        Some(Verdict::LOOP)
    } else {
        return None;
    };
    Some(verdict.unwrap_or(Verdict::ERROR))
}

#[inline(always)]
fn return_from_transit(context: &TcContext, control: &Control, packet: &Packet) -> Option<Verdict> {
    let translation = fallback::find(packet, control.front_ifindex, control.port)?;
    let changed = skb::readdress(context, packet, End::Source, translation.asked)
        .and_then(|()| skb::readdress(context, packet, End::Destination, translation.client));
    Some(changed.map_or(Verdict::ERROR, |()| {
        skb::receive(control.front_ifindex, Outcome::FallbackReply)
    }))
}
