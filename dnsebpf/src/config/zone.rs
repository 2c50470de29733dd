//! Domain names as a Corefile spells them, held in the form that queries are matched against.

use std::borrow::Borrow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

pub(super) const MAX_LABEL: usize = 63;
pub(super) const MAX_NAME: usize = 255;
/// `in-addr.arpa` in wire form.
pub(super) const IPV4_REVERSE_ZONE: &[u8] = b"\x07in-addr\x04arpa\0";
/// `ip6.arpa` in wire form.
pub(super) const IPV6_REVERSE_ZONE: &[u8] = b"\x03ip6\x04arpa\0";

/// A lower-case, absolute domain name. It is displayed with its final dot.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zone(Arc<[u8]>);

impl Zone {
    pub fn root() -> Self {
        Self(Arc::new([0]))
    }

    /// `wire` must come from [`Self::wire`].
    pub(super) fn from_wire(wire: &[u8]) -> Self {
        Self(wire.into())
    }

    /// Length-prefixed labels, ending with the root's zero.
    pub fn wire(&self) -> &[u8] {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    pub fn is_reverse(&self) -> bool {
        self.0.ends_with(IPV4_REVERSE_ZONE) || self.0.ends_with(IPV6_REVERSE_ZONE)
    }

    /// Whether `name`, in lower-case wire form, is this zone or lies under it.
    pub fn contains(&self, name: &[u8]) -> bool {
        let mut rest = name;
        while rest.len() > self.0.len() {
            rest = rest.get(usize::from(rest[0]) + 1..).unwrap_or_default();
        }
        *rest == *self.0
    }

    /// The wire forms of this zone and of each one above it, ending with the root.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(Some(self.wire()), |name| {
            let parent = &name[usize::from(name[0]) + 1..];
            (!parent.is_empty()).then_some(parent)
        })
    }

    /// The reverse zones of a network. A label holds 8 bits of an IPv4 address or 4 of an IPv6 one,
    /// so other prefix lengths give several zones: a /23 gives two /24 zones.
    pub(super) fn reverse_of_network(network: IpNet) -> Vec<Self> {
        let label_bits = if network.addr().is_ipv4() { 8 } else { 4 };
        let labels = network.prefix_len().div_ceil(label_bits);
        let subnets = network.subnets(labels * label_bits).into_iter().flatten();
        subnets
            .map(|subnet| Self::reverse_of_prefix(subnet.addr(), labels.into()))
            .collect()
    }

    fn reverse_of_prefix(ip: IpAddr, label_count: usize) -> Self {
        let (labels, suffix): (Vec<String>, &[u8]) = match ip {
            IpAddr::V4(ip) => (
                ip.octets().map(|octet| octet.to_string()).into(),
                IPV4_REVERSE_ZONE,
            ),
            IpAddr::V6(ip) => (
                format!("{:032x}", ip.to_bits())
                    .chars()
                    .map(String::from)
                    .collect(),
                IPV6_REVERSE_ZONE,
            ),
        };
        let mut wire = Vec::new();
        for label in labels.iter().take(label_count).rev() {
            wire.push(label.len() as u8);
            wire.extend(label.bytes());
        }
        wire.extend(suffix);
        Self(wire.into())
    }

    /// As people write it. The root keeps its dot, and so does a name that could pass for a CIDR.
    pub(super) fn without_final_dot(&self) -> String {
        let mut text = self.to_string();
        if !self.is_root() && !text.contains('/') {
            text.pop();
        }
        text
    }

    /// Returns `example.org` for `*.example.org`, and `None` for a name that is not a wildcard.
    pub(super) fn under_wildcard(&self) -> Option<Self> {
        self.0.strip_prefix(b"\x01*").map(|rest| Self(rest.into()))
    }
}

/// Lets a map of zones be searched with a query's bytes.
impl Borrow<[u8]> for Zone {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "." {
            return Ok(Self::root());
        }
        let refuse = |why: &str| Err(format!("`{text}` is not a domain name: {why}"));
        let is_allowed = |c: &char| c.is_ascii_alphanumeric() || "-_.*/".contains(*c);
        match text.chars().find(|c| !is_allowed(c)) {
            Some(c) if c.is_alphabetic() => return refuse("write international names as xn--"),
            Some(c) => return refuse(&format!("it contains {c:?}")),
            None => {}
        }
        let mut wire = Vec::with_capacity(text.len() + 2);
        for label in text.strip_suffix('.').unwrap_or(text).split('.') {
            match label.len() {
                0 => return refuse("it has an empty label"),
                length @ ..=MAX_LABEL => wire.push(length as u8),
                _ => return refuse("a label is longer than 63 characters"),
            }
            wire.extend(label.bytes().map(|byte| byte.to_ascii_lowercase()));
        }
        wire.push(0);
        if wire.len() > MAX_NAME {
            return refuse("it is longer than 253 characters");
        }
        Ok(Self(wire.into()))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_str(".");
        }
        let mut rest = self.wire();
        while let [length @ 1..=255, tail @ ..] = rest {
            let (label, after) = tail.split_at(usize::from(*length));
            write!(f, "{}.", label.escape_ascii())?;
            rest = after;
        }
        Ok(())
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A list of zones, displayed comma-joined. An empty list contains no name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Zones(pub Vec<Zone>);

impl Zones {
    /// The list that contains every name.
    pub fn all() -> Self {
        Self(vec![Zone::root()])
    }

    /// Whether any zone contains `name`, given in lower-case wire form.
    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.iter().any(|zone| zone.contains(name))
    }

    /// The longest zone that contains `name`, given in lower-case wire form.
    pub fn longest_match(&self, name: &[u8]) -> Option<&Zone> {
        let matches = self.0.iter().filter(|zone| zone.contains(name));
        matches.max_by_key(|zone| zone.wire().len())
    }
}

impl fmt::Display for Zones {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.0.iter().map(Zone::to_string).collect();
        f.write_str(&names.join(","))
    }
}
