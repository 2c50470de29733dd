//! Recognising, at an exit, a query that one of the host's own sockets sent to the ClusterIP. By then
//! a service proxy has usually addressed it to one of cluster DNS's pods.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::reload;
use dnsebpf_common::shared::{self, Balanced, OWN_PRIORITY, SharedControl};
use dnsebpf_common::{ConnectionKey, Piece, Tag, Workspace};

use crate::skb::{self, End};
use crate::{endpoints, exits, flows, maps, observe, socket, steer};

/// A path is numbered only for a miss. Any number but zero makes a hit come from the server's port.
const UNNUMBERED_PATH: u16 = 1;

#[inline(always)]
pub fn is_possible(context: &TcContext, control: &SharedControl) -> bool {
    skb::ingress_ifindex(context) == 0
        && exits::has_port(context, End::Destination, endpoints::dns_ports(control))
        && !socket::is_own_datagram(context)
}

/// Loads the packet, and returns `None` unless it is ours to handle. From here on the parsed packet
/// has the steered port, though its bytes are as they were.
#[inline(always)]
pub fn admit(
    context: &TcContext,
    control: &SharedControl,
    workspace: &mut Workspace,
) -> Option<()> {
    if !exits::load(context, workspace) || !workspace.exchange.packet.is(Piece::Whole) {
        return None;
    }
    workspace.exchange.ifindex = skb::ifindex(context);
    workspace.exchange.slot = Tag::HOST_AT_CLUSTER_IP;
    workspace.endpoint = UNNUMBERED_PATH;
    workspace.endpoint_port = workspace.exchange.packet.destination_port;
    let port = control.port.load(Relaxed) as u16;

    if steer::continues_connection(&workspace.exchange.packet) {
        workspace.exchange.packet.destination_port = port;
        let owner = steer::recorded_owner(&workspace.exchange)?;
        let Some(tag) = Tag::decode(owner.destination) else {
            // The fallback's connections have no tag.
            observe::report(workspace);
            return None;
        };
        let (tag, path) = tag.split_endpoint();
        (workspace.exchange.address, workspace.endpoint) = (tag.address.into(), path);
    } else {
        let found = find_address(context, control, workspace);
        workspace.exchange.packet.destination_port = port;
        if found.is_none() && workspace.exchange.packet.is_tcp() {
            // An earlier connection from this port must not claim this one's later segments.
            flows::remove_connection(&ConnectionKey::of(&workspace.exchange));
        }
        found?;
    }
    shared::add(&maps::host()?.packets, 1);
    Some(())
}

/// Notes which ClusterIP the packet's socket asked.
#[inline(always)]
fn find_address(
    context: &TcContext,
    control: &SharedControl,
    workspace: &mut Workspace,
) -> Option<()> {
    let host = maps::host().filter(|host| host.is_served.load(Relaxed) != 0)?;
    let packet = &workspace.exchange.packet;
    let sender = socket::sender_on_host(context, packet)?;
    // A CNI's DNS proxy asks on a pod's behalf, and says so by a mark. Its reply must pass the CNI.
    if sender.priority == OWN_PRIORITY || sender.mark != 0 {
        return None;
    }
    let port = control.port.load(Relaxed) as u16;
    let (asked, asked_port) = if sender.peer_port != 0 {
        (sender.peer, sender.peer_port)
    } else if let Some(index) = host.take_asked(socket::cookie(context)) {
        (control.steered(index).ip.load(), port)
    } else {
        (packet.destination, packet.destination_port)
    };
    match control.find(asked).filter(|_| asked_port == port) {
        Some(index) => workspace.exchange.address = index as u16,
        None if endpoints::is_balanced(Balanced::host(packet.is_tcp())) => {
            endpoints::find_address(control, workspace)?;
            // This may be kubelet's probe, which a dead pod must not pass.
            let is_on_node = maps::endpoint(workspace.endpoint.into())?
                .is_on_node
                .load(Relaxed)
                != 0;
            if is_on_node && workspace.exchange.packet.is_tcp() {
                return None;
            }
        }
        None => return None,
    }
    reload(workspace);
    (!control
        .steered(workspace.exchange.address.into())
        .is_local())
    .then_some(())
}
