//! Addresses of interfaces, ours and pods'.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{DelAddress, GetAddress, NewAddress};
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressScope, CacheInfo,
};

use super::{Link, Netlink, attribute, family_of, host_prefix_len, ip_address, number};

const ADDRESS_HEADER_LEN: usize = 8;
/// No ordinary pod has this many addresses. The limit is for one that gives itself thousands.
const MAX_PEER_ADDRESSES: usize = 16;

/// Returns the interface that an address message is about, and the address.
pub(super) fn read(payload: &[u8]) -> Option<(u32, IpAddr)> {
    let (header, attributes) = payload.split_at_checked(ADDRESS_HEADER_LEN)?;
    let address =
        attribute(attributes, libc::IFA_LOCAL).or_else(|| attribute(attributes, libc::IFA_ADDRESS));
    Some((number(&header[4..])?, ip_address(address?)?))
}

impl Netlink {
    /// Returns every address in this namespace, with its interface's index.
    pub fn addresses(&mut self) -> io::Result<Vec<(u32, IpAddr)>> {
        self.dump(GetAddress(AddressMessage::default()), read)
    }

    /// Returns the addresses at the other end of a veth, except IPv6 link-local ones.
    pub fn peer_addresses(&mut self, link: &Link) -> io::Result<Vec<IpAddr>> {
        let mut request = AddressMessage::default();
        request
            .attributes
            .extend(link.peer_namespace.map(AddressAttribute::TargetNetNsId));
        let mut addresses = self.dump(GetAddress(request), |payload| match read(payload)? {
            (_, IpAddr::V6(address)) if address.is_unicast_link_local() => None,
            (index, address) => (index == link.peer_index.unwrap_or(link.index)).then_some(address),
        })?;
        addresses.truncate(MAX_PEER_ADDRESSES);
        Ok(addresses)
    }

    /// Adds an address that the host picks as a source only where a route names it.
    pub fn add_private_address(&mut self, index: u32, address: IpAddr) -> io::Result<()> {
        self.add_address(index, address, AddressScope::Link)
    }

    /// Adds an address whose scope is wider than its link, but too narrow for the default route.
    pub(crate) fn add_site_address(&mut self, index: u32, address: IpAddr) -> io::Result<()> {
        self.add_address(index, address, AddressScope::Site)
    }

    /// Returns false if the interface does not have the address.
    pub(crate) fn remove_address(&mut self, index: u32, address: IpAddr) -> io::Result<bool> {
        if !self.addresses()?.contains(&(index, address)) {
            return Ok(false);
        }
        self.change(DelAddress(message_for(index, address)), 0)?;
        Ok(true)
    }

    fn add_address(&mut self, index: u32, address: IpAddr, scope: AddressScope) -> io::Result<()> {
        let mut message = message_for(index, address);
        message.header.scope = scope;
        if address.is_ipv6() {
            let mut deprecated = CacheInfo::default();
            deprecated.ifa_valid = u32::MAX;
            message
                .attributes
                .push(AddressAttribute::CacheInfo(deprecated));
            message.attributes.push(AddressAttribute::Flags(
                AddressFlags::Nodad | AddressFlags::Noprefixroute,
            ));
        }
        self.change(NewAddress(message), NLM_F_CREATE | NLM_F_REPLACE)
    }
}

fn message_for(index: u32, address: IpAddr) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family_of(address);
    message.header.prefix_len = host_prefix_len(address);
    message.header.index = index;
    message.attributes.push(AddressAttribute::Local(address));
    message
}
