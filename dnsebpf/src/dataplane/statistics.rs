//! Reading the programs' per-CPU counters.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use anyhow::Result;
use aya::maps::{HashMap, MapData, PerCpuArray};
use dnsebpf_common::{HitKey, HitTotals, Outcome, SIZE_BOUNDS};
use parking_lot::Mutex;

use super::control::ControlBlock;
use super::programs::LoadedObject;

const BUCKETS: usize = SIZE_BOUNDS.len();

/// This instance's kernel hits for one label at one address.
#[derive(Clone, Debug)]
pub struct HitCounts {
    pub label: u32,
    pub address: IpAddr,
    pub hits: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// How many messages fell in each bucket of [`SIZE_BOUNDS`]. The counts are not cumulative.
    pub request_buckets: [u64; BUCKETS],
    pub response_buckets: [u64; BUCKETS],
}

pub struct Statistics {
    outcomes: PerCpuArray<MapData, u64>,
    hit_totals: Mutex<HashMap<MapData, u64, [u64; size_of::<HitTotals>() / 8]>>,
}

impl Statistics {
    pub fn new(object: &mut LoadedObject) -> Result<Self> {
        Ok(Self {
            outcomes: object.take_map("OUTCOMES")?.try_into()?,
            hit_totals: Mutex::new(object.take_map("HIT_TOTALS")?.try_into()?),
        })
    }

    pub fn outcomes(&self) -> Vec<(Outcome, u64)> {
        let total = |outcome| Some(self.outcomes.get(&(outcome as u32), 0).ok()?.iter().sum());
        Outcome::ALL
            .iter()
            .filter_map(|&outcome| Some((outcome, total(outcome)?)))
            .collect()
    }

    pub fn remove_hit_counts(&self, control: &ControlBlock, unwanted: &HashSet<(u32, IpAddr)>) {
        let mut table = self.hit_totals.lock();
        let keys: Vec<u64> = table.keys().map_while(Result::ok).collect();
        for key in keys {
            let HitKey { label, address, .. } = bytemuck::cast(key);
            let address = control.last_address(address.into());
            if address.is_some_and(|address| unwanted.contains(&(label, address))) {
                let _ = table.remove(&key);
            }
        }
    }

    pub fn hit_counts(&self, control: &ControlBlock) -> Vec<HitCounts> {
        let mut totals = BTreeMap::<_, [u64; 16]>::new();
        for (key, of_one_cpu) in self.hit_totals.lock().iter().map_while(Result::ok) {
            let HitKey { label, address, .. } = bytemuck::cast(key);
            let sums = totals.entry((label, address)).or_default();
            for (sum, part) in sums.iter_mut().zip(of_one_cpu) {
                *sum += part;
            }
        }
        let counts = totals.into_iter().filter_map(|((label, address), sums)| {
            let HitTotals {
                requests: [request_buckets @ .., request_bytes],
                responses: [response_buckets @ .., response_bytes],
            } = bytemuck::cast(sums);
            Some(HitCounts {
                label,
                address: control.last_address(address.into())?,
                hits: request_buckets.iter().sum(),
                request_bytes,
                response_bytes,
                request_buckets,
                response_buckets,
            })
        });
        counts.collect()
    }
}
