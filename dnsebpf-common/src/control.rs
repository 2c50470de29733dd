//! What the daemon tells the programs, through memory that both have mapped.

use bytemuck::{Pod, Zeroable};

use crate::Address;

pub const MAX_ADDRESSES: usize = 8;
pub const MAX_SLOTS: u32 = 2048;
/// The slot of host processes.
pub const HOST_SLOT: u16 = 0;
/// The slot of whatever the host forwards to the front device.
pub const FORWARDED_SLOT: u16 = 1;
/// Stands in for a slot: nothing forwarded from this interface is answered.
pub const UPLINK_MARK: u32 = u32::MAX;

/// The bits of a robust futex that hold its owner's thread ID.
const FUTEX_TID_MASK: u32 = 0x3fff_ffff;

/// Whose misses go to the daemon. Each level includes the ones before it.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Nobody,
    Host,
    /// Pods too, when they ask a local address.
    LocalAddresses,
    Everyone,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    /// Exists only through us.
    Local = 1,
    /// Also works without us, through the service proxy.
    ClusterIp,
}

/// Ordered from the least careful treatment to the most.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodRole {
    #[default]
    Served,
    /// Has a cache scope of its own, and falls back to the host's resolvers.
    ClusterDns,
    /// Its packets pass untouched, so that the CNI applies its policy to them.
    LeftToCni,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Steered {
    /// [`Address::NONE`] in an unused place.
    pub ip: Address,
    /// Where queries go without the daemon, or [`Address::NONE`].
    pub fallback: Address,
    /// An [`AddressKind`].
    pub kind: u32,
    pub scope: u32,
}

impl Steered {
    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.kind == AddressKind::Local as u32
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// A robust futex: the kernel clears the thread ID in it as the daemon dies.
    pub owner: u32,
    /// An [`Audience`].
    pub audience: u32,
    /// Past this time the daemon counts as frozen.
    pub awake_until_ns: u64,
    pub hash_seed: u64,
    /// One less than the number of buckets, which is a power of two.
    pub bucket_mask: u32,
    pub port: u32,
    pub cache_ifindex: u32,
    pub front_ifindex: u32,
    /// Not zero: report every hit.
    pub tracing: u32,
    /// Written by the programs: hits that found the ring buffer full.
    pub events_lost: u32,
    /// Not zero: a pod that is not hooked may be cluster DNS itself, asking the local address.
    pub strangers_may_loop: u64,
    /// The fallback of cluster DNS's own pods: IPv4, then IPv6.
    pub host_resolvers: [Address; 2],
    pub addresses: [Steered; MAX_ADDRESSES],
}

impl Control {
    #[inline(always)]
    pub fn serves(&self, audience: Audience, now_ns: u64) -> bool {
        self.owner & FUTEX_TID_MASK != 0
            && self.audience >= audience as u32
            && now_ns < self.awake_until_ns
    }

    /// The place of `ip` among the steered addresses.
    #[inline(always)]
    pub fn find(&self, ip: Address) -> Option<usize> {
        if ip == Address::NONE {
            return None;
        }
        self.addresses.iter().position(|steered| steered.ip == ip)
    }
}

/// One slot of the interface table. It fills a cache line, since each is written by its own CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Interface {
    /// Zero in a free slot.
    pub ifindex: u32,
    /// A [`PodRole`].
    pub role: u32,
    /// Not zero: no pod's veth, so it may have many neighbours and its MTU holds.
    pub shared: u32,
    /// Written by the programs: the destination and source MACs of a reply.
    pub reply_macs: [u32; 3],
    /// Written by the programs: packets to a steered address.
    pub packets: u64,
    /// Written by the programs: DNS flows to any other address, and the latest such address.
    pub unsteered: u64,
    pub unsteered_to: Address,
    pub padding: u64,
}

const _: () = assert!(size_of::<Interface>() == 64);
