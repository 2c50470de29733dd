//! Reading the programs' per-CPU counters.

use std::net::IpAddr;

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray, PerCpuHashMap};
use dnsebpf_common::{HitKey, HitTotals, Outcome, SIZE_BOUNDS};

use super::control::ControlBlock;
use super::programs::Loaded;

const BUCKETS: usize = SIZE_BOUNDS.len();

/// This instance's kernel hits for one label at one address.
#[derive(Clone, Debug)]
pub struct HitCounts {
    pub label: u32,
    pub address: IpAddr,
    pub hits: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// How many fell in each of [`SIZE_BOUNDS`] and in no smaller one.
    pub request_buckets: [u64; BUCKETS],
    pub response_buckets: [u64; BUCKETS],
}

pub struct Statistics {
    outcomes: PerCpuArray<MapData, u64>,
    hit_totals: PerCpuHashMap<MapData, u64, [u64; size_of::<HitTotals>() / 8]>,
}

impl Statistics {
    pub fn new(loaded: &mut Loaded) -> Result<Self> {
        Ok(Self {
            outcomes: loaded.take_map("OUTCOMES")?.try_into()?,
            hit_totals: loaded.take_map("HIT_TOTALS")?.try_into()?,
        })
    }

    pub fn outcomes(&self) -> Vec<(Outcome, u64)> {
        let total = |outcome| Some(self.outcomes.get(&(outcome as u32), 0).ok()?.iter().sum());
        Outcome::ALL
            .iter()
            .filter_map(|&outcome| Some((outcome, total(outcome)?)))
            .collect()
    }

    pub fn hit_counts(&self, control: &ControlBlock) -> Vec<HitCounts> {
        let entries = self.hit_totals.iter().map_while(Result::ok);
        let counts = entries.filter_map(|(key, per_cpu)| {
            let key: HitKey = bytemuck::cast(key);
            let sums: [u64; 16] =
                std::array::from_fn(|index| per_cpu.iter().map(|cpu| cpu[index]).sum());
            let HitTotals {
                requests: [request_buckets @ .., request_bytes],
                responses: [response_buckets @ .., response_bytes],
            } = bytemuck::cast(sums);
            Some(HitCounts {
                label: key.label,
                address: control.last_address(key.address as usize)?,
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
