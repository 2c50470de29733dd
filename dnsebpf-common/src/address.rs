//! Addresses of both families in one form, and the ones that the dataplane keeps for itself.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

/// The MAC address of the front device, `dnsebpf0`.
pub const FRONT_MAC: [u8; 6] = [0x02, 0x64, 0x6e, 0x73, 0, 1];
/// The MAC address of the device inside an instance's private namespace.
pub const CACHE_MAC: [u8; 6] = [0x02, 0x64, 0x6e, 0x73, 0, 2];

/// The `ffff` of an IPv4-mapped address, as it appears in the second word.
const MAPPED: u64 = 0xffff_0000;

/// The bytes of an IPv6 or IPv4-mapped address, as little-endian words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, Pod, Zeroable)]
pub struct Address(pub [u64; 2]);

impl PartialEq for Address {
    // The derived comparison may call `memcmp`, which BPF lacks.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }
}

impl Address {
    pub const NONE: Self = Self([0; 2]);

    #[inline(always)]
    pub const fn v4(octets: [u8; 4]) -> Self {
        Self([0, MAPPED | (u32::from_le_bytes(octets) as u64) << 32])
    }

    /// Returns an address in fd64:6e73:6562::/48, a unique local prefix that never leaves the node.
    #[inline(always)]
    const fn private_v6(subnet: u8, last: [u8; 4]) -> Self {
        let prefix = u64::from_le_bytes([0xfd, 0x64, 0x6e, 0x73, 0x65, 0x62, 0, subnet]);
        Self([prefix, (u32::from_le_bytes(last) as u64) << 32])
    }

    #[inline(always)]
    const fn on_front_device(ipv6: bool, host: u8) -> Self {
        if ipv6 {
            Self::private_v6(0, [0, 0, 0, host])
        } else {
            Self::v4([169, 254, 53, host])
        }
    }

    /// Returns the source address of host processes' queries.
    pub const fn front(ipv6: bool) -> Self {
        Self::on_front_device(ipv6, 1)
    }

    /// Returns the source address with which unhooked pods' queries go to cluster DNS while no
    /// daemon runs.
    #[inline(always)]
    pub const fn transit(ipv6: bool) -> Self {
        Self::on_front_device(ipv6, 2)
    }

    /// Copies the address word by word. A plain copy from one map value to another would compile to
    /// a call of `memmove`.
    #[inline(always)]
    pub fn copied(&self) -> Self {
        Self(self.0.each_ref().map(|word| core::hint::black_box(*word)))
    }

    #[inline(always)]
    pub const fn is_ipv6(self) -> bool {
        self.0[0] != 0 || self.0[1] & 0xffff_ffff != MAPPED
    }

    /// Returns the last four bytes, which are all of an IPv4 address.
    #[inline(always)]
    pub const fn last_octets(self) -> [u8; 4] {
        ((self.0[1] >> 32) as u32).to_le_bytes()
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.octets()),
            IpAddr::V6(ip) => bytemuck::cast(ip.octets()),
        }
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        if address.is_ipv6() {
            Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).into()
        } else {
            Ipv4Addr::from(address.last_octets()).into()
        }
    }
}

/// The destination of a steered packet inside the private namespace.
///
/// The daemon replies from this address, so the reply itself says which interface it must leave by.
/// A client that forges another's source address can neither divert that client's replies nor be
/// taken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// The index in [`crate::Control::addresses`] of the address that was asked.
    pub address: u8,
    /// The slot of the [`crate::Interface`] on which the packet arrived. It may have
    /// [`Self::BY_FRONT`] added.
    pub slot: u16,
}

impl Tag {
    /// Marks the slot of a pod whose packet went through the host's stack to the front device. Its
    /// reply must return that way, since the host may have masqueraded it.
    #[doc(hidden)]
    pub const BY_FRONT: u16 = 0x8000;

    /// The slot of the host's queries to the ClusterIP. Their tags hold the number of a path in place
    /// of an endpoint's index.
    #[doc(hidden)]
    pub const HOST_AT_CLUSTER_IP: u16 = crate::HOST_SLOT | Self::BY_FRONT;

    /// IPv4 tags are in 0.0.0.0/8, which no network can use. This bit keeps them from being
    /// 0.0.0.0.
    const NONZERO: u8 = 0x80;

    /// The index of an endpoint takes the bits that `address` and `slot` leave: five and four.
    const ENDPOINT_IN_ADDRESS: u32 = crate::MAX_ADDRESSES.trailing_zeros();
    const ENDPOINT_IN_SLOT: u32 = crate::MAX_SLOTS.trailing_zeros();

    /// With this index, one tag would be 0.0.0.0.
    #[doc(hidden)]
    pub const UNUSABLE_ENDPOINT: u16 = 256;

    /// Adds the index of the endpoint from which the reply must come. Zero adds nothing.
    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub const fn with_endpoint(self, endpoint: u16) -> Self {
        Self {
            address: self.address | ((endpoint >> 4) as u8) << Self::ENDPOINT_IN_ADDRESS,
            slot: self.slot | (endpoint & 0xf) << Self::ENDPOINT_IN_SLOT,
        }
    }

    /// Undoes [`Self::with_endpoint`].
    #[doc(hidden)]
    #[inline(always)]
    pub const fn split_endpoint(self) -> (Self, u16) {
        let high = (self.address >> Self::ENDPOINT_IN_ADDRESS) as u16;
        let low = (self.slot >> Self::ENDPOINT_IN_SLOT) & 0xf;
        let tag = Self {
            address: self.address & (crate::MAX_ADDRESSES as u8 - 1),
            slot: self.slot & !(0xf << Self::ENDPOINT_IN_SLOT),
        };
        (tag, high << 4 | low)
    }

    /// Whether the reply must leave by the front device.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_by_front(self) -> bool {
        self.slot <= crate::FORWARDED_SLOT || self.slot > Self::HOST_AT_CLUSTER_IP
    }

    /// Returns the prefix that holds every tag, and its length.
    pub const fn prefix(ipv6: bool) -> (Address, u8) {
        let first = Self {
            address: Self::NONZERO,
            slot: 0,
        };
        let len = if ipv6 { 104 } else { 8 };
        (first.encode(ipv6), len)
    }

    #[inline(always)]
    pub const fn encode(self, ipv6: bool) -> Address {
        let octets = [
            0,
            self.address ^ Self::NONZERO,
            (self.slot >> 8) as u8,
            self.slot as u8,
        ];
        if ipv6 {
            Address::private_v6(1, octets)
        } else {
            Address::v4(octets)
        }
    }

    #[inline(always)]
    pub fn decode(encoded: Address) -> Option<Self> {
        let [_, address, high, low] = encoded.last_octets();
        let tag = Self {
            address: address ^ Self::NONZERO,
            slot: u16::from_be_bytes([high, low]),
        };
        (tag.encode(encoded.is_ipv6()) == encoded).then_some(tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_SLOTS;

    #[test]
    fn a_tag_holds_every_endpoint_and_is_never_the_unspecified_address() {
        let last = MAX_SLOTS as u16 - 1;
        for endpoint in (0..512).filter(|&index| index != Tag::UNUSABLE_ENDPOINT) {
            for (address, slot) in [(0, 0), (7, last), (3, last | Tag::BY_FRONT)] {
                let tag = Tag { address, slot };
                let encoded = tag.with_endpoint(endpoint).encode(false);
                assert_ne!(encoded, Address::v4([0; 4]));
                let decoded = Tag::decode(encoded).map(Tag::split_endpoint);
                assert_eq!(decoded, Some((tag, endpoint)));
            }
        }
    }
}
