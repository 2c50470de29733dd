//! Whether an answer is cached, and for how long.

use super::{Kind, SECOND, nanos};
use crate::config;
use crate::wire::conclusion::Conclusion;
use crate::wire::{Answer, Query, RecordType, ResponseCode};

/// The TTL of an answer that gives no TTL to go by, and the longest of one that settles nothing.
pub const FALLBACK_TTL: u32 = 5;

/// Where the expiration time lies in an RRSIG's data (RFC 4034, section 3.1).
const RRSIG_EXPIRATION: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub kind: Kind,
    /// The TTL that every record is sent with, whether or not the answer is stored.
    pub ttl: u32,
    /// Zero if the answer is not stored.
    pub lifetime_ns: u64,
}

/// Decides an answer's TTL and how long it is stored.
///
/// `unix_time` is in seconds, and only serves to notice expired signatures.
pub fn judge(settings: &config::Cache, query: &Query, answer: &Answer, unix_time: u32) -> Verdict {
    let conclusion = answer.conclusion(query);
    let kind = Kind::of_conclusion(conclusion);
    let limits = match kind {
        Kind::Success => &settings.success,
        Kind::Denial => &settings.denial,
    };
    let shortest = answer.min_ttl().unwrap_or(FALLBACK_TTL);
    let ttl = match conclusion {
        Some(Conclusion::Data) => shortest.max(limits.min_ttl),
        // RFC 2308, section 5.
        Some(Conclusion::Denial { minimum }) => shortest.min(minimum).max(limits.min_ttl),
        // It may come of a passing fault, so no setting prolongs it.
        None => shortest.min(FALLBACK_TTL),
    };
    let ttl = ttl.min(limits.max_ttl);
    let storable = match answer.rcode {
        // RFC 2308 would store no NODATA without an SOA either. But CoreDNS gives one to every AAAA
        // query for an IPv4 name from `hosts` or an ExternalName, and those must not all be misses.
        ResponseCode::NoError | ResponseCode::ServFail | ResponseCode::NotImp => true,
        _ => conclusion.is_some(),
    };
    let is_flawed =
        answer.is_truncated() || query.dnssec_ok() && has_expired_signature(answer, unix_time);
    let storable = storable && !is_flawed && !limits.disabled.contains(query.name().as_wire());
    let lifetime_ns = if !storable {
        0
    } else if matches!(answer.rcode, ResponseCode::ServFail | ResponseCode::NotImp) {
        nanos(settings.servfail)
    } else {
        u64::from(ttl) * SECOND
    };
    Verdict {
        kind,
        ttl,
        lifetime_ns,
    }
}

fn has_expired_signature(answer: &Answer, unix_time: u32) -> bool {
    answer
        .records()
        .filter(|record| record.rtype == RecordType::RRSIG)
        .filter_map(|record| {
            answer.body()[record.data]
                .get(RRSIG_EXPIRATION..)?
                .first_chunk()
        })
        // Serial arithmetic, since the field wraps in 2106.
        .any(|&expiration| (u32::from_be_bytes(expiration).wrapping_sub(unix_time) as i32) < 0)
}
