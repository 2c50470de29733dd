//! The Internet checksum (RFC 1071), over little-endian words.

use crate::Address;

/// Returns what a word adds to a sum. Millions of these can be added before a carry is lost.
#[inline(always)]
pub const fn of_word(word: u64) -> u64 {
    (word >> 32) + (word & 0xffff_ffff)
}

/// Reduces a sum to 16 bits by adding its carries back in.
#[inline(always)]
pub const fn fold(sum: u64) -> u16 {
    let sum = of_word(sum);
    let sum = (sum >> 16) + (sum & 0xffff);
    let sum = (sum >> 16) + (sum & 0xffff);
    ((sum >> 16) + (sum & 0xffff)) as u16
}

/// Returns what is added to a sum when one address is replaced by another of its family.
#[inline(always)]
pub const fn difference(old: Address, new: Address) -> u16 {
    fold(of_word(!old.0[0]) + of_word(!old.0[1]) + of_word(new.0[0]) + of_word(new.0[1]))
}
