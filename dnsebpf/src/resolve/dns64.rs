//! `dns64`: makes AAAA records from A records (RFC 6147).

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::RData;
use ipnet::Ipv6Net;

use super::tracer::Action;
use super::{BoxFuture, Handler, Next, Request, Response};
use crate::config;
use crate::wire::{Answer, DNSClass, Flags, Query, RecordType, ResponseCode, Section, WireError};

/// The longest TTL of a made-up record when the denial has no SOA (section 5.1.7).
const DEFAULT_TTL: u32 = 600;
/// The octet of an address that must stay zero (RFC 6052, section 2.2).
const RESERVED_OCTET: usize = 8;

pub struct Dns64(pub config::Dns64);

impl Dns64 {
    fn translate(
        &self,
        query: &Query,
        denial: &Answer,
        mut answer: Answer,
    ) -> Result<Answer, WireError> {
        let soa = denial
            .records()
            .find(|record| record.rtype == RecordType::SOA);
        let longest = soa.map_or(DEFAULT_TTL, |soa| soa.ttl);
        let mut sections = answer.sections(query)?;
        sections
            .answers
            .retain(|record| record.record_type() != RecordType::RRSIG);
        for record in &mut sections.answers {
            if let RData::A(address) = record.data {
                record.data = embed(self.0.prefix, address.0).into();
                record.ttl = record.ttl.min(longest);
            }
        }
        answer.flags = answer.flags.without(Flags::AA | Flags::AD);
        answer.set_sections(query, sections)?;
        Ok(answer)
    }
}

impl Handler for Dns64 {
    fn name(&self) -> &'static str {
        "dns64"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            let original = next.run(request).await;
            let is_wanted =
                self.0.allow_ipv4 || request.client.address.ip().to_canonical().is_ipv6();
            // What was cut from a truncated answer may be real AAAA records.
            if !is_wanted
                || original.answer.is_truncated()
                || !self.must_see(request.query(), &original.answer)
            {
                return original;
            }
            request.trace(|| Action::of(self.name(), 0, "asks for A records to translate"));
            let mut query = request.query().clone();
            query.qtype = RecordType::A;
            let found = next.run(&request.with_query(query)).await;
            if found.answer.has_record(Section::Answer, RecordType::A) {
                return self
                    .translate(request.query(), &original.answer, found.answer)
                    .into();
            }
            // The denial would claim that the name has no address to translate (section 5.1.6).
            let has_failed = !found.is_definite() || found.answer.is_truncated();
            if has_failed && !(original.answer).has_record(Section::Answer, RecordType::AAAA) {
                return found;
            }
            original
        })
    }

    fn must_see(&self, query: &Query, answer: &Answer) -> bool {
        // A client that validates for itself would reject made-up records (section 5.5).
        let validates = query.dnssec_ok() && query.flags.has(Flags::CD);
        (query.qtype, query.qclass) == (RecordType::AAAA, DNSClass::IN)
            && !validates
            && answer.rcode != ResponseCode::NXDomain
            && (self.0.translate_all || !answer.has_record(Section::Answer, RecordType::AAAA))
    }
}

fn embed(prefix: Ipv6Net, address: Ipv4Addr) -> Ipv6Addr {
    let mut octets = prefix.addr().octets();
    let places = (usize::from(prefix.prefix_len() / 8)..octets.len())
        .filter(|&place| place != RESERVED_OCTET);
    for (place, octet) in places.zip(address.octets()) {
        octets[place] = octet;
    }
    octets.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table in RFC 6052, section 2.4.
    #[test]
    fn addresses_are_embedded_around_the_reserved_octet() {
        for (prefix, expected) in [
            ("2001:db8::/32", "2001:db8:c000:221::"),
            ("2001:db8:100::/40", "2001:db8:1c0:2:21::"),
            ("2001:db8:122::/48", "2001:db8:122:c000:2:2100::"),
            ("2001:db8:122:300::/56", "2001:db8:122:3c0:0:221::"),
            ("2001:db8:122:344::/64", "2001:db8:122:344:c0:2:2100:0"),
            ("2001:db8:122:344::/96", "2001:db8:122:344::c000:221"),
        ] {
            assert_eq!(
                embed(prefix.parse().unwrap(), Ipv4Addr::new(192, 0, 2, 33)).to_string(),
                expected
            );
        }
    }
}
