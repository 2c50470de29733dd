//! The control block and the interface table, in shared memory.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::bounded::masked;
use crate::control::{is_serving, position_of};
use crate::reader::zero_after;
use crate::{
    Address, AddressKind, Audience, Interface, InterfaceKind, MAX_ADDRESSES, PodRole, Steered,
};

/// The shared form of [`Address`].
///
/// Its two words are atomic one by one. An IPv4 address differs from another, and from
/// [`Address::NONE`], in one word only, so it is always read whole. An IPv6 address that is read
/// while it changes may have one half of each value.
#[repr(C)]
#[derive(Default)]
pub struct SharedAddress([AtomicU64; 2]);

impl SharedAddress {
    #[inline(always)]
    pub fn load(&self) -> Address {
        Address([self.0[0].load(Relaxed), self.0[1].load(Relaxed)])
    }

    #[inline(always)]
    pub fn store(&self, address: Address) {
        self.0[0].store(address.0[0], Relaxed);
        self.0[1].store(address.0[1], Relaxed);
    }
}

/// The shared form of [`Steered`]. Only the daemon writes it.
#[repr(C)]
#[derive(Default)]
pub struct SharedSteered {
    pub ip: SharedAddress,
    pub fallback: SharedAddress,
    pub kind: AtomicU32,
    pub scope: AtomicU32,
}

impl SharedSteered {
    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.kind.load(Relaxed) == AddressKind::Local as u32
    }

    /// Writes the address last, so that a program that finds it also sees its settings.
    pub fn store(&self, steered: &Steered) {
        self.fallback.store(steered.fallback);
        self.kind.store(steered.kind, Relaxed);
        self.scope.store(steered.scope, Relaxed);
        fence(Release);
        self.ip.store(steered.ip);
    }
}

/// The shared form of [`crate::Control`], which describes the fields.
///
/// The daemon sets `hash_seed`, `bucket_mask`, `port`, `cache_ifindex` and `strangers_may_loop`
/// before it attaches a program. Apart from `addresses`, no field relies on the order in which
/// changes to the others are seen.
#[repr(C)]
#[derive(Default)]
pub struct SharedControl {
    pub owner: AtomicU32,
    pub audience: AtomicU32,
    pub awake_until_ns: AtomicU64,
    pub hash_seed: AtomicU64,
    pub bucket_mask: AtomicU32,
    pub port: AtomicU32,
    pub cache_ifindex: AtomicU32,
    pub front_ifindex: AtomicU32,
    pub tracing: AtomicU32,
    pub events_lost: AtomicU32,
    pub strangers_may_loop: AtomicU64,
    pub host_resolvers: [SharedAddress; 2],
    pub addresses: [SharedSteered; MAX_ADDRESSES],
}

impl SharedControl {
    /// As [`crate::Control::serves`]. It calls `now_ns` only if the answer depends on the time.
    #[inline(always)]
    pub fn serves(&self, audience: Audience, now_ns: impl FnOnce() -> u64) -> bool {
        is_serving(
            self.owner.load(Relaxed),
            self.audience.load(Relaxed),
            audience,
        ) && now_ns() < self.awake_until_ns.load(Relaxed)
    }

    /// Returns the index of `ip` among the steered addresses.
    #[inline(always)]
    pub fn find(&self, ip: Address) -> Option<usize> {
        position_of(ip, self.addresses.iter().map(|steered| steered.ip.load()))
    }

    /// Returns the steered address at an index that [`Self::find`] gave. Its settings are at least
    /// as new as the address that was found, on arm64 too.
    #[inline(always)]
    pub fn steered(&self, index: usize) -> &SharedSteered {
        let index = masked::<{ MAX_ADDRESSES - 1 }>(index);
        let Address([first, second]) = self.addresses[index].ip.load();
        &self.addresses[(index + zero_after(first ^ second)) % MAX_ADDRESSES]
    }
}

/// The shared form of [`Interface`], which describes the fields.
///
/// The daemon fills it in before it adds the slot to the `SLOTS` map. A program computes its
/// address from what it finds in that map, and so sees it filled in.
#[repr(C)]
#[derive(Default)]
pub struct SharedInterface {
    pub ifindex: AtomicU32,
    pub role: AtomicU32,
    pub shared: AtomicU32,
    pub(crate) reply_macs: [AtomicU32; 3],
    pub packets: AtomicU64,
    pub unsteered: AtomicU64,
    pub unsteered_to: SharedAddress,
    /// Holds [`Self::unclaimed`]. The name is `Interface`'s, which is public.
    pub(crate) padding: AtomicU64,
}

impl SharedInterface {
    #[inline(always)]
    pub fn has_role(&self, role: PodRole) -> bool {
        self.role.load(Relaxed) == role as u32
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn is_excluded(&self) -> bool {
        self.role.load(Relaxed) == PodRole::EXCLUDED
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.shared.load(Relaxed) == InterfaceKind::Shared as u32
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn is_netkit(&self) -> bool {
        self.shared.load(Relaxed) == InterfaceKind::Netkit as u32
    }

    /// How many packets we have dropped in place of a netkit device.
    #[doc(hidden)]
    #[inline(always)]
    pub fn unclaimed(&self) -> &AtomicU64 {
        &self.padding
    }

    #[inline(always)]
    pub fn reply_macs(&self) -> [u32; 3] {
        self.reply_macs.each_ref().map(|word| word.load(Relaxed))
    }

    #[inline(always)]
    pub fn set_reply_macs(&self, macs: [u32; 3]) {
        for (word, value) in self.reply_macs.iter().zip(macs) {
            word.store(value, Relaxed);
        }
    }

    /// Copies the fields one by one.
    pub fn load(&self) -> Interface {
        Interface {
            ifindex: self.ifindex.load(Relaxed),
            role: self.role.load(Relaxed),
            shared: self.shared.load(Relaxed),
            reply_macs: self.reply_macs(),
            packets: self.packets.load(Relaxed),
            unsteered: self.unsteered.load(Relaxed),
            unsteered_to: self.unsteered_to.load(),
            padding: self.padding.load(Relaxed),
        }
    }

    /// Clears what the programs wrote about the slot's previous interface.
    pub fn clear_observations(&self) {
        self.set_reply_macs([0; 3]);
        self.packets.store(0, Relaxed);
        self.unsteered.store(0, Relaxed);
        self.unsteered_to.store(Address::NONE);
        self.unclaimed().store(0, Relaxed);
    }
}
