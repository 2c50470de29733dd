//! What an answer tells a client, without the parts that vary from one reply to the next.

use std::fmt;

use hickory_proto::rr::Record;
use serde::{Deserialize, Serialize};

use crate::wire::{Answer, Query, RecordType, rcode_name, type_name};

/// Two answers that differ only in order, TTLs, the case of names, signatures or their other
/// sections have equal summaries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub rcode: String,
    /// The answer section, sorted, as `TYPE DATA`. A record of another name starts with that name.
    pub records: Vec<String>,
}

impl Summary {
    pub fn of(query: &Query, answer: &Answer) -> Self {
        let mut records: Vec<String> = match answer.sections(query) {
            Ok(sections) => (sections.answers.iter())
                .filter(|record| record.record_type() != RecordType::RRSIG)
                .map(|record| describe(query, record))
                .collect(),
            Err(_) => vec!["(records that cannot be shown)".to_owned()],
        };
        records.sort();
        records.dedup();
        Self {
            rcode: rcode_name(answer.rcode).into_owned(),
            records,
        }
    }
}

fn describe(query: &Query, record: &Record) -> String {
    let rtype = record.record_type();
    let mut data = record.data.to_string();
    if is_case_insensitive(rtype) {
        data.make_ascii_lowercase();
    }
    let text = format!("{} {data}", type_name(rtype));
    if record.name == query.name().to_hickory() {
        text
    } else {
        format!("{} {text}", record.name.to_lowercase().to_ascii())
    }
}

/// Whether the only letters in the type's data are those of names.
fn is_case_insensitive(rtype: RecordType) -> bool {
    use RecordType::{CNAME, MX, NS, PTR, SOA, SRV};
    matches!(rtype, CNAME | MX | NS | PTR | SOA | SRV)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rcode.as_str(), self.records.join(", ")) {
            ("NOERROR", records) if records.is_empty() => f.write_str("NOERROR, no records"),
            ("NOERROR", records) => f.write_str(&records),
            (rcode, records) if records.is_empty() => f.write_str(rcode),
            (rcode, records) => write!(f, "{rcode}, {records}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::once;

    use hickory_proto::rr::rdata::{CNAME, TXT};
    use hickory_proto::rr::{Name, RData};

    use super::*;
    use crate::wire::{Flags, ResponseCode, Sections};

    fn summary(rcode: ResponseCode, records: &[(&str, u32, RData)]) -> Summary {
        let query = Query::new("www.test".parse().unwrap(), RecordType::A);
        let answers = records.iter().map(|(owner, ttl, data)| {
            Record::from_rdata(Name::from_ascii(owner).unwrap(), *ttl, data.clone())
        });
        let sections = Sections {
            answers: answers.collect(),
            ..Sections::default()
        };
        let answer = Answer::from_sections(&query, Flags::NONE, rcode, sections).unwrap();
        Summary::of(&query, &answer)
    }

    fn address(last: u8) -> RData {
        std::net::IpAddr::from([192, 0, 2, last]).into()
    }

    fn alias(target: &str) -> RData {
        RData::CNAME(CNAME(Name::from_ascii(target).unwrap()))
    }

    #[test]
    fn order_ttls_and_the_case_of_names_do_not_count() {
        let first = [
            ("www.test.", 30, alias("Edge.test.")),
            ("Edge.test.", 30, address(1)),
            ("Edge.test.", 30, address(2)),
        ];
        let second = [
            ("WWW.test.", 4, alias("edge.test.")),
            ("edge.test.", 4, address(2)),
            ("edge.test.", 4, address(1)),
        ];
        let first = summary(ResponseCode::NoError, &first);
        assert_eq!(first, summary(ResponseCode::NoError, &second));
        assert_eq!(
            first.to_string(),
            "CNAME edge.test., edge.test. A 192.0.2.1, edge.test. A 192.0.2.2"
        );
    }

    #[test]
    fn codes_addresses_and_text_count() {
        let text = |text: &str| RData::TXT(TXT::try_new(once(text.as_bytes())).unwrap());
        let of_one = |data| summary(ResponseCode::NoError, &[("www.test.", 30, data)]);
        assert_ne!(of_one(address(1)), of_one(address(2)));
        assert_ne!(of_one(text("a")), of_one(text("A")));
        let [no_data, no_name] =
            [ResponseCode::NoError, ResponseCode::NXDomain].map(|rcode| summary(rcode, &[]));
        assert_eq!(no_data.to_string(), "NOERROR, no records");
        assert_eq!(no_name.to_string(), "NXDOMAIN");
    }
}
