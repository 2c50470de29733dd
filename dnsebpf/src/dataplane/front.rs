//! The front device, to which the host routes the local addresses. It outlives every daemon.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use dnsebpf_common::{Address, FRONT_MAC};

use super::control::ControlBlock;
use super::hooks::Hooks;
use super::netlink::{LOOPBACK_INDEX, Link, Netlink, Route, VethEnd};

pub const NAME: &str = "dnsebpf0";
/// This end carries no traffic. The device is a veth only because every node has that driver.
pub const PEER_NAME: &str = "dnsebpf0p";

#[derive(Default)]
pub struct Front {
    /// Whether the device, its program or its routes may need repair.
    pub is_stale: bool,
    last_error: Option<String>,
}

impl Front {
    /// Returns false if the repair must be tried again.
    pub fn repair(
        &mut self,
        netlink: &mut Netlink,
        hooks: &mut Hooks,
        control: &ControlBlock,
    ) -> bool {
        if !self.is_stale {
            return true;
        }
        let ensured = ensure_device(netlink).and_then(|device| {
            control.set_front_ifindex(device.index);
            hooks.attach_front(&device)?;
            ensure_routes(netlink, &device, &control.local_addresses())
        });
        let error = ensured.err().map(|error| format!("{error:#}"));
        if error != self.last_error
            && let Some(error) = &error
        {
            tracing::warn!("host processes may not reach the local address: {error}");
        }
        self.is_stale = error.is_some();
        self.last_error = error;
        !self.is_stale
    }
}

/// Makes the device unless it is there, and brings it up.
fn ensure_device(netlink: &mut Netlink) -> Result<Link> {
    if netlink.link_named(NAME)?.is_none() {
        let device = VethEnd::named(NAME).with_mac(FRONT_MAC);
        netlink
            .add_veth(device, VethEnd::named(PEER_NAME))
            .with_context(|| format!("cannot create {NAME}"))?;
    }
    netlink.bring_up(PEER_NAME)?;
    Ok(netlink.bring_up(NAME)?)
}

/// Routes these addresses, and no others, to the device. Its program must be attached first.
fn ensure_routes(netlink: &mut Netlink, device: &Link, local: &[IpAddr]) -> Result<()> {
    let mut wanted = local.to_vec();
    let mut outcome = Ok(());
    for ipv6 in [false, true] {
        if !local.iter().any(|address| address.is_ipv6() == ipv6) {
            continue;
        }
        // With no address of its own there, the host might pick a ClusterIP as its source.
        let source = Address::front(ipv6).into();
        wanted.push(Address::transit(ipv6).into());
        let mut family = wanted.iter().filter(|address| address.is_ipv6() == ipv6);
        let routed = add_source(netlink, device, source).and_then(|()| {
            family.try_for_each(|&address| {
                netlink.set_route(&Route::to_host(address, device.index).with_source(source))
            })
        });
        // One family may be turned off on the node, and the other must still work.
        let family = if ipv6 { "IPv6" } else { "IPv4" };
        outcome = outcome.and(routed.with_context(|| format!("cannot route {family} to {NAME}")));
    }
    for address in netlink.own_routes(device.index)? {
        if !wanted.contains(&address) {
            netlink.remove_route(&Route::to_host(address, device.index))?;
        }
    }
    outcome
}

/// The IPv6 source has global scope, so on the device Calico would take it for the node's own address.
/// It looks at the newest interface first, but never at the loopback.
fn add_source(netlink: &mut Netlink, device: &Link, source: IpAddr) -> io::Result<()> {
    if source.is_ipv4() {
        return netlink.add_private_address(device.index, source);
    }
    netlink.add_private_address(LOOPBACK_INDEX, source)?;
    // An earlier release put it there.
    netlink.remove_address(device.index, source).map(drop)
}
