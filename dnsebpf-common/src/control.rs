//! The daemon's settings for the programs: the control block and the interface table.

use bytemuck::{Pod, Zeroable};

use crate::Address;

/// How many addresses can be steered at once.
pub const MAX_ADDRESSES: usize = 8;
/// The length of the interface table. A slot is an index into that table.
pub const MAX_SLOTS: u32 = 2048;
/// The slot of host processes.
pub const HOST_SLOT: u16 = 0;
/// The slot of whatever the host forwards to the front device.
pub const FORWARDED_SLOT: u16 = 1;
/// An uplink has this value instead of a slot. Nothing that is forwarded from it is answered.
pub const UPLINK_MARK: u32 = u32::MAX;

/// The bits of a robust futex that hold its owner's thread ID.
const FUTEX_TID_MASK: u32 = 0x3fff_ffff;

/// The clients whose misses go to the daemon. Each level includes the ones before it.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Nobody,
    Host,
    /// Pods are included too, when they ask a local address.
    LocalAddresses,
    Everyone,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    /// The address exists only through dnsebpf.
    Local = 1,
    /// The address also works without dnsebpf, through the service proxy.
    ClusterIp,
}

/// How a pod's queries are treated. The roles are ordered from least to most restricted.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodRole {
    #[default]
    Served,
    /// The pod is part of cluster DNS. It has its own cache scope, and while no daemon serves, its
    /// queries go to the host's resolvers.
    ClusterDns,
    /// The pod's packets pass untouched, so that the CNI applies its policy to them.
    LeftToCni,
}

impl PodRole {
    /// A further value of [`Interface::role`]: the pod is not chosen, so it always takes the
    /// fallback. Its open connections keep their owner.
    #[doc(hidden)]
    pub const EXCLUDED: u32 = 3;
}

/// An address whose DNS traffic the programs handle.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Steered {
    /// This is [`Address::NONE`] in an unused element.
    pub ip: Address,
    /// The address to which queries go while no daemon serves, or [`Address::NONE`].
    pub fallback: Address,
    /// An [`AddressKind`].
    pub kind: u32,
    /// See [`crate::Key::scope`].
    pub scope: u32,
}

impl Steered {
    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.kind == AddressKind::Local as u32
    }
}

/// The control block, which holds an instance's settings and shows whether its daemon is alive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// A robust futex that holds the ID of a daemon thread. The kernel clears the ID when it dies.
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
    /// If this is not zero, the programs report every hit.
    pub tracing: u32,
    /// The programs count here the hits that they could not report because the ring buffer was
    /// full.
    pub events_lost: u32,
    /// If this is not zero, a pod that is not hooked may be cluster DNS itself. Sending its queries
    /// on to cluster DNS could then make a loop.
    pub strangers_may_loop: u64,
    /// The IPv4 and IPv6 resolvers that cluster DNS's own pods use while no daemon serves.
    pub host_resolvers: [Address; 2],
    pub addresses: [Steered; MAX_ADDRESSES],
}

impl Control {
    /// Whether the daemon is alive, is not frozen, and takes the misses of `audience`.
    #[inline(always)]
    pub fn serves(&self, audience: Audience, now_ns: u64) -> bool {
        is_serving(self.owner, self.audience, audience) && now_ns < self.awake_until_ns
    }

    /// Returns the index of `ip` among the steered addresses.
    #[inline(always)]
    pub fn find(&self, ip: Address) -> Option<usize> {
        position_of(ip, self.addresses.iter().map(|steered| steered.ip))
    }
}

/// Whether these values of `Control::owner` and `Control::audience` show a live daemon that takes
/// the misses of `wanted`.
#[inline(always)]
pub(crate) fn is_serving(owner: u32, audience: u32, wanted: Audience) -> bool {
    owner & FUTEX_TID_MASK != 0 && audience >= wanted as u32
}

/// Finds `ip` among the steered addresses. [`Address::NONE`] marks unused ones, so is never found.
#[inline(always)]
pub(crate) fn position_of(
    ip: Address,
    mut steered: impl Iterator<Item = Address>,
) -> Option<usize> {
    if ip == Address::NONE {
        return None;
    }
    steered.position(|address| address == ip)
}

#[doc(hidden)]
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterfaceKind {
    Veth = 0,
    /// It is not a pod's. It may have many clients behind it, and replies must fit its MTU.
    Shared = 1,
    Netkit = 2,
}

/// An element of the interface table. It fills a cache line, so that CPUs that serve different
/// pods do not contend for one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Interface {
    /// This is zero while the slot is free.
    pub ifindex: u32,
    /// A [`PodRole`].
    pub role: u32,
    /// An [`InterfaceKind`].
    pub shared: u32,
    /// The programs note here the destination and source MACs that a reply needs.
    pub reply_macs: [u32; 3],
    /// The programs count here the packets to a steered address that were hits.
    pub packets: u64,
    /// The programs count here the DNS flows to any other address, and note the latest such
    /// address.
    pub unsteered: u64,
    pub unsteered_to: Address,
    pub padding: u64,
}

const _: () = assert!(size_of::<Interface>() == 64);
