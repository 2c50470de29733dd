//! The table of hooked interfaces.
//!
//! A slot is an index into the `INTERFACES` array, and is small enough to fit in a tag. The `SLOTS`
//! map gives the slot of each hooked interface, and `UPLINK_MARK` for each uplink.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use aya::maps::MapData;
use dnsebpf_common::shared::SharedInterface;
use dnsebpf_common::{FORWARDED_SLOT, Interface, InterfaceKind, MAX_SLOTS, UPLINK_MARK};
use parking_lot::Mutex;

use super::programs::LoadedObject;
use super::role::Role;
use super::shared_memory::SharedMemory;

const FIRST_SLOT: u32 = FORWARDED_SLOT as u32 + 1;

pub struct InterfaceTable(Mutex<Table>);

struct Table {
    interfaces: SharedMemory<SharedInterface>,
    misses: SharedMemory<AtomicU64>,
    kernel_slots: aya::maps::HashMap<MapData, u32, u32>,
    /// A copy of `kernel_slots`, which can be read with no system call.
    slots: HashMap<u32, u32>,
    /// Slots are taken in turn, so that a freed one is not reused soon. A late reply could
    /// otherwise go to the slot's next interface.
    last_taken: u32,
    /// How many of each interface's hits [`InterfaceTable::take_hits`] has given out.
    hits_taken: HashMap<u32, u64>,
    /// Those that it has yet to give out, by interface.
    new_hits: HashMap<u32, u64>,
}

impl InterfaceTable {
    pub fn new(object: &mut LoadedObject) -> Result<Self> {
        Ok(Self(Mutex::new(Table {
            interfaces: SharedMemory::map(object.take_array("INTERFACES")?)?,
            misses: SharedMemory::map(object.take_array("MISSES")?)?,
            kernel_slots: object.take_map("SLOTS")?.try_into()?,
            slots: HashMap::new(),
            last_taken: FIRST_SLOT - 1,
            hits_taken: HashMap::new(),
            new_hits: HashMap::new(),
        })))
    }

    pub fn get(&self, slot: u16) -> Option<Interface> {
        let interface = self.0.lock().interfaces.get(usize::from(slot))?.load();
        (interface.ifindex != 0).then_some(interface)
    }

    /// Its `packets` include those that were not hits.
    pub fn find(&self, ifindex: u32) -> Option<Interface> {
        let table = self.0.lock();
        let slot = *table.slots.get(&ifindex)? as usize;
        let mut interface = table.interfaces.get(slot)?.load();
        interface.packets += table.misses[slot].load(Relaxed);
        Some(interface)
    }

    /// Returns each interface's hits since the last call, also if it has gone meanwhile.
    pub(super) fn take_hits(&self) -> HashMap<u32, u64> {
        let mut table = self.0.lock();
        for ifindex in Vec::from_iter(table.slots.keys().copied()) {
            table.collect_hits(ifindex);
        }
        std::mem::take(&mut table.new_hits)
    }

    pub(super) fn unclaimed(&self, ifindex: u32) -> u64 {
        let table = self.0.lock();
        (table.interface(ifindex)).map_or(0, |interface| interface.unclaimed().load(Relaxed))
    }

    /// Gives the interface a slot, or updates the one that it has.
    pub(super) fn admit(&self, ifindex: u32, role: Role, kind: InterfaceKind) -> Result<()> {
        let mut table = self.0.lock();
        let known = table
            .slots
            .get(&ifindex)
            .copied()
            .filter(|&slot| slot != UPLINK_MARK);
        let slot = known
            .or_else(|| table.take_free_slot())
            .context("too many interfaces are hooked")?;
        let interface = &table.interfaces[slot as usize];
        interface.role.store(role.in_kernel(), Relaxed);
        interface.shared.store(kind as u32, Relaxed);
        interface.ifindex.store(ifindex, Relaxed);
        table.set_slot(ifindex, slot)
    }

    pub fn mark_uplink(&self, ifindex: u32) -> Result<()> {
        let mut table = self.0.lock();
        table.free_slot_of(ifindex);
        table.set_slot(ifindex, UPLINK_MARK)
    }

    pub fn forget(&self, ifindex: u32) {
        let mut table = self.0.lock();
        table.free_slot_of(ifindex);
        if table.slots.remove(&ifindex).is_some() {
            let _ = table.kernel_slots.remove(&ifindex);
        }
    }
}

impl Table {
    fn interface(&self, ifindex: u32) -> Option<&SharedInterface> {
        self.interfaces.get(*self.slots.get(&ifindex)? as usize)
    }

    fn take_free_slot(&mut self) -> Option<u32> {
        let mut in_turn = (self.last_taken + 1..MAX_SLOTS).chain(FIRST_SLOT..=self.last_taken);
        let is_free = |&slot: &u32| self.interfaces[slot as usize].ifindex.load(Relaxed) == 0;
        let slot = in_turn.find(is_free)?;
        self.interfaces[slot as usize].clear_observations();
        self.misses[slot as usize].store(0, Relaxed);
        self.last_taken = slot;
        Some(slot)
    }

    fn collect_hits(&mut self, ifindex: u32) {
        let Some(hits) = self.interface(ifindex).map(|it| it.packets.load(Relaxed)) else {
            return;
        };
        // The count can fall a little, when two CPUs add to it at once.
        let taken = self.hits_taken.entry(ifindex).or_default();
        if hits > *taken && self.new_hits.len() < 2 * MAX_SLOTS as usize {
            *self.new_hits.entry(ifindex).or_default() += hits - std::mem::replace(taken, hits);
        }
    }

    fn free_slot_of(&mut self, ifindex: u32) {
        self.collect_hits(ifindex);
        self.hits_taken.remove(&ifindex);
        if let Some(interface) = self.interface(ifindex) {
            interface.ifindex.store(0, Relaxed);
        }
    }

    fn set_slot(&mut self, ifindex: u32, slot: u32) -> Result<()> {
        if self.slots.get(&ifindex) != Some(&slot) {
            self.kernel_slots
                .insert(ifindex, slot, 0)
                .context("the interface table is full")?;
            self.slots.insert(ifindex, slot);
        }
        Ok(())
    }
}
