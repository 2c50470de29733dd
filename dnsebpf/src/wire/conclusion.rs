//! Whether an answer settles its question.

use smallvec::SmallVec;

use super::name::{NameBytes, suffixes};
use super::reader::{POINTER, Reader};
use super::{Answer, HEADER_LEN, Query, RecordSpan, RecordType, ResponseCode, Section};

/// The question's name, as the owner of a record.
const QUESTION_NAME: [u8; 2] = [POINTER, HEADER_LEN as u8];
/// Resolvers give up on shorter chains than this. It also ends a loop.
const MAX_ALIASES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conclusion {
    /// The name has records of the asked type, itself or through its CNAMEs.
    Data,
    /// NXDOMAIN or NODATA, with the MINIMUM field of the SOA record that vouches for it.
    Denial { minimum: u32 },
}

impl Answer {
    /// `None` for a failure, a referral, and whatever else has neither the asked records nor an SOA
    /// that denies them.
    pub(crate) fn conclusion(&self, query: &Query) -> Option<Conclusion> {
        match self.rcode {
            ResponseCode::NoError if self.has_data(query) => Some(Conclusion::Data),
            ResponseCode::NoError | ResponseCode::NXDomain => {
                let soa = self.records().find(|record| {
                    (record.section, record.rtype) == (Section::Authority, RecordType::SOA)
                })?;
                if self.rcode == ResponseCode::NoError && self.leaves_zone_of(&soa, query) {
                    return None;
                }
                let minimum = u32::from_be_bytes(*self.body[soa.data].last_chunk()?);
                Some(Conclusion::Denial { minimum })
            }
            _ => None,
        }
    }

    fn answers(&self) -> impl Iterator<Item = RecordSpan> {
        self.records().take(self.counts[0].into())
    }

    fn has_data(&self, query: &Query) -> bool {
        let is_asked =
            |record: &RecordSpan| record.rtype == query.qtype || query.qtype == RecordType::ANY;
        match self.answers().find(is_asked) {
            None => return false,
            Some(first) if self.body[first.owner.clone()] == QUESTION_NAME => return true,
            Some(_) => {}
        }
        let names = Names::of(self, query);
        let chain = self.chain(query, &names);
        let mut asked = self.answers().filter(is_asked);
        asked.any(|record| chain.contains(&names.at(record.owner.start)))
    }

    /// Whether the CNAMEs end outside the SOA's zone. The server then stopped following them, and
    /// its SOA says nothing of the last name (RFC 2308, section 2.2).
    fn leaves_zone_of(&self, soa: &RecordSpan, query: &Query) -> bool {
        if self.counts[0] == 0 {
            return false;
        }
        let names = Names::of(self, query);
        let zone = names.at(soa.owner.start);
        match &self.chain(query, &names)[..] {
            [_, .., last] => !suffixes(last).any(|suffix| *suffix == zone[..]),
            _ => false,
        }
    }

    /// The question's name, and then each name that the CNAMEs lead to.
    ///
    /// A DNAME needs no care, since it comes with the CNAME that it stands for (RFC 6672, section 3.1).
    fn chain(&self, query: &Query, names: &Names) -> SmallVec<[NameBytes; 4]> {
        let aliases: SmallVec<[(NameBytes, usize); 4]> = (self.answers())
            .filter(|record| record.rtype == RecordType::CNAME)
            .map(|record| (names.at(record.owner.start), record.data.start))
            .collect();
        let target = |name: &NameBytes| {
            let (_, target) = aliases.iter().find(|(owner, _)| owner == name)?;
            Some(names.at(*target))
        };
        std::iter::successors(Some(query.name().as_wire().into()), target)
            .take(1 + MAX_ALIASES)
            .collect()
    }
}

/// Expands the compressed names in an answer's body.
pub(super) struct Names {
    message: Vec<u8>,
    body_offset: usize,
}

impl Names {
    pub fn of(answer: &Answer, query: &Query) -> Self {
        Self {
            message: answer.to_message(query),
            body_offset: query.question_end(),
        }
    }

    /// The name at this offset in the body, in lower case. It is empty if it cannot be read.
    pub fn at(&self, offset: usize) -> NameBytes {
        let mut reader = Reader::at(&self.message, self.body_offset + offset);
        let mut name = reader.name().unwrap_or_default();
        name.make_ascii_lowercase();
        name
    }
}
