//! The Internet checksum (RFC 1071), over little-endian words.

use crate::Address;

/// A word's share of a sum. Millions of them can be added before a carry is lost.
#[inline(always)]
pub const fn of_word(word: u64) -> u64 {
    (word >> 32) + (word & 0xffff_ffff)
}

#[inline(always)]
pub const fn fold(sum: u64) -> u16 {
    let sum = of_word(sum);
    let sum = (sum >> 16) + (sum & 0xffff);
    let sum = (sum >> 16) + (sum & 0xffff);
    ((sum >> 16) + (sum & 0xffff)) as u16
}

/// What replacing one address by another of its family adds to a sum.
#[inline(always)]
pub const fn difference(old: Address, new: Address) -> u16 {
    fold(of_word(!old.0[0]) + of_word(!old.0[1]) + of_word(new.0[0]) + of_word(new.0[1]))
}
