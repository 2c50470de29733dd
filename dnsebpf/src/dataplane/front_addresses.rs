//! The front device's addresses, and what the host's own resolver needs to ask the cache through it.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use dnsebpf_common::Address;

use super::front::NAME;
use super::netlink::Netlink;
use super::settings::Steering;

/// systemd-resolved ignores a device whose addresses all have link scope, as the front device's do.
/// Nothing is sent from this one.
const SITE_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 53, 3);

pub(super) fn check_no_address_is_taken(steering: &Steering) -> Result<()> {
    let own = [false, true].map(|ipv6| [Address::front(ipv6), Address::transit(ipv6)]);
    let own = own.into_iter().flatten().map(IpAddr::from);
    for address in own.chain([SITE_ADDRESS.into()]) {
        ensure!(
            !steering.contains(address),
            "cannot steer {address}, which {NAME} uses itself; choose another local address"
        );
    }
    Ok(())
}

pub fn index() -> Result<u32> {
    let device = Netlink::open()?.link_named(NAME)?;
    Ok(device.with_context(|| format!("there is no {NAME}"))?.index)
}

/// Makes the device count as a way to `server`, which must be routed to it.
pub fn offer_as_route_to(server: IpAddr) -> Result<()> {
    let (mut netlink, index) = (Netlink::open()?, index()?);
    let is_routed = netlink.own_routes(index)?.contains(&server);
    ensure!(is_routed, "{server} is not routed to {NAME}");
    Ok(netlink.add_site_address(index, SITE_ADDRESS.into())?)
}
