//! The cache's key.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use dnsebpf_common::Key;
use smallvec::SmallVec;

use crate::wire::{Edns, Flags, Name, Query, RecordType};

const DNSSEC_OK: u8 = 1;
const CHECKING_DISABLED: u8 = 2;

/// What a query of our own advertises: the size that avoids fragmentation.
const OWN_UDP_SIZE: u16 = 1232;

/// The whole lower-cased name, the type, DO and CD. The class is always IN.
#[derive(Debug, PartialEq, Eq)]
pub struct Question {
    /// Of the other fields. Pods choose names, so it is a keyed SipHash, and it is worked out once.
    hash: u32,
    /// Most names fit inline, which saves an allocation for each entry and each look-up.
    name: SmallVec<[u8; 48]>,
    qtype: u16,
    bits: u8,
}

impl Question {
    pub fn of(query: &Query) -> Self {
        Self::from_key(&Key {
            name: query.name().as_wire(),
            qtype: query.qtype.into(),
            dnssec_ok: query.dnssec_ok(),
            checking_disabled: query.flags.has(Flags::CD),
            scope: 0,
        })
    }

    pub fn from_key(key: &Key) -> Self {
        static HASHING: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let bits = u8::from(key.dnssec_ok) * DNSSEC_OK
            + u8::from(key.checking_disabled) * CHECKING_DISABLED;
        let mut hasher = HASHING.build_hasher();
        hasher.write(key.name);
        hasher.write_u32(u32::from(key.qtype) << 8 | u32::from(bits));
        Self {
            hash: hasher.finish() as u32,
            name: SmallVec::from_slice(key.name),
            qtype: key.qtype,
            bits,
        }
    }

    pub fn key(&self, scope: u8) -> Key<'_> {
        Key {
            name: &self.name,
            qtype: self.qtype,
            dnssec_ok: self.dnssec_ok(),
            checking_disabled: self.checking_disabled(),
            scope,
        }
    }

    /// A recursive query that asks this.
    pub fn to_query(&self) -> Query {
        let mut query = Query::new(self.name(), self.qtype());
        query.edns = Some(Edns::new(OWN_UDP_SIZE, self.dnssec_ok()));
        if self.checking_disabled() {
            query.flags = query.flags | Flags::CD;
        }
        query
    }

    pub fn name(&self) -> Name {
        Name::from_wire(&self.name).unwrap_or_else(|_| Name::root())
    }

    pub fn qtype(&self) -> RecordType {
        self.qtype.into()
    }

    pub fn dnssec_ok(&self) -> bool {
        self.bits & DNSSEC_OK != 0
    }

    pub fn checking_disabled(&self) -> bool {
        self.bits & CHECKING_DISABLED != 0
    }

    pub(super) fn name_len(&self) -> usize {
        self.name.len()
    }
}

/// `SmallVec`'s own copies one byte at a time.
impl Clone for Question {
    fn clone(&self) -> Self {
        Self {
            name: SmallVec::from_slice(&self.name),
            ..*self
        }
    }
}

impl Hash for Question {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}
