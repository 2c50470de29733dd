//! What the tag on a miss says: who sent it, to which address, and whether it has a fallback.

use std::net::IpAddr;

use dnsebpf_common::{
    CLUSTER_DNS_SCOPE, FORWARDED_SLOT, HOST_SLOT, InterfaceKind, MAX_REPLY_LEN, PodRole, Tag,
};

use super::Dataplane;

/// Who sent a steered packet, and to which address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub address: IpAddr,
    pub scope: u8,
    /// The index of the interface on which it arrived, which a client cannot forge.
    pub interface: u32,
    /// This is false for host processes and unhooked pods, for which `interface` is the front device.
    pub hooked: bool,
    /// Whether the sender is one of cluster DNS's own pods.
    pub cluster_dns: bool,
    /// A larger UDP reply would not reach the client.
    pub max_udp_size: u16,
}

impl Dataplane {
    /// Decodes the tag that a packet was sent to. Returns `None` if the address that was asked is
    /// no longer steered, or if the interface is gone.
    pub fn arrival(&self, local: IpAddr) -> Option<Arrival> {
        let tag = decode_tag(local)?;
        let (address, scope) = self.control.steered(tag.address.into())?;
        let slot = tag.slot & !Tag::BY_FRONT;
        if slot <= FORWARDED_SLOT {
            return Some(Arrival {
                address,
                scope,
                interface: self.control.front_ifindex(),
                hooked: false,
                cluster_dns: false,
                max_udp_size: max_udp_size(slot == HOST_SLOT),
            });
        }
        let interface = self.interfaces.get(slot)?;
        let cluster_dns = interface.role == PodRole::ClusterDns as u32;
        Some(Arrival {
            address,
            scope: if cluster_dns {
                CLUSTER_DNS_SCOPE
            } else {
                scope
            },
            interface: interface.ifindex,
            hooked: true,
            cluster_dns,
            max_udp_size: max_udp_size(
                interface.shared != InterfaceKind::Shared as u32 && !tag.is_by_front(),
            ),
        })
    }

    /// Whether a query that arrived at the tag `local` would reach a resolver if it were handed back.
    pub(crate) fn has_fallback(&self, local: IpAddr, is_cluster_name: bool) -> bool {
        let (Some(tag), Some(arrival)) = (decode_tag(local), self.arrival(local)) else {
            return false;
        };
        if arrival.cluster_dns {
            return self.control.has_host_resolver(local.is_ipv6());
        }
        let may_use_it = match tag.slot {
            HOST_SLOT => is_cluster_name,
            FORWARDED_SLOT => !self.control.strangers_may_loop(),
            _ => true,
        };
        may_use_it && self.control.has_fallback(tag.address.into())
    }
}

/// Only the programs need the endpoint that a tag names.
fn decode_tag(local: IpAddr) -> Option<Tag> {
    Some(Tag::decode(local.into())?.split_endpoint().0)
}

/// Returns the largest reply for a path that either takes any size, or has an MTU.
fn max_udp_size(takes_any_size: bool) -> u16 {
    if takes_any_size {
        u16::MAX
    } else {
        MAX_REPLY_LEN as u16
    }
}
