//! The maps, and all access to their values. The daemon sets the sizes that depend on its memory
//! budget.
//!
//! The daemon and other CPUs use a value while a program does, so values are read and written
//! only through atomics. Workspaces, which a run has to itself, are in `workspace`.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::helpers::bpf_map_lookup_elem;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, RingBuf};
use bytemuck::must_cast;
use dnsebpf_common::names::{KEY_LEN, MAX_NAMES, NameEntry};
use dnsebpf_common::shared::{
    ENDPOINT_TABLE_LEN, SharedBucket, SharedControl, SharedEndpoint, SharedHitTotals, SharedHost,
    SharedInterface, SharedPage, SharedSteering,
};
use dnsebpf_common::{
    Address, Connection, ConnectionKey, HitKey, HitTotals, MAX_SLOTS, MIN_PAGES, NeighbourKey,
    Outcome, Translation, TranslationKey,
};

#[map]
static CONTROL: Array<SharedControl> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static STEERING: Array<SharedSteering> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static NAMES: LpmTrie<[u8; KEY_LEN], NameEntry> =
    LpmTrie::with_max_entries(2 * MAX_NAMES as u32, BPF_F_NO_PREALLOC);
#[map]
pub static BUCKETS: Array<SharedBucket> = Array::with_max_entries(1024, BPF_F_MMAPABLE);
#[map]
pub static PAGES: Array<SharedPage> = Array::with_max_entries(MIN_PAGES as u32, BPF_F_MMAPABLE);
/// Maps an interface's index to its slot in `INTERFACES`.
#[map]
static SLOTS: HashMap<u32, u32> = HashMap::with_max_entries(2 * MAX_SLOTS, BPF_F_NO_PREALLOC);
#[map]
static INTERFACES: Array<SharedInterface> = Array::with_max_entries(MAX_SLOTS, BPF_F_MMAPABLE);
/// Counts each slot's packets to a steered address that were not hits. `INTERFACES` counts the hits.
#[map]
pub static MISSES: Array<AtomicU64> = Array::with_max_entries(MAX_SLOTS, BPF_F_MMAPABLE);
/// Maps each address of this node's pods to the index of its device.
#[map]
static POD_DEVICES: HashMap<Address, u32> =
    HashMap::with_max_entries(2 * MAX_SLOTS, BPF_F_NO_PREALLOC);
/// Maps the address of each of cluster DNS's pods to its index in `ENDPOINTS`.
#[map]
static ENDPOINT_INDEXES: HashMap<Address, u32> =
    HashMap::with_max_entries(ENDPOINT_TABLE_LEN, BPF_F_NO_PREALLOC);
#[map]
static ENDPOINTS: Array<SharedEndpoint> =
    Array::with_max_entries(ENDPOINT_TABLE_LEN, BPF_F_MMAPABLE);
#[map]
static HOST: Array<SharedHost> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Holds each `paths::Path`, and then the time of its last use.
#[map]
pub static HOST_PATHS: HashMap<u32, [u64; 6]> =
    HashMap::with_max_entries(2 * ENDPOINT_TABLE_LEN, BPF_F_NO_PREALLOC);
/// Holds the indexes of the exits whose packets have no Ethernet header.
#[map]
static HEADERLESS: HashMap<u32, u8> = HashMap::with_max_entries(256, BPF_F_NO_PREALLOC);
/// Holds the MACs for a reply to each client behind a shared interface.
#[map]
pub static NEIGHBOURS: LruHashMap<NeighbourKey, [u32; 3]> = LruHashMap::with_max_entries(1024, 0);
#[map]
pub static CONNECTIONS: LruHashMap<ConnectionKey, Connection> =
    LruHashMap::with_max_entries(1024, 0);
#[map]
pub static TRANSLATIONS: LruHashMap<TranslationKey, Translation> =
    LruHashMap::with_max_entries(1024, 0);
/// These two take the flows of clients that have used up their share of the two above.
#[map]
pub static EXCESS_CONNECTIONS: LruHashMap<ConnectionKey, Connection> =
    LruHashMap::with_max_entries(1024, 0);
#[map]
pub static EXCESS_TRANSLATIONS: LruHashMap<TranslationKey, Translation> =
    LruHashMap::with_max_entries(1024, 0);
/// Each CPU has its own counters, so that counting needs no atomic addition.
#[map]
pub static OUTCOMES: PerCpuArray<AtomicU64> =
    PerCpuArray::with_max_entries(Outcome::ALL.len() as u32, 0);
#[map]
pub static HIT_TOTALS: HashMap<HitKey, HitTotals> =
    HashMap::with_max_entries(2048, BPF_F_NO_PREALLOC);
#[map]
pub static HIT_EVENTS: RingBuf = RingBuf::with_byte_size(256 * 1024, 0);
#[map]
pub static OBSERVED: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
pub fn control() -> Option<&'static SharedControl> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn steering() -> Option<&'static SharedSteering> {
    STEERING.get(0)
}

/// Returns the entry whose key is the longest prefix of `key`, which `Workspace::name_key` made.
#[inline(always)]
pub fn name_entry(key: &[u8]) -> Option<&'static NameEntry> {
    let map = core::ptr::from_ref(&NAMES).cast_mut().cast();
    // SAFETY: the key is as long as the trie's. A trie replaces an element instead of changing it,
    // and keeps the old one until the run ends.
    unsafe {
        bpf_map_lookup_elem(map, key.as_ptr().cast())
            .cast::<NameEntry>()
            .as_ref()
    }
}

#[inline(always)]
pub fn interface(slot: u32) -> Option<&'static SharedInterface> {
    INTERFACES.get(slot)
}

#[inline(always)]
pub fn slot_of(ifindex: u32) -> Option<u32> {
    // SAFETY: the pointer is from a look-up.
    let slot: &AtomicU32 = unsafe { as_atomics(SLOTS.get_ptr_mut(ifindex)?) };
    Some(slot.load(Relaxed))
}

/// Returns the hooked interface that has this index.
#[inline(always)]
pub fn interface_of(ifindex: u32) -> Option<&'static SharedInterface> {
    interface(slot_of(ifindex)?)
}

#[inline(always)]
pub fn pod_device(address: &Address) -> Option<u32> {
    // SAFETY: the pointer is from a look-up.
    let ifindex: &AtomicU32 = unsafe { as_atomics(POD_DEVICES.get_ptr_mut(address)?) };
    Some(ifindex.load(Relaxed))
}

#[inline(always)]
pub fn endpoint(index: u32) -> Option<&'static SharedEndpoint> {
    ENDPOINTS.get(index)
}

#[inline(always)]
pub fn endpoint_index(address: &Address) -> Option<u32> {
    // SAFETY: the pointer is from a look-up.
    let index: &AtomicU32 = unsafe { as_atomics(ENDPOINT_INDEXES.get_ptr_mut(address)?) };
    Some(index.load(Relaxed))
}

#[inline(always)]
pub fn host() -> Option<&'static SharedHost> {
    HOST.get(0)
}

#[inline(always)]
pub fn is_headerless(ifindex: u32) -> bool {
    HEADERLESS.get_ptr(ifindex).is_some()
}

#[repr(C)]
pub struct HeldPath {
    path: [AtomicU64; 5],
    used_at_ns: AtomicU64,
}

impl HeldPath {
    #[inline(always)]
    pub fn path(&self) -> [u64; 5] {
        self.path.each_ref().map(|word| word.load(Relaxed))
    }

    #[inline(always)]
    pub fn used_at(&self) -> u64 {
        self.used_at_ns.load(Relaxed)
    }

    #[inline(always)]
    pub fn set_used_at(&self, now_ns: u64) {
        self.used_at_ns.store(now_ns, Relaxed);
    }
}

#[inline(always)]
pub fn host_path(key: u32) -> Option<&'static HeldPath> {
    // SAFETY: the pointer is from a look-up.
    Some(unsafe { as_atomics(HOST_PATHS.get_ptr_mut(key)?) })
}

#[inline(always)]
pub fn neighbour_macs(key: &NeighbourKey) -> Option<[u32; 3]> {
    // SAFETY: the pointer is from a look-up.
    let words: &[AtomicU32; 3] = unsafe { as_atomics(NEIGHBOURS.get_ptr_mut(key)?) };
    Some(words.each_ref().map(|word| word.load(Relaxed)))
}

#[inline(always)]
pub fn connection(key: &ConnectionKey) -> Option<Connection> {
    let value = (CONNECTIONS.get_ptr_mut(key)).or_else(|| EXCESS_CONNECTIONS.get_ptr_mut(key))?;
    // SAFETY: the pointer is from a look-up.
    let words: &[AtomicU64; 3] = unsafe { as_atomics(value) };
    Some(must_cast(words.each_ref().map(|word| word.load(Relaxed))))
}

#[inline(always)]
pub fn translation(key: &TranslationKey) -> Option<Translation> {
    let value = (TRANSLATIONS.get_ptr_mut(key)).or_else(|| EXCESS_TRANSLATIONS.get_ptr_mut(key))?;
    // SAFETY: the pointer is from a look-up.
    let words: &[AtomicU64; 6] = unsafe { as_atomics(value) };
    Some(must_cast(words.each_ref().map(|word| word.load(Relaxed))))
}

/// The daemon removes only the entries of labels that have left its configuration.
#[inline(always)]
pub fn hit_totals(key: &HitKey) -> Option<&'static SharedHitTotals> {
    // SAFETY: the pointer is from a look-up.
    Some(unsafe { as_atomics(HIT_TOTALS.get_ptr_mut(key)?) })
}

/// Borrows a hash map's value as atomics.
///
/// The kernel may reuse a removed or evicted element at once, so a value that is read just then may
/// be partly another key's. The callers copy a value right after the look-up to keep that rare.
///
/// # Safety
///
/// `value` must be the result of a look-up in this run, and `A` must consist only of atomics.
#[inline(always)]
unsafe fn as_atomics<'run, V, A>(value: *mut V) -> &'run A {
    const { assert!(size_of::<A>() == size_of::<V>() && align_of::<A>() <= 8) };
    // SAFETY: the kernel aligns a value to eight bytes, and keeps its memory until the run ends.
    unsafe { &*value.cast() }
}
