//! Indexing that both the compiler and every kernel's verifier can prove in bounds.
//!
//! Older verifiers lose a value's range when it is spilled to the stack or compared in another
//! register. A mask right before the access is the one proof that they all follow.

use core::hint::black_box;

/// Returns `value & MASK`, with a mask that the optimiser cannot drop as redundant.
#[inline(always)]
pub fn masked<const MASK: usize>(value: usize) -> usize {
    black_box(value) & MASK
}

/// Iterates over `0..count`, for at most `MAX` steps.
///
/// A plain range compiles to a test for inequality, from which older verifiers cannot tell that the
/// loop ends. This form also keeps the compiler from turning a loop into a byte-wise `memcpy`.
#[inline(always)]
pub(crate) fn up_to<const MAX: usize>(count: &usize) -> impl Iterator<Item = usize> {
    let count = black_box(count);
    (0..MAX).take_while(move |&index| {
        // The compiler must assume that this changes the count.
        reload_all();
        index < *count
    })
}

/// Makes the compiler read `memory` again, instead of keeping its values in registers.
///
/// The verifier does not track values in a map, so it then sees the many paths out of a loop as
/// one. This only saves the verifier work: it does not synchronise with other CPUs.
#[inline(always)]
pub fn reload<T>(memory: &T) {
    black_box(memory);
}

/// As [`reload`], for all memory whose address the compiler already considers known to others. That
/// includes every map's values. Unlike `reload`, this compiles to no instruction.
#[inline(always)]
pub(crate) fn reload_all() {
    black_box(());
}

/// Returns the `LEN` bytes at `offset & MASK`.
#[inline(always)]
pub(crate) fn window<const MASK: usize, const LEN: usize>(bytes: &[u8], offset: usize) -> &[u8] {
    let offset = masked::<MASK>(offset);
    &bytes[offset..offset + LEN]
}

#[inline(always)]
pub(crate) fn window_mut<const MASK: usize, const LEN: usize>(
    bytes: &mut [u8],
    offset: usize,
) -> &mut [u8] {
    let offset = masked::<MASK>(offset);
    &mut bytes[offset..offset + LEN]
}

#[inline(always)]
pub(crate) fn get<const LEN: usize>(bytes: &[u8], at: usize) -> [u8; LEN] {
    let mut value = [0; LEN];
    value.copy_from_slice(&bytes[at..at + LEN]);
    value
}

#[inline(always)]
pub(crate) fn put<const LEN: usize>(bytes: &mut [u8], at: usize, value: [u8; LEN]) {
    bytes[at..at + LEN].copy_from_slice(&value);
}

#[inline(always)]
pub(crate) fn get_be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(get(bytes, at))
}

#[inline(always)]
pub(crate) fn put_be16(bytes: &mut [u8], at: usize, value: u16) {
    put(bytes, at, value.to_be_bytes());
}

#[inline(always)]
pub(crate) fn get_word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(get(bytes, at))
}

#[inline(always)]
pub(crate) fn put_word(bytes: &mut [u8], at: usize, value: u64) {
    put(bytes, at, value.to_le_bytes());
}
