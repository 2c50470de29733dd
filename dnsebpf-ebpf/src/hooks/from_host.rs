//! tc egress of the front device: what host processes and unhooked pods send to a local address.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::reload;
use dnsebpf_common::shared::{ClientIndex, SharedControl, SharedSteered};
use dnsebpf_common::{
    Address, Audience, Connection, FORWARDED_SLOT, HOST_SLOT, Outcome, Tag, Transaction,
    UPLINK_MARK, Workspace,
};

use crate::names::{self, Name};
use crate::skb::{self, End};
use crate::steer::Availability;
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
    let workspace = &mut *unsafe { crate::workspace::borrow() }?;
    if !skb::load(context, workspace) {
        return None;
    }
    let packet = &workspace.exchange.packet;
    if packet.destination == Address::transit(packet.is_ipv6()) {
        return return_from_transit(context, control, workspace);
    }
    let steered = hit::find_address(control, workspace)?;
    workspace.exchange.ifindex = control.front_ifindex.load(Relaxed);
    workspace.exchange.slot = match skb::ingress_ifindex(context) {
        0 => HOST_SLOT,
        forwarded_from => match maps::slot_of(forwarded_from) {
            Some(UPLINK_MARK) => return Some(Verdict::drop(Outcome::DroppedUplink)),
            Some(slot) => slot as u16 | Tag::BY_FRONT,
            None => FORWARDED_SLOT,
        },
    };
    reload(workspace);

    let mut outcome = Outcome::HandedBack;
    if !skb::take_hand_back_mark(context) {
        let scope = steered.scope.load(Relaxed) as u8;
        outcome = hit::try_skb(context, control, workspace, scope);
    }
    if outcome != Outcome::Hit {
        match send_on(context, control, workspace, steered, outcome) {
            Ok(verdict) => return Some(verdict),
            Err(reply) => outcome = reply,
        }
    }
    if let Err(verdict) = hit::reply_in_skb(context, control, workspace, outcome) {
        return Some(verdict);
    }
    Some(skb::receive(control.front_ifindex.load(Relaxed), outcome))
}

/// Sends the packet to a daemon or to the fallback, or else says which reply it gets here.
#[inline(always)]
fn send_on(
    context: &TcContext,
    control: &SharedControl,
    workspace: &mut Workspace,
    steered: &SharedSteered,
    miss: Outcome,
) -> Result<Verdict, Outcome> {
    let mut recorded = None;
    if steer::continues_connection(&workspace.exchange.packet) {
        recorded = steer::recorded_owner(&workspace.exchange);
    }
    let owner = match recorded {
        Some(owner) => owner,
        None => new_owner(context, control, workspace, steered, miss).ok_or(Outcome::Listed)?,
    };
    let transaction = &workspace.exchange;
    let packet = &transaction.packet;
    let verdict = if owner.cache_ifindex != 0 {
        steer::address_to_daemon(context, workspace, &owner)
            .map(|()| skb::transmit(owner.cache_ifindex as u32, miss))
    } else if owner.destination != Address::NONE {
        send_from_transit(context, control, transaction, owner.destination)
    } else if may_loop(control, transaction) && !packet.is_tcp() {
        Some(Verdict::LOOP)
    } else {
        return Err(Outcome::Refused);
    };
    Ok(verdict.unwrap_or(Verdict::ERROR))
}

/// Chooses who gets a packet that starts a flow. Returns `None` if its name is listed, in which
/// case the workspace holds the reply.
///
/// A host process gets the fallback only for cluster names. For other names its libc has resolvers
/// of its own, and a refusal makes it turn to them even if cluster DNS is down too.
#[inline(always)]
fn new_owner(
    context: &TcContext,
    control: &SharedControl,
    workspace: &mut Workspace,
    steered: &SharedSteered,
    miss: Outcome,
) -> Option<Connection> {
    let transaction = &workspace.exchange;
    let mut availability = Availability::Absent;
    if miss != Outcome::HandedBack {
        let audience = if transaction.slot == HOST_SLOT {
            Audience::Host
        } else {
            Audience::LocalAddresses
        };
        let client = client_index(context, transaction);
        availability = steer::availability(control, &transaction.packet, client, audience);
    }
    let mut name = Name::Other;
    if availability != Availability::Ready {
        let scope = steered.scope.load(Relaxed) as u8;
        name = names::look_up(workspace, scope, miss, availability);
    }
    let transaction = &workspace.exchange;
    let has_fallback = match name {
        Name::Answered => return None,
        Name::LeftToDaemon => false,
        // The daemon hands back only what may take the fallback.
        _ if miss == Outcome::HandedBack => true,
        _ if transaction.slot == HOST_SLOT => name == Name::InCluster,
        _ => {
            transaction.packet.is_dns_to(control.port.load(Relaxed))
                && !may_loop(control, transaction)
        }
    };
    let mut fallback = Address::NONE;
    if has_fallback {
        fallback = steered.fallback.load();
    }
    if availability == Availability::Impaired && fallback == Address::NONE {
        availability = Availability::Ready;
    }
    let client = client_index(context, transaction);
    let owner = steer::choose_owner(control, workspace, client, availability, fallback);
    Some(owner)
}

/// Whether the client may be cluster DNS itself, whose queries must not be sent to cluster DNS.
#[inline(always)]
fn may_loop(control: &SharedControl, transaction: &Transaction) -> bool {
    transaction.slot == FORWARDED_SLOT && control.strangers_may_loop.load(Relaxed) != 0
}

#[inline(always)]
fn client_index(context: &TcContext, transaction: &Transaction) -> ClientIndex {
    if transaction.slot == FORWARDED_SLOT {
        ClientIndex::of_unhooked(skb::ingress_ifindex(context), transaction.packet.source)
    } else {
        ClientIndex::of_slot(transaction.slot & !Tag::BY_FRONT)
    }
}

/// Sends the query to the fallback, with the transit address as its source. A reply straight to the
/// client would pass none of our hooks, and so could not be translated back.
#[inline(always)]
fn send_from_transit(
    context: &TcContext,
    control: &SharedControl,
    transaction: &Transaction,
    fallback: Address,
) -> Option<Verdict> {
    let (packet, client) = (&transaction.packet, client_index(context, transaction));
    let front_ifindex = control.front_ifindex.load(Relaxed);
    let transit = Address::transit(packet.is_ipv6());
    fallback::translate(context, packet, client, front_ifindex, transit, fallback)?;
    skb::readdress(context, packet, End::Source, transit)?;
    if packet.starts_flow() {
        // No other node has a route to the transit address.
        skb::ask_for_masquerade(context);
    }
    Some(skb::receive(front_ifindex, Outcome::FallbackTranslated))
}

/// Sends the fallback's reply, which came to the transit address, on to the client that asked.
#[inline(always)]
fn return_from_transit(
    context: &TcContext,
    control: &SharedControl,
    workspace: &Workspace,
) -> Option<Verdict> {
    let packet = &workspace.exchange.packet;
    let front_ifindex = control.front_ifindex.load(Relaxed);
    let port = control.port.load(Relaxed);
    let translation = fallback::find(packet, front_ifindex, port)?;
    fallback::note_reply(workspace);
    if fallback::restore_source(context, packet, &translation, port).is_none()
        || skb::readdress(context, packet, End::Destination, translation.client).is_none()
    {
        return Some(Verdict::ERROR);
    }
    Some(skb::receive(front_ifindex, Outcome::FallbackReply))
}
