//! How queries are classed for metrics and logs, and the number that stands for those classes in
//! the kernel's counters.

use crate::cache::{Kind, Source};
use crate::wire::{RecordType, ResponseCode};

/// The classes of the `log` directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseClass {
    Success,
    Denial,
    Error,
}

impl ResponseClass {
    pub fn of(rcode: ResponseCode, kind: Kind) -> Self {
        match (rcode, kind) {
            (ResponseCode::NoError, Kind::Success) => Self::Success,
            (ResponseCode::NoError | ResponseCode::NXDomain, _) => Self::Denial,
            _ => Self::Error,
        }
    }
}

/// One of the values that CoreDNS gives the `type` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryType(usize);

impl QueryType {
    const NAMED: [RecordType; 19] = {
        use RecordType::*;
        [
            A, AAAA, ANY, AXFR, CNAME, DNSKEY, DS, HTTPS, IXFR, MX, NS, NSEC, NSEC3, PTR, RRSIG,
            SOA, SRV, SVCB, TXT,
        ]
    };
    pub const COUNT: usize = Self::NAMED.len() + 1;

    pub fn of(qtype: RecordType) -> Self {
        let named = Self::NAMED.iter().position(|&named| named == qtype);
        Self(named.unwrap_or(Self::NAMED.len()))
    }

    /// A number below [`Self::COUNT`].
    pub fn index(self) -> usize {
        self.0
    }

    pub fn name(self) -> &'static str {
        Self::NAMED
            .get(self.0)
            .map_or("other", |&named| named.into())
    }
}

/// A set of [`QueryType`]s.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueryTypes(u32);

impl QueryTypes {
    pub fn of(qtype: RecordType) -> Self {
        Self(1 << QueryType::of(qtype).0)
    }

    pub fn extend(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let present = (0..QueryType::COUNT).filter(move |index| self.0 >> index & 1 == 1);
        present.map(|index| QueryType(index).name())
    }
}

/// All that the metrics need to know about a hit, beside the address that was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HitLabel {
    pub zone_id: u32,
    pub qtype: QueryType,
    pub rcode: ResponseCode,
    pub dnssec_ok: bool,
    pub kind: Kind,
    pub source: Source,
}

impl HitLabel {
    /// The highest zone ID, which marks the hits of cluster DNS's own pods.
    pub const CLUSTER_DNS_ZONE: u32 = (1 << 19) - 1;

    pub(crate) fn pack(self) -> u32 {
        self.zone_id << 13
            | (self.qtype.0 as u32) << 8
            | u32::from(self.rcode.low()) << 4
            | u32::from(self.dnssec_ok) << 3
            | (self.kind as u32) << 2
            | self.source as u32
    }

    pub fn unpack(label: u32) -> Self {
        let field = |shift: u32, bits: u32| (label >> shift & ((1 << bits) - 1)) as usize;
        Self {
            zone_id: label >> 13,
            qtype: QueryType(field(8, 5).min(QueryType::COUNT - 1)),
            rcode: (field(4, 4) as u16).into(),
            dnssec_ok: field(3, 1) == 1,
            kind: Kind::ALL[field(2, 1)],
            source: Source::ALL[field(0, 2)],
        }
    }

    pub fn class(self) -> ResponseClass {
        ResponseClass::of(self.rcode, self.kind)
    }
}
