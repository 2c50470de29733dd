//! The numbers that stand for zones in the kernel's entries.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use super::Routing;
use crate::config::Zone;
use crate::observe::HitLabel;

/// Zones that are gone keep their IDs until there are this many zones in all.
const MAX_REMEMBERED: usize = 8192;

/// Kernel entries outlive reloads, so a zone keeps its ID.
#[derive(Default)]
pub(super) struct ZoneIds {
    /// By the zone's hash. The names of zones that are gone would keep their pages from being freed.
    by_zone: HashMap<u64, u32>,
    taken: HashSet<u32>,
    next: u32,
}

impl ZoneIds {
    pub fn of(&mut self, zone: &Zone) -> u32 {
        let hash = self.by_zone.hasher().hash_one(zone);
        if let Some(&id) = self.by_zone.get(&hash) {
            return id;
        }
        // IDs are handed out in turn, so a freed one is reused long after its last entry is gone.
        while !self.taken.insert(self.next) {
            self.next = (self.next + 1) % HitLabel::CLUSTER_DNS_ZONE;
        }
        self.by_zone.insert(hash, self.next);
        self.next
    }

    /// If too many zones have come and gone, forgets those that `running` lacks.
    pub fn forget_unused(&mut self, running: &Routing) {
        if self.by_zone.len() <= MAX_REMEMBERED {
            return;
        }
        let routes = running.views().flat_map(|view| view.routes());
        self.taken = routes.map(|route| route.zone_id).collect();
        self.by_zone.retain(|_, id| self.taken.contains(id));
        self.next = (self.next + 1) % HitLabel::CLUSTER_DNS_ZONE;
    }
}
