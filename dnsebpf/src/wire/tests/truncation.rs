//! Which records a reply may lose without TC.

use super::super::{Answer, Edns, EdnsOptions, RecordType, ResponseCode};
use super::{answer_of, rendered};

/// The records that are left in each section, and TC, with room for all but the last `lost` records.
fn cut(sections: [&str; 3], lost: usize) -> ([u16; 3], bool) {
    let (query, answer) = answer_of(RecordType::A, ResponseCode::NoError, sections);
    let records: Vec<_> = answer.records().collect();
    let kept = answer.fitting(&query, records[records.len() - lost].data.end - 1);
    (kept.counts, kept.is_truncated)
}

#[test]
fn optional_records_go_in_whole_sets_without_tc() {
    let (address, servers) = ("a.test A 1", "test NS x.test, test NS y.test");
    let glue = "x.test A 1, y.test A 2, y.test A 3";
    for (sections, lost, counts) in [
        ([address, servers, glue], 1, [1, 2, 1]),
        ([address, servers, glue], 3, [1, 2, 0]),
        ([address, servers, glue], 4, [1, 0, 0]),
        (
            [address, "", "x.test A 1, y.test A 2, x.test A 3"],
            1,
            [1, 0, 0],
        ),
        (
            [
                address,
                "",
                "x.test A 1, y.test A 2, x.test A 3, y.test A 4",
            ],
            1,
            [1, 0, 0],
        ),
        ([address, "test NS x.test, test RRSIG NS", ""], 1, [1, 0, 0]),
        (["", "test SOA, test NS x.test", glue], 4, [0, 1, 0]),
    ] {
        assert_eq!(cut(sections, lost), (counts, false), "{sections:?} {lost}");
    }
}

#[test]
fn answers_proofs_and_a_referrals_glue_are_required() {
    for (sections, counts) in [
        (["a.test A 1, a.test A 2", "", ""], [1, 0, 0]),
        (["a.test A 1, a.test RRSIG A", "", ""], [1, 0, 0]),
        (["a.test CNAME b.test", "test SOA", ""], [1, 0, 0]),
        (["", "test NS x.test, test SOA", ""], [0, 1, 0]),
        (["", "test SOA, test RRSIG SOA", ""], [0, 1, 0]),
        (["", "test SOA, test NSEC", ""], [0, 1, 0]),
        (["a.test A 1", "test NSEC, test RRSIG NSEC", ""], [1, 1, 0]),
        (["", "test NS x.test", "x.test A 1"], [0, 1, 0]),
        (["", "", "a.test A 1"], [0, 0, 0]),
    ] {
        assert_eq!(cut(sections, 1), (counts, true), "{sections:?}");
    }
}

#[test]
fn options_that_do_not_fit_set_tc() {
    let (mut query, mut answer) = answer_of(RecordType::A, ResponseCode::NoError, [""; 3]);
    query.edns = Some(Edns::new(512, false));
    answer.options.push(EdnsOptions::EXTENDED_ERROR, &[0; 600]);
    let is_truncated = |limit| {
        let reply = Answer::parse(&rendered(&answer, &query, limit), &query);
        reply.unwrap().is_truncated()
    };
    assert_eq!([Some(512), None].map(is_truncated), [true, false]);
}
