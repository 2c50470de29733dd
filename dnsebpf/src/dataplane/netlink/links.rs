//! Listing, making and removing interfaces.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{DelLink, GetLink, NewLink, SetLink};
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, LinkAttribute,
    LinkFlags, LinkInfo, LinkMessage,
};

use super::{Netlink, attribute, number, short};

const LINK_HEADER_LEN: usize = 16;
/// This is the largest MTU, so that no reply is fragmented on our devices.
const MTU: u32 = 65535;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// The type as `ip link add` names it. It is empty for hardware.
    pub kind: String,
    /// The bridge or bond that it is a port of.
    pub controller: Option<u32>,
    /// The ID of its peer's network namespace, if the peer is in another namespace.
    pub peer_namespace: Option<i32>,
    pub peer_index: Option<u32>,
    pub is_up: bool,
    pub is_ethernet: bool,
}

impl Link {
    pub(super) fn read(payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(LINK_HEADER_LEN)?;
        // A bridge reports on its ports in messages of its own family.
        if i32::from(header[0]) != libc::AF_UNSPEC {
            return None;
        }
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes)
                .trim_end_matches('\0')
                .to_owned()
        };
        let numbered = |kind| attribute(attributes, kind).and_then(number);
        let kind = attribute(attributes, libc::IFLA_LINKINFO)
            .and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
        Some(Self {
            index: number(&header[4..])?,
            name: text(attribute(attributes, libc::IFLA_IFNAME)?),
            kind: kind.map(text).unwrap_or_default(),
            controller: numbered(libc::IFLA_MASTER),
            peer_namespace: numbered(libc::IFLA_LINK_NETNSID).map(|id| id as i32),
            peer_index: numbered(libc::IFLA_LINK),
            is_up: number(&header[8..])? & libc::IFF_UP as u32 != 0,
            is_ethernet: short(&header[2..])? == libc::ARPHRD_ETHER,
        })
    }
}

/// The settings of one end of a netkit device.
#[derive(Clone, Copy)]
pub(crate) struct Netkit {
    /// Programs for both ends are attached through the primary one.
    pub is_primary: bool,
    /// Whether it drops what it transmits while it has no program.
    pub drops: bool,
    pub peer_drops: bool,
}

impl Netkit {
    fn read(payload: &[u8]) -> Option<Self> {
        const PRIMARY: u16 = 2;
        const POLICY: u16 = 3;
        const PEER_POLICY: u16 = 4;
        const PASS: u32 = 0;
        let info = attribute(payload.get(LINK_HEADER_LEN..)?, libc::IFLA_LINKINFO)?;
        let data = attribute(info, libc::IFLA_INFO_DATA)?;
        Some(Self {
            is_primary: attribute(data, PRIMARY)? != [0],
            drops: number(attribute(data, POLICY)?)? != PASS,
            peer_drops: number(attribute(data, PEER_POLICY)?)? != PASS,
        })
    }
}

/// One end of a veth that is yet to be made. It has no neighbours to find, so it does no ARP.
pub struct VethEnd(LinkMessage);

impl VethEnd {
    pub fn named(name: &str) -> Self {
        let mut message = named(name);
        message.header.flags = LinkFlags::Noarp;
        message.header.change_mask = LinkFlags::Noarp | LinkFlags::Multicast;
        message.attributes.push(LinkAttribute::Mtu(MTU));
        Self(message)
    }

    pub fn with_mac(mut self, mac: [u8; 6]) -> Self {
        self.0.attributes.push(LinkAttribute::Address(mac.into()));
        self
    }

    /// The descriptor must stay open until the veth is made.
    pub fn in_namespace(mut self, namespace: BorrowedFd) -> Self {
        self.0
            .attributes
            .push(LinkAttribute::NetNsFd(namespace.as_raw_fd()));
        self
    }
}

impl Netlink {
    pub fn links(&mut self) -> io::Result<Vec<Link>> {
        self.dump(GetLink(LinkMessage::default()), Link::read)
    }

    pub fn link_named(&mut self, name: &str) -> io::Result<Option<Link>> {
        let mut link = None;
        let read = |payload: &[u8]| link = Link::read(payload);
        match self.request(GetLink(named(name)), NLM_F_ACK, read) {
            Err(error) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
            _ => Ok(link),
        }
    }

    /// `index` must be a netkit device's.
    pub(crate) fn netkit(&mut self, index: u32) -> io::Result<Option<Netkit>> {
        let mut netkit = None;
        let read = |payload: &[u8]| netkit = Netkit::read(payload);
        self.request(GetLink(numbered(index)), NLM_F_ACK, read)?;
        Ok(netkit)
    }

    /// Returns the MAC of each interface that has one, by its index.
    pub(crate) fn macs(&mut self) -> io::Result<HashMap<u32, [u8; 6]>> {
        let macs = self.dump(GetLink(LinkMessage::default()), |payload| {
            let mac = attribute(payload.get(LINK_HEADER_LEN..)?, libc::IFLA_ADDRESS)?;
            Some((number(&payload[4..])?, mac.try_into().ok()?))
        })?;
        Ok(macs.into_iter().collect())
    }

    pub fn add_veth(
        &mut self,
        VethEnd(mut end): VethEnd,
        VethEnd(peer): VethEnd,
    ) -> io::Result<()> {
        let info = vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ];
        end.attributes.push(LinkAttribute::LinkInfo(info));
        self.change(NewLink(end), NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Brings an interface up with no IPv6 link-local address, so that it sends nothing by itself.
    pub fn bring_up(&mut self, name: &str) -> io::Result<Link> {
        let link = self
            .link_named(name)?
            .ok_or_else(|| io::Error::other(format!("{name} is gone")))?;
        if link.is_up {
            return Ok(link);
        }
        let mut quiet = numbered(link.index);
        let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        quiet
            .attributes
            .push(LinkAttribute::AfSpecUnspec(vec![no_address]));
        // This fails where there is no IPv6, and is not needed there.
        let _ = self.change(SetLink(quiet), 0);

        let mut up = numbered(link.index);
        (up.header.flags, up.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.change(SetLink(up), 0)?;
        Ok(Link {
            is_up: true,
            ..link
        })
    }

    pub fn remove_link(&mut self, index: u32) -> io::Result<()> {
        self.change(DelLink(numbered(index)), 0)
    }
}

fn named(name: &str) -> LinkMessage {
    let mut message = LinkMessage::default();
    message
        .attributes
        .push(LinkAttribute::IfName(name.to_owned()));
    message
}

fn numbered(index: u32) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message
}
