//! What a reply keeps when not all of its records fit (RFC 2181, section 9).
//!
//! Compression pointers only lead backwards, so any first part of the records stands alone.

use std::collections::HashMap;

use super::conclusion::Names;
use super::{Answer, Query, RecordSpan, RecordType, Section};

pub(super) struct Kept<'a> {
    pub counts: [u16; 3],
    pub body: &'a [u8],
    /// A record that the client needs is missing.
    pub is_truncated: bool,
}

impl Answer {
    /// Leaves out optional records, in whole RRsets. If that is not enough, it keeps as many
    /// records as fit, since some clients never ask again over TCP.
    pub(super) fn fitting(&self, query: &Query, room: usize) -> Kept<'_> {
        if self.body.len() <= room {
            return Kept {
                counts: self.counts,
                body: &self.body,
                is_truncated: false,
            };
        }
        let fit = self.records().take_while(|record| record.data.end <= room);
        let fit = fit.count();
        let enough = self.without_optional_records(query, fit);
        let (mut counts, mut end) = ([0; 3], 0);
        for record in self.records().take(enough.unwrap_or(fit)) {
            counts[record.section as usize] += 1;
            end = record.data.end;
        }
        Kept {
            counts,
            body: &self.body[..end],
            is_truncated: enough.is_none(),
        }
    }

    /// How many of the first `fit` records to keep. `None` if the client needs more than those.
    fn without_optional_records(&self, query: &Query, fit: usize) -> Option<usize> {
        let answers = usize::from(self.counts[0]);
        // A referral needs its glue (RFC 9471). In other such replies, any record may be the point.
        if fit < answers || self.conclusion(query).is_none() {
            return None;
        }
        let others: Vec<RecordSpan> = self.records().skip(answers).collect();
        let kept = self.whole_sets(query, &others, fit - answers);
        (!others[kept..].iter().any(is_proof)).then_some(answers + kept)
    }

    /// The most of the first `fit` records that split no RRset, and part none from its signatures.
    fn whole_sets(&self, query: &Query, records: &[RecordSpan], fit: usize) -> usize {
        let names = Names::of(self, query);
        let mut starts = HashMap::new();
        let start_of_set = |(index, record): (usize, &RecordSpan)| {
            let rtype = match (record.rtype, self.body[record.data.clone()].first_chunk()) {
                (RecordType::RRSIG, Some(&covered)) => u16::from_be_bytes(covered),
                (rtype, _) => rtype.into(),
            };
            let set = (record.section as u8, rtype, names.at(record.owner.start));
            *starts.entry(set).or_insert(index)
        };
        let starts: Vec<usize> = records.iter().enumerate().map(start_of_set).collect();
        let mut kept = fit;
        for (index, &start) in starts.iter().enumerate().rev() {
            if index >= kept {
                kept = kept.min(start);
            }
        }
        kept
    }
}

/// A denial needs its SOA (RFC 2308, section 3). A signed denial or wildcard needs its NSEC records
/// too (RFC 4035, section 3.1.3).
fn is_proof(record: &RecordSpan) -> bool {
    use RecordType::{NSEC, NSEC3, SOA};
    record.section == Section::Authority && matches!(record.rtype, SOA | NSEC | NSEC3)
}
