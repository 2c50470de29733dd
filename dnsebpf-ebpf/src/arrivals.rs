//! Cluster DNS's replies, at the ingress by which they enter the node: an exit's, or a local DNS pod's.
//!
//! A CNI that has a socket load balancer may put them straight into a pod, past `to_pod`. So its work
//! is done here too.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared::{Balanced, SharedControl, SharedEndpoint};
use dnsebpf_common::{Outcome, Packet, Piece, Workspace};

use crate::verdict::Verdict;
use crate::{endpoints, exits, fallback, maps, netkit, skb};

/// Call this for a packet from a DNS port. Returns `None` if it is to go on as it is.
#[inline(always)]
pub fn handle(context: &TcContext, control: &SharedControl) -> Option<Verdict> {
    // SAFETY: the callers hold no workspace.
    let workspace = &mut *unsafe { crate::workspace::borrow() }?;
    if !exits::load(context, workspace) {
        return None;
    }
    let packet = &workspace.exchange.packet;
    if workspace.is_reply() && maps::host()?.take_reply(packet.destination_port, packet.dns_id) {
        fallback::note_reply(workspace);
        return None;
    }
    // Every balancer takes at least the host's connections. From netkit, no CNI can enter a peer.
    if !endpoints::is_balanced(Balanced::HOST_TCP) || netkit::is_transmitting(context) {
        return None;
    }
    handle_reply_to_pod(context, control, workspace)
}

#[inline(always)]
fn handle_reply_to_pod(
    context: &TcContext,
    control: &SharedControl,
    workspace: &Workspace,
) -> Option<Verdict> {
    let packet = &workspace.exchange.packet;
    let (_, endpoint) = endpoints::at(&packet.source, packet.source_port)?;
    if !packet.is(Piece::Whole) || is_forged(context, packet, endpoint) {
        return None;
    }
    let ifindex = maps::pod_device(&packet.destination)?;
    let pod = maps::interface_of(ifindex)?;
    fallback::note_reply(workspace);

    let port = control.port.load(Relaxed);
    let translation = fallback::find(packet, ifindex, port)?;
    // The CNI has seen a query to the fallback, and would not admit a reply from a local address.
    let restored = exits::add_missing_header(context)
        .and_then(|()| fallback::restore_source(context, packet, &translation, port))
        .and_then(|()| context.store(0, &pod.reply_macs(), 0).ok());
    Some(match restored {
        Some(()) => skb::enter_peer(context, ifindex, Outcome::FallbackReply),
        None => Verdict::ERROR,
    })
}

/// Whether another pod sent it in the endpoint's name. The CNI has not checked that yet.
#[inline(always)]
fn is_forged(context: &TcContext, packet: &Packet, endpoint: &SharedEndpoint) -> bool {
    let arrived_on = skb::ifindex(context);
    let is_from_pod = maps::interface_of(arrived_on).is_some();
    let is_on_node = endpoint.is_on_node.load(Relaxed) != 0;
    is_from_pod && !(is_on_node && maps::pod_device(&packet.source) == Some(arrived_on))
}
