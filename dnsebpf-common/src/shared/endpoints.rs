//! Cluster DNS's pods. A query that asked the ClusterIP has one's address once a load balancer has
//! translated it.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::SharedAddress;

/// The length of the table of endpoints, whose indexes must fit in a tag. Index zero stands for no
/// endpoint.
pub const ENDPOINT_TABLE_LEN: u32 = 512;

/// An element of the table of endpoints.
///
/// The daemon fills it in before it adds its index to the `ENDPOINT_INDEXES` map. It stays as it is
/// after the index is removed, so that late replies still find it.
#[repr(C)]
#[derive(Default)]
pub struct SharedEndpoint {
    pub ip: SharedAddress,
    /// The ClusterIP that leads to it.
    pub service: SharedAddress,
    pub port: AtomicU32,
    /// If this is not zero, the ClusterIP leads to the same port over TCP.
    pub has_tcp: AtomicU32,
    /// If this is not zero, it is in the `ENDPOINT_INDEXES` map. The next instance reads this.
    pub is_current: AtomicU32,
    /// If this is not zero, its pod is on this node.
    pub is_on_node: AtomicU32,
}

impl SharedEndpoint {
    #[inline(always)]
    pub fn port(&self) -> u16 {
        self.port.load(Relaxed) as u16
    }
}

/// Whose sockets a socket load balancer translates, and for which protocols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balanced(pub u32);

impl Balanced {
    pub const NONE: Self = Self(0);
    pub const PODS_UDP: Self = Self(1);
    pub const PODS_TCP: Self = Self(2);
    pub const HOST_UDP: Self = Self(4);
    pub const HOST_TCP: Self = Self(8);
    pub const ALL: Self = Self(15);

    #[inline(always)]
    pub const fn pods(tcp: bool) -> Self {
        if tcp { Self::PODS_TCP } else { Self::PODS_UDP }
    }

    #[inline(always)]
    pub const fn host(tcp: bool) -> Self {
        if tcp { Self::HOST_TCP } else { Self::HOST_UDP }
    }

    #[inline(always)]
    pub const fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
