//! Listing, adding and removing routes.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::RouteNetlinkMessage::{DelRoute, GetRoute, NewRoute};
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteScope, RouteType,
};

use super::{Netlink, attribute, family_of, host_prefix_len, ip_address, number, short};

const ROUTE_HEADER_LEN: usize = 12;

/// A route to add or remove.
pub struct Route(RouteMessage);

impl Route {
    fn new(destination: IpAddr, prefix_len: u8, index: u32) -> Self {
        let mut message = RouteMessage::default();
        message.header.address_family = family_of(destination);
        message.header.destination_prefix_length = prefix_len;
        message.header.table = libc::RT_TABLE_MAIN;
        message.header.protocol = RouteProtocol::Static;
        message.header.scope = RouteScope::Link;
        message.header.kind = RouteType::Unicast;
        message.attributes = vec![
            RouteAttribute::Destination(destination.into()),
            RouteAttribute::Oif(index),
        ];
        Self(message)
    }

    /// Returns a route to one address. It is in the local table, which is consulted before the
    /// rules that some CNIs have for pods' traffic. If the host itself has the address, as it does
    /// while node-cache runs, the host's own route still wins.
    pub fn to_host(destination: IpAddr, index: u32) -> Self {
        let mut route = Self::new(destination, host_prefix_len(destination), index);
        route.0.header.table = libc::RT_TABLE_LOCAL;
        route.0.attributes.push(RouteAttribute::Priority(1024));
        route
    }

    pub fn default_by(unspecified: IpAddr, index: u32) -> Self {
        Self::new(unspecified, 0, index)
    }

    /// Makes every address of a prefix this namespace's own.
    pub fn local(prefix: IpAddr, prefix_len: u8, index: u32) -> Self {
        let mut route = Self::new(prefix, prefix_len, index);
        route.0.header.table = libc::RT_TABLE_LOCAL;
        route.0.header.scope = RouteScope::Host;
        route.0.header.kind = RouteType::Local;
        route
    }

    pub(crate) fn with_mtu(mut self, mtu: u32) -> Self {
        let metrics = vec![RouteMetric::Mtu(mtu)];
        self.0.attributes.push(RouteAttribute::Metrics(metrics));
        self
    }

    pub fn with_source(mut self, source: IpAddr) -> Self {
        self.0
            .attributes
            .push(RouteAttribute::PrefSource(source.into()));
        self
    }
}

/// A unicast route as the kernel reports it.
pub(super) struct Reported<'a> {
    prefix_len: u8,
    protocol: u8,
    attributes: &'a [u8],
}

impl<'a> Reported<'a> {
    pub fn read(payload: &'a [u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(ROUTE_HEADER_LEN)?;
        (header[7] == libc::RTN_UNICAST).then_some(Self {
            prefix_len: header[1],
            protocol: header[5],
            attributes,
        })
    }

    /// A /1 route counts too, since VPNs override the default route with two of those.
    pub fn is_default(&self) -> bool {
        self.prefix_len <= 1
    }

    pub fn interfaces(&self) -> Vec<u32> {
        let mut interfaces: Vec<u32> = attribute(self.attributes, libc::RTA_OIF)
            .and_then(number)
            .into_iter()
            .collect();
        let mut hops = attribute(self.attributes, libc::RTA_MULTIPATH).unwrap_or_default();
        while let (Some(len @ 8..), Some(index)) = (short(hops), hops.get(4..).and_then(number)) {
            interfaces.push(index);
            hops = hops
                .get(usize::from(len).next_multiple_of(4)..)
                .unwrap_or_default();
        }
        interfaces
    }
}

impl Netlink {
    pub fn set_route(&mut self, route: &Route) -> io::Result<()> {
        self.change(NewRoute(route.0.clone()), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn remove_route(&mut self, route: &Route) -> io::Result<()> {
        self.change(DelRoute(route.0.clone()), 0)
    }

    /// Returns the interfaces that carry a default route, in any table.
    pub fn default_routes(&mut self) -> io::Result<HashSet<u32>> {
        let routes = self.routes(None, |route| route.is_default().then(|| route.interfaces()))?;
        Ok(routes.into_iter().flatten().collect())
    }

    /// Returns the destinations that [`Self::set_route`] has routed to an interface.
    pub fn own_routes(&mut self, index: u32) -> io::Result<Vec<IpAddr>> {
        self.routes(None, |route| {
            let is_own = route.protocol == libc::RTPROT_STATIC && route.interfaces() == [index];
            if !is_own {
                return None;
            }
            ip_address(attribute(route.attributes, libc::RTA_DST)?)
        })
    }

    /// Returns the single addresses that are routed straight to an interface, as CNIs route a pod's.
    pub(crate) fn host_routes(&mut self, index: u32) -> io::Result<Vec<IpAddr>> {
        self.routes(Some(index), |route| {
            let destination = ip_address(attribute(route.attributes, libc::RTA_DST)?)?;
            let is_direct = attribute(route.attributes, libc::RTA_GATEWAY).is_none();
            (route.prefix_len == host_prefix_len(destination)
                && is_direct
                && route.interfaces() == [index])
            .then_some(destination)
        })
    }

    /// `by` spares us the routes of all other interfaces.
    fn routes<T>(
        &mut self,
        by: Option<u32>,
        select: impl Fn(Reported) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut selected = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut request = RouteMessage::default();
            request.header.address_family = family;
            request.attributes.extend(by.map(RouteAttribute::Oif));
            selected.extend(self.dump(GetRoute(request), |payload| {
                select(Reported::read(payload)?)
            })?);
        }
        Ok(selected)
    }
}
