//! Totals of kernel hits, in the shape that CoreDNS's size histograms need.

use bytemuck::{Pod, Zeroable};

use crate::bounded::masked;

/// The upper bounds of the size buckets, in bytes. No hit is larger than the last.
pub const SIZE_BOUNDS: [u16; 7] = [100, 200, 300, 400, 511, 1023, 2047];

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct HitKey {
    pub label: u32,
    /// The index of the steered address that was asked.
    pub address: u16,
    /// Each CPU has its own entries, so counting needs no atomic addition. A per-CPU map would do
    /// that too, but every entry in it takes room on all CPUs.
    pub cpu: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HitTotals {
    /// A count for each of [`SIZE_BOUNDS`], and then the sum of the sizes.
    pub requests: [u64; 8],
    pub responses: [u64; 8],
}

impl HitTotals {
    #[inline(always)]
    pub fn record(&mut self, request_len: u16, response_len: u16) {
        observe(&mut self.requests, request_len);
        observe(&mut self.responses, response_len);
    }
}

#[inline(always)]
fn observe(histogram: &mut [u64; 8], len: u16) {
    for (index, amount) in increments(len) {
        histogram[index] += amount;
    }
}

/// Returns the elements of a histogram that a message of `len` bytes adds to, and how much it adds.
#[inline(always)]
pub(crate) fn increments(len: u16) -> [(usize, u64); 2] {
    let len = usize::from(len);
    let bucket = if len <= 400 {
        len.saturating_sub(1) / 100
    } else {
        4 + (len >> 9)
    };
    [(masked::<7>(bucket), 1), (SIZE_BOUNDS.len(), len as u64)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_lands_in_the_first_bucket_that_holds_it() {
        for len in 1..=crate::MAX_REPLY_LEN as u16 {
            let mut histogram = [0; 8];
            observe(&mut histogram, len);
            let bucket = SIZE_BOUNDS.iter().position(|&bound| len <= bound).unwrap();
            assert_eq!(
                (histogram[bucket], histogram[7]),
                (1, len.into()),
                "{len} bytes"
            );
        }
    }
}
