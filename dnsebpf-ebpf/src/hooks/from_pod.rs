//! tc ingress of a pod's veth: everything that the pod sends.

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{
    Address, Audience, Control, Exchange, Interface, NeighbourKey, Outcome, Steered, Workspace,
};

use crate::maps::{self, NEIGHBOURS};
use crate::skb::{self, End};
use crate::verdict::Verdict;
use crate::{fallback, hit, steer};

#[classifier]
pub fn dnsebpf_from_pod(context: TcContext) -> i32 {
    handle(&context)
        .unwrap_or(Verdict::OTHER_TRAFFIC)
        .count(&context)
}

#[inline(always)]
fn handle(context: &TcContext) -> Option<Verdict> {
    let control = maps::control()?;
    if !skb::may_be_dns(context, End::Destination, control.port) {
        return None;
    }
    let workspace = skb::loaded(context)?;
    if !workspace.exchange.packet.is_dns_to(control.port) {
        return None;
    }
    workspace.exchange.ifindex = skb::fields(context).ifindex;
    let Some(steered) = hit::find_address(control, workspace) else {
        fallback::forget(&workspace.exchange);
        note_unsteered(&workspace.exchange);
        return None;
    };
    let Some(interface) = hit::admit(workspace, steered) else {
        fallback::forget(&workspace.exchange);
        return Some(Verdict::pass(Outcome::LeftToCni));
    };
    interface.packets += 1;

    let mut outcome = hit::try_skb(context, control, workspace, hit::scope(steered, interface));
    if outcome != Outcome::Hit {
        if let Some(verdict) = send_on(context, control, workspace, (steered, interface), outcome) {
            return Some(verdict);
        }
        outcome = Outcome::Refused;
    }
    if let Err(verdict) = hit::reply_in_skb(context, workspace, outcome) {
        return Some(verdict);
    }
    Some(skb::to_client(context, interface, outcome))
}

/// To a daemon or to the fallback. `None` if there is neither.
#[inline(always)]
fn send_on(
    context: &TcContext,
    control: &Control,
    workspace: &Workspace,
    (steered, interface): (&Steered, &mut Interface),
    miss: Outcome,
) -> Option<Verdict> {
    let exchange = &workspace.exchange;
    let packet = &exchange.packet;
    if steer::is_joined_midway(exchange) {
        return Some(Verdict::pass(Outcome::FallbackPassed));
    }
    let audience = if steered.is_local() {
        Audience::LocalAddresses
    } else {
        Audience::Everyone
    };
    let fallback = match (hit::is_cluster_dns(interface), packet.is_ipv6()) {
        (true, false) => control.host_resolvers[0],
        (true, true) => control.host_resolvers[1],
        (false, _) => steered.fallback,
    };
    let owner = steer::owner(control, exchange, audience, fallback);
    let verdict = if owner.cache_ifindex != 0 {
        fallback::forget(exchange);
        remember_macs(workspace, interface);
        steer::address_to_daemon(context, exchange, &owner)
            .map(|()| skb::enter_peer(context, owner.cache_ifindex as u32, miss))
    } else if owner.destination != Address::NONE {
        fallback::translate(
            context,
            packet,
            exchange.ifindex,
            packet.source,
            owner.destination,
        )
        .map(|()| Verdict::pass(Outcome::FallbackTranslated))
    } else if hit::is_cluster_dns(interface) && !packet.is_tcp() {
        Some(Verdict::LOOP)
    } else if steered.is_local() {
        return None;
    } else {
        fallback::forget(exchange);
        Some(Verdict::pass(Outcome::FallbackPassed))
    };
    Some(verdict.unwrap_or(Verdict::ERROR))
}

/// Shows the operator a socket load balancer that has changed the destination before we see it.
#[inline(always)]
fn note_unsteered(exchange: &Exchange) {
    if exchange.packet.starts_flow()
        && let Some(interface) = maps::slot_of(exchange.ifindex).and_then(maps::interface)
    {
        interface.unsteered += 1;
        interface.unsteered_to = exchange.packet.destination.copied();
    }
}

#[inline(always)]
fn remember_macs(workspace: &Workspace, interface: &mut Interface) {
    let macs = workspace.reply_macs();
    interface.reply_macs = macs;
    if interface.shared != 0 {
        let exchange = &workspace.exchange;
        let key = NeighbourKey {
            client: exchange.packet.source,
            slot: exchange.slot.into(),
        };
        // Without an entry, the reply goes to the neighbour that was heard last.
        let _ = NEIGHBOURS.insert(key, macs, 0);
    }
}
