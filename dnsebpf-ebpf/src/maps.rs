//! The maps. The daemon sets the sizes that depend on its memory budget.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use dnsebpf_common::{
    Bucket, Connection, ConnectionKey, Control, HitKey, HitTotals, Interface, MAX_SLOTS, MIN_PAGES,
    NeighbourKey, Outcome, Page, Translation, TranslationKey, Workspace,
};

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static WORKSPACE: PerCpuArray<Workspace> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static BUCKETS: Array<Bucket> = Array::with_max_entries(1024, BPF_F_MMAPABLE);
#[map]
pub static PAGES: Array<Page> = Array::with_max_entries(MIN_PAGES as u32, BPF_F_MMAPABLE);
/// From an interface's index to its slot.
#[map]
static SLOTS: HashMap<u32, u32> = HashMap::with_max_entries(2 * MAX_SLOTS, BPF_F_NO_PREALLOC);
#[map]
static INTERFACES: Array<Interface> = Array::with_max_entries(MAX_SLOTS, BPF_F_MMAPABLE);
#[map]
pub static NEIGHBOURS: LruHashMap<NeighbourKey, [u32; 3]> = LruHashMap::with_max_entries(1024, 0);
#[map]
pub static CONNECTIONS: LruHashMap<ConnectionKey, Connection> =
    LruHashMap::with_max_entries(1024, 0);
#[map]
pub static TRANSLATIONS: LruHashMap<TranslationKey, Translation> =
    LruHashMap::with_max_entries(1024, 0);
#[map]
pub static OUTCOMES: PerCpuArray<u64> = PerCpuArray::with_max_entries(Outcome::ALL.len() as u32, 0);
#[map]
pub static HIT_TOTALS: HashMap<HitKey, HitTotals> =
    HashMap::with_max_entries(2048, BPF_F_NO_PREALLOC);
#[map]
pub static HIT_EVENTS: RingBuf = RingBuf::with_byte_size(256 * 1024, 0);

/// A map's value, for the rest of this run.
#[inline(always)]
pub fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a value's memory valid until the program returns, and every value
    // is plain data. Where another CPU may write to one, its readers allow for that.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    value(CONTROL.get_ptr_mut(0))
}

/// Programs run with bottom halves off, so no other packet uses this CPU's workspace meanwhile.
#[inline(always)]
pub fn workspace() -> Option<&'static mut Workspace> {
    value(WORKSPACE.get_ptr_mut(0))
}

#[inline(always)]
pub fn slot_of(ifindex: u32) -> Option<u32> {
    value(SLOTS.get_ptr_mut(ifindex)).map(|slot| *slot)
}

#[inline(always)]
pub fn interface(slot: u32) -> Option<&'static mut Interface> {
    value(INTERFACES.get_ptr_mut(slot))
}
