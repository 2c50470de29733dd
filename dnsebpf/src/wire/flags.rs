//! The flags word of the DNS header, which also holds the opcode and the rcode.

use std::fmt;
use std::ops::BitOr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u16);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const QR: Self = Self(0x8000);
    pub const OPCODE: Self = Self(0x7800);
    pub const AA: Self = Self(0x0400);
    pub const TC: Self = Self(0x0200);
    pub const RD: Self = Self(0x0100);
    pub const RA: Self = Self(0x0080);
    pub const AD: Self = Self(0x0020);
    pub const CD: Self = Self(0x0010);
    pub const RCODE: Self = Self(0x000f);

    /// Whether any of `bits` is set.
    pub fn has(self, bits: Self) -> bool {
        self.0 & bits.0 != 0
    }

    pub fn only(self, bits: Self) -> Self {
        Self(self.0 & bits.0)
    }

    pub fn without(self, bits: Self) -> Self {
        Self(self.0 & !bits.0)
    }

    pub fn opcode(self) -> u8 {
        (self.only(Self::OPCODE).0 >> 11) as u8
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Formats the flags as CoreDNS logs them, such as `qr,aa,rd`.
impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [
            (Self::QR, "qr"),
            (Self::AA, "aa"),
            (Self::TC, "tc"),
            (Self::RD, "rd"),
            (Self::RA, "ra"),
            (Self::AD, "ad"),
            (Self::CD, "cd"),
        ];
        let mut separator = "";
        for (_, name) in names.iter().filter(|(bit, _)| self.has(*bit)) {
            write!(f, "{separator}{name}")?;
            separator = ",";
        }
        Ok(())
    }
}
