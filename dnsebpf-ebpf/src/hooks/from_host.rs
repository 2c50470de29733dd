//! tc egress of the front device: what host processes and unhooked pods send to a local address.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared::{SharedControl, SharedSteered};
use dnsebpf_common::{
    Address, Audience, FORWARDED_SLOT, HOST_SLOT, Outcome, Packet, Transaction, UPLINK_MARK,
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
    // SAFETY: this is the program's only call.
    let workspace = unsafe { maps::workspace() }?;
    if !skb::load(context, workspace) {
        return None;
    }
    let packet = &workspace.exchange.packet;
    if packet.destination == Address::transit(packet.is_ipv6()) {
        return return_from_transit(context, control, packet);
    }
    let steered = hit::find_address(control, workspace)?;
    let forwarded_from = skb::ingress_ifindex(context);
    if forwarded_from != 0 && maps::slot_of(forwarded_from) == Some(UPLINK_MARK) {
        return Some(Verdict::drop(Outcome::DroppedUplink));
    }
    workspace.exchange.ifindex = control.front_ifindex.load(Relaxed);
    workspace.exchange.slot = if forwarded_from == 0 {
        HOST_SLOT
    } else {
        FORWARDED_SLOT
    };

    let scope = steered.scope.load(Relaxed) as u8;
    let mut outcome = hit::try_skb(context, control, workspace, scope);
    if outcome != Outcome::Hit {
        if let Some(verdict) = send_on(context, control, &workspace.exchange, steered, outcome) {
            return Some(verdict);
        }
        outcome = Outcome::Refused;
    }
    if let Err(verdict) = hit::reply_in_skb(context, control, workspace, outcome) {
        return Some(verdict);
    }
    Some(skb::receive(control.front_ifindex.load(Relaxed), outcome))
}

/// Sends the packet to a daemon or to the fallback. Returns `None` if it must be refused.
///
/// A host process gets no fallback: its libc has other resolvers to turn to. A refusal always
/// reaches it, whereas the fallback's reply would arrive only if the node masquerades the query.
#[inline(always)]
fn send_on(
    context: &TcContext,
    control: &SharedControl,
    transaction: &Transaction,
    steered: &SharedSteered,
    miss: Outcome,
) -> Option<Verdict> {
    let packet = &transaction.packet;
    let is_host = transaction.slot == HOST_SLOT;
    let audience = if is_host {
        Audience::Host
    } else {
        Audience::LocalAddresses
    };
    let may_loop = !is_host
        && control.strangers_may_loop.load(Relaxed) != 0
        && maps::slot_of(skb::ingress_ifindex(context)).is_none();
    let fallback = if is_host || may_loop || !packet.is_dns_to(control.port.load(Relaxed)) {
        Address::NONE
    } else {
        steered.fallback.load()
    };
    let mut recorded = None;
    if steer::continues_connection(packet) {
        recorded = steer::recorded_owner(transaction);
    }
    let owner = match recorded {
        Some(owner) => owner,
        None => steer::choose_owner(control, transaction, audience, fallback),
    };
    let verdict = if owner.cache_ifindex != 0 {
        steer::address_to_daemon(context, packet, &owner)
            .map(|()| skb::transmit(owner.cache_ifindex as u32, miss))
    } else if owner.destination != Address::NONE {
        send_from_transit(context, control, packet, owner.destination)
    } else if may_loop && !packet.is_tcp() {
        Some(Verdict::LOOP)
    } else {
        return None;
    };
    Some(verdict.unwrap_or(Verdict::ERROR))
}

/// Sends an unhooked pod's query to the fallback, with the transit address as its source. A reply
/// straight to the pod would pass none of our hooks, and so could not be translated back.
#[inline(always)]
fn send_from_transit(
    context: &TcContext,
    control: &SharedControl,
    packet: &Packet,
    fallback: Address,
) -> Option<Verdict> {
    let front_ifindex = control.front_ifindex.load(Relaxed);
    let transit = Address::transit(packet.is_ipv6());
    fallback::translate(context, packet, front_ifindex, transit, fallback)?;
    skb::readdress(context, packet, End::Source, transit)?;
    Some(skb::receive(front_ifindex, Outcome::FallbackTranslated))
}

/// Sends the fallback's reply, which came to the transit address, on to the pod that asked.
#[inline(always)]
fn return_from_transit(
    context: &TcContext,
    control: &SharedControl,
    packet: &Packet,
) -> Option<Verdict> {
    let front_ifindex = control.front_ifindex.load(Relaxed);
    let translation = fallback::find(packet, front_ifindex, control.port.load(Relaxed))?;
    if skb::readdress(context, packet, End::Source, translation.asked).is_none()
        || skb::readdress(context, packet, End::Destination, translation.client).is_none()
    {
        return Some(Verdict::ERROR);
    }
    Some(skb::receive(front_ifindex, Outcome::FallbackReply))
}
