//! The table of hooked interfaces, and the marks on uplinks.

use std::collections::HashMap;

use anyhow::{Context, Result};
use aya::maps::MapData;
use bytemuck::Zeroable;
use dnsebpf_common::{FORWARDED_SLOT, Interface, MAX_SLOTS, PodRole, UPLINK_MARK};
use parking_lot::Mutex;

use super::programs::Loaded;
use super::shared_memory::SharedMemory;

const FIRST_SLOT: u32 = FORWARDED_SLOT as u32 + 1;

pub struct InterfaceTable(Mutex<Table>);

struct Table {
    interfaces: SharedMemory<Interface>,
    kernel_slots: aya::maps::HashMap<MapData, u32, u32>,
    slots: HashMap<u32, u32>,
    /// Slots are taken in turn, so that a late reply does not meet its slot's next holder.
    last_taken: u32,
}

impl InterfaceTable {
    pub fn new(loaded: &mut Loaded) -> Result<Self> {
        Ok(Self(Mutex::new(Table {
            interfaces: SharedMemory::map(loaded.take_array("INTERFACES")?)?,
            kernel_slots: loaded.take_map("SLOTS")?.try_into()?,
            slots: HashMap::new(),
            last_taken: FIRST_SLOT - 1,
        })))
    }

    pub fn get(&self, slot: u16) -> Option<Interface> {
        let interface = *self.0.lock().interfaces.get(usize::from(slot))?;
        (interface.ifindex != 0).then_some(interface)
    }

    pub fn find(&self, ifindex: u32) -> Option<Interface> {
        let table = self.0.lock();
        table
            .interfaces
            .get(*table.slots.get(&ifindex)? as usize)
            .copied()
    }

    /// Gives the interface a slot, or updates the one that it has.
    pub fn admit(&self, ifindex: u32, role: PodRole, shared: bool) -> Result<()> {
        let mut table = self.0.lock();
        let known = table
            .slots
            .get(&ifindex)
            .copied()
            .filter(|&slot| slot != UPLINK_MARK);
        let slot = known
            .or_else(|| table.take_free_slot())
            .context("too many interfaces are hooked")?;
        let interface = &mut table.interfaces[slot as usize];
        (interface.ifindex, interface.role, interface.shared) =
            (ifindex, role as u32, shared.into());
        table.point(ifindex, slot)
    }

    pub fn mark_uplink(&self, ifindex: u32) -> Result<()> {
        let mut table = self.0.lock();
        table.free_slot_of(ifindex);
        table.point(ifindex, UPLINK_MARK)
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
    fn take_free_slot(&mut self) -> Option<u32> {
        let mut in_turn = (self.last_taken + 1..MAX_SLOTS).chain(FIRST_SLOT..=self.last_taken);
        self.last_taken = in_turn.find(|&slot| self.interfaces[slot as usize].ifindex == 0)?;
        self.interfaces[self.last_taken as usize] = Interface::zeroed();
        Some(self.last_taken)
    }

    fn free_slot_of(&mut self, ifindex: u32) {
        if let Some(interface) = self
            .slots
            .get(&ifindex)
            .and_then(|&slot| self.interfaces.get_mut(slot as usize))
        {
            interface.ifindex = 0;
        }
    }

    fn point(&mut self, ifindex: u32, slot: u32) -> Result<()> {
        if self.slots.get(&ifindex) != Some(&slot) {
            self.kernel_slots
                .insert(ifindex, slot, 0)
                .context("the interface table is full")?;
            self.slots.insert(ifindex, slot);
        }
        Ok(())
    }
}
