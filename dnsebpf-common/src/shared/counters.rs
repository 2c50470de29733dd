//! Counters that the programs write and the daemon reads.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::statistics::increments;

/// Adds to a counter by a load and a store, which cost far less than an atomic addition.
///
/// If two CPUs add at once, one addition may be lost. So each CPU has its own counters wherever
/// the count must be exact.
#[inline(always)]
pub fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// The shared form of [`crate::HitTotals`].
#[repr(C)]
#[derive(Default)]
pub struct SharedHitTotals {
    pub(crate) requests: [AtomicU64; 8],
    pub(crate) responses: [AtomicU64; 8],
}

impl SharedHitTotals {
    #[inline(always)]
    pub fn record(&self, request_len: u16, response_len: u16) {
        observe(&self.requests, request_len);
        observe(&self.responses, response_len);
    }
}

#[inline(always)]
fn observe(histogram: &[AtomicU64; 8], len: u16) {
    for (index, amount) in increments(len) {
        add(&histogram[index], amount);
    }
}
