//! Recognising cluster DNS's pods. A query that a load balancer has sent to one counts as a query to
//! the ClusterIP, and its reply comes from that pod's address and port.

use core::sync::atomic::Ordering::Relaxed;

use dnsebpf_common::bounded::reload;
use dnsebpf_common::shared::{Balanced, SharedControl, SharedEndpoint, SharedSteered};
use dnsebpf_common::{Address, Packet, Piece, Workspace, protocol};

use crate::maps;

/// Returns the steered port, and the port of cluster DNS's pods.
#[inline(always)]
pub fn dns_ports(control: &SharedControl) -> [u32; 2] {
    let port = control.port.load(Relaxed);
    let of_endpoints = maps::steering().map_or(port, |it| it.endpoint_port.load(Relaxed));
    [port, of_endpoints]
}

#[inline(always)]
pub fn is_balanced(sockets: Balanced) -> bool {
    maps::steering().is_some_and(|it| Balanced(it.balanced.load(Relaxed)).includes(sockets))
}

/// Returns the endpoint that takes DNS at this address and port, and its index.
#[inline(always)]
pub fn at(address: &Address, port: u16) -> Option<(u32, &'static SharedEndpoint)> {
    let index = maps::endpoint_index(address)?;
    let endpoint = maps::endpoint(index)?;
    (endpoint.port() == port).then_some((index, endpoint))
}

/// Whether the packet comes from an endpoint's DNS port.
#[inline(always)]
pub fn is_source_of(packet: &Packet) -> bool {
    at(&packet.source, packet.source_port).is_some()
}

/// Returns the port at which `server` takes DNS.
#[inline(always)]
pub fn port_of(server: &Address, steered_port: u32) -> u16 {
    let endpoint = maps::endpoint_index(server).and_then(maps::endpoint);
    endpoint.map_or(steered_port as u16, SharedEndpoint::port)
}

/// Notes which endpoint the packet is for, and returns the steered ClusterIP that leads there. From
/// here on the parsed packet has the steered port, though its bytes are as they were.
///
/// Fragments keep their ordinary path, since the later ones show no port.
#[inline(always)]
pub fn find_address<'a>(
    control: &'a SharedControl,
    workspace: &mut Workspace,
) -> Option<&'a SharedSteered> {
    let packet = &workspace.exchange.packet;
    if !packet.is(Piece::Whole) {
        return None;
    }
    let (index, endpoint) = at(&packet.destination, packet.destination_port)?;
    if packet.protocol != protocol::UDP && !(packet.is_tcp() && endpoint.has_tcp.load(Relaxed) != 0)
    {
        return None;
    }
    workspace.exchange.address = control.find(endpoint.service.load())? as u16;
    workspace.endpoint = index as u16;
    workspace.endpoint_port = workspace.exchange.packet.destination_port;
    workspace.exchange.packet.destination_port = control.port.load(Relaxed) as u16;
    reload(workspace);
    Some(control.steered(workspace.exchange.address.into()))
}
