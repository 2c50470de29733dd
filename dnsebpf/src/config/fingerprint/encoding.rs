//! How values become the bytes that a fingerprint is computed from.
//!
//! A digest is the first eight bytes of the SHA-256 of an encoding, read as a big-endian number.
//! None of these rules may change:
//!
//! | Value | Encoding |
//! |---|---|
//! | Integer | Little-endian, in its own width. A `usize` takes eight bytes |
//! | `bool` | One byte, 0 or 1 |
//! | Text | Its UTF-8, then the byte 0xff |
//! | List, map | The number of items as a `u64`, then each item, or each key and value |
//! | Struct, tuple | Each field in turn |
//! | Enum, `Option` | The variant's number as a `u64`, then its fields. `None` is 0 and `Some` is 1 |
//!
//! Addresses, durations, ranges and paths are described where they are implemented below.
//!
//! # Changing a configuration type
//!
//! - A new variant takes the next unused number.
//! - A new field goes through [`Encoder::put_added`], or the `added` list of [`encode_struct!`].
//!   Blocks that leave it at its default then keep their fingerprint.
//! - A field that is removed leaves the encoding of its default value in its place.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};
use std::time::Duration;

use ipnet::{IpNet, Ipv6Net};
use sha2::{Digest, Sha256};

pub(super) trait Encode {
    fn encode(&self, out: &mut Encoder);
}

#[derive(Default)]
pub(super) struct Encoder {
    digest: Sha256,
    /// How many bytes `digest` has been given.
    length: usize,
    /// What [`Self::put_added`] wrote. It follows all other bytes, so that it cannot be mistaken
    /// for the start of the next field.
    additions: Vec<(usize, String, u64)>,
}

impl Encoder {
    pub fn put(&mut self, value: &(impl Encode + ?Sized)) -> &mut Self {
        value.encode(self);
        self
    }

    /// Starts an enum's variant. Its fields follow.
    pub fn variant(&mut self, number: u64) -> &mut Self {
        self.put(&number)
    }

    /// Encodes a field that release 0.1.0 did not have, unless its value is `default`.
    ///
    /// `default` must be the value with which the daemon behaves as it did without the field.
    /// `name` is part of the encoding, so it must stay the same if the field is renamed.
    pub fn put_added<T: Encode + PartialEq>(&mut self, name: &str, value: &T, default: &T) {
        if value == default {
            return;
        }
        // The position tells which of a list's items the field belongs to.
        let addition = (self.length, name.into(), digest(value));
        self.additions.push(addition);
    }

    pub fn finish(mut self) -> u64 {
        for (position, name, value) in std::mem::take(&mut self.additions) {
            self.put(&position).put(&name).put(&value);
        }
        let sum = self.digest.finalize();
        u64::from_be_bytes(std::array::from_fn(|index| sum[index]))
    }

    fn put_raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.digest.update(bytes);
        self.length += bytes.len();
        self
    }
}

pub(super) fn digest(value: &impl Encode) -> u64 {
    let mut out = Encoder::default();
    out.put(value);
    out.finish()
}

/// Implements [`Encode`] for a struct. Its fields are encoded in the order of this list, whatever
/// their order in the struct, and leaving one out does not compile.
///
/// ```text
/// encode_struct!(Chaos { version, authors, hostname } added { "contact": contact = None });
/// ```
macro_rules! encode_struct {
    ($type:ty { $($field:ident),* $(,)? }
     $(added { $($name:literal: $added:ident = $default:expr),* $(,)? })?) => {
        impl Encode for $type {
            fn encode(&self, out: &mut Encoder) {
                let Self { $($field,)* $($($added,)*)? } = self;
                $(out.put($field);)*
                $($(out.put_added($name, $added, &$default);)*)?
            }
        }
    };
}

/// Implements [`Encode`] for an enum whose variants have no fields, given each variant's number.
macro_rules! encode_enum {
    ($type:ty { $($variant:ident = $number:literal),* $(,)? }) => {
        impl Encode for $type {
            fn encode(&self, out: &mut Encoder) {
                out.variant(match *self {
                    $(Self::$variant => $number,)*
                });
            }
        }
    };
}

pub(super) use {encode_enum, encode_struct};

macro_rules! encode_integers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Encoder) {
                out.put_raw(&self.to_le_bytes());
            }
        }
    )*};
}

encode_integers!(u8, u16, u32, u64);

impl Encode for usize {
    fn encode(&self, out: &mut Encoder) {
        out.put(&(*self as u64));
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut Encoder) {
        out.put(&u8::from(*self));
    }
}

impl Encode for str {
    fn encode(&self, out: &mut Encoder) {
        // UTF-8 never contains this byte, so it marks the end.
        out.put_raw(self.as_bytes()).put_raw(&[0xff]);
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Encoder) {
        out.put(self.as_str());
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.len());
        for item in self {
            out.put(item);
        }
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Encoder) {
        out.put(self.as_slice());
    }
}

impl<K: Encode, V: Encode> Encode for BTreeMap<K, V> {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.len());
        for (key, value) in self {
            out.put(key).put(value);
        }
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Encoder) {
        match self {
            None => out.variant(0),
            Some(value) => out.variant(1).put(value),
        };
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.0).put(&self.1);
    }
}

/// Whole seconds as a `u64`, then nanoseconds as a `u32`.
impl Encode for Duration {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.as_secs()).put(&self.subsec_nanos());
    }
}

/// Both ends, then a zero byte.
impl Encode for RangeInclusive<u32> {
    fn encode(&self, out: &mut Encoder) {
        out.put(self.start()).put(self.end()).put(&0_u8);
    }
}

/// The components with nothing between them, then a `u64` that mixes their lengths. A leading `/`
/// is not encoded.
impl Encode for PathBuf {
    fn encode(&self, out: &mut Encoder) {
        let mut lengths = 0_u64;
        for component in self.components().filter(|part| *part != Component::RootDir) {
            let name = component.as_os_str().as_bytes();
            out.put_raw(name);
            lengths = lengths.wrapping_add(name.len() as u64).rotate_right(2);
        }
        out.put(&lengths);
    }
}

/// Four bytes in network order.
impl Encode for Ipv4Addr {
    fn encode(&self, out: &mut Encoder) {
        out.put_raw(&self.octets());
    }
}

/// Sixteen bytes in network order.
impl Encode for Ipv6Addr {
    fn encode(&self, out: &mut Encoder) {
        out.put_raw(&self.octets());
    }
}

impl Encode for IpAddr {
    fn encode(&self, out: &mut Encoder) {
        match self {
            Self::V4(ip) => out.variant(0).put(ip),
            Self::V6(ip) => out.variant(1).put(ip),
        };
    }
}

impl Encode for SocketAddr {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.ip()).put(&self.port());
        if let Self::V6(address) = self {
            out.put(&address.flowinfo()).put(&address.scope_id());
        }
    }
}

impl Encode for IpNet {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.addr()).put(&self.prefix_len());
    }
}

impl Encode for Ipv6Net {
    fn encode(&self, out: &mut Encoder) {
        out.put(&self.addr()).put(&self.prefix_len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Released {
        port: u16,
    }

    struct Later {
        port: u16,
        retries: u8,
        weight: u8,
    }

    encode_struct!(Released { port });
    encode_struct!(Later { port } added { "retries": retries = 3, "weight": weight = 3 });

    fn later(retries: u8, weight: u8) -> Later {
        Later {
            port: 53,
            retries,
            weight,
        }
    }

    #[test]
    fn added_fields_at_their_defaults_keep_the_digest() {
        let released = vec![Released { port: 53 }, Released { port: 53 }];
        assert_eq!(digest(&vec![later(3, 3), later(3, 3)]), digest(&released));
    }

    #[test]
    fn the_name_value_and_owner_of_an_added_field_all_count() {
        let lists = [
            [later(3, 3), later(3, 3)],
            [later(4, 3), later(3, 3)],
            [later(5, 3), later(3, 3)],
            [later(3, 4), later(3, 3)],
            [later(3, 3), later(4, 3)],
        ];
        let digests = lists.map(|list| digest(&Vec::from(list)));
        assert_eq!(
            std::collections::BTreeSet::from(digests).len(),
            digests.len()
        );
    }
}
