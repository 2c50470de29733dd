//! Upstreams' replies that are malformed, miscounted or oddly compressed.

use super::super::{Answer, Edns, EdnsOptions, Query, RecordType, ResponseCode, WireError};
use super::rendered;

/// A reply to `a. IN A`, whose first record starts at offset 19.
fn parse_records(flags: u16, counts: [u8; 3], records: &[&[u8]]) -> Result<Answer, WireError> {
    let ([high, low], [answers, authorities, additionals]) = (flags.to_be_bytes(), counts);
    let header = [
        0,
        0,
        high,
        low,
        0,
        1,
        0,
        answers,
        0,
        authorities,
        0,
        additionals,
    ];
    let message = [&header[..], b"\x01a\0\0\x01\0\x01", &records.concat()].concat();
    Answer::parse(&message, &Query::new("a".parse().unwrap(), RecordType::A))
}

const A_DATA: &[u8] = b"\0\x01\0\x01\0\0\0\x1e\0\x04\x0a\0\0\x01";
const OPT_WITH_COOKIE: &[u8] = b"\0\0\x29\x04\xd0\0\0\0\0\0\x06\0\x0a\0\x02xy";

#[test]
fn malformed_replies_are_refused() {
    let short_address = b"\0\x01\0\x01\0\0\0\x1e\0\x03\x0a\0\0\x01";
    for (counts, records, error) in [
        ([1, 0, 0], [&b"\xc0\x13"[..], A_DATA], WireError::BadPointer),
        ([1, 0, 0], [b"\xc0\x02", A_DATA], WireError::BadPointer),
        (
            [1, 0, 0],
            [b"\xc0\x0c", short_address],
            WireError::BadRecord,
        ),
    ] {
        assert_eq!(parse_records(0x8000, counts, &records), Err(error));
    }
    assert_eq!(parse_records(0, [0; 3], &[]), Err(WireError::NotAReply));
}

const ADDRESS: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\x1e\0\x04\x0a\0\0\x01";

#[test]
fn a_miscounted_reply_is_taken_if_its_answers_are_all_there() {
    let opt = OPT_WITH_COOKIE;
    for (counts, records) in [
        ([1, 0, 1], &[ADDRESS][..]),
        ([1, 2, 3], &[ADDRESS]),
        ([1, 0, 2], &[ADDRESS, opt]),
        ([1, 0, 0], &[ADDRESS, b"trailing"]),
        ([1, 0, 2], &[ADDRESS, opt, opt]),
        ([1, 0, 1], &[opt, ADDRESS]),
        ([1, 0, 2], &[opt, ADDRESS, opt]),
        ([2, 0, 0], &[opt, ADDRESS]),
        ([1, 1, 0], &[ADDRESS, opt]),
    ] {
        let answer = parse_records(0x8000, counts, records).unwrap();
        let kept = (answer.counts(), answer.body());
        assert_eq!(kept, ([1, 0, 0], ADDRESS), "{counts:?}");
    }
}

#[test]
fn a_reply_that_may_lack_an_answer_is_unreadable_and_not_a_strangers() {
    let opt = OPT_WITH_COOKIE;
    for (counts, records) in [
        ([1, 0, 0], &[][..]),
        ([2, 0, 0], &[ADDRESS]),
        ([2, 0, 1], &[ADDRESS, opt]),
        ([1, 0, 2], &[opt, ADDRESS]),
        ([1, 0, 0], &[opt, ADDRESS]),
        ([1, 0, 0], &[&ADDRESS[..14]]),
        ([1, 0, 1], &[ADDRESS, &ADDRESS[..5]]),
    ] {
        let outcome = parse_records(0x8000, counts, records);
        assert!(
            matches!(outcome, Err(WireError::Records(_) | WireError::BadOpt)),
            "{counts:?}: {outcome:?}"
        );
    }
}

#[test]
fn a_message_that_ends_before_its_records_is_not_the_reply() {
    let query = Query::new("a".parse().unwrap(), RecordType::A);
    let reply = rendered(&Answer::default(), &query, None);
    for len in 0..reply.len() {
        let error = Answer::parse(&reply[..len], &query).unwrap_err();
        assert!(matches!(
            error,
            WireError::NotAReply | WireError::WrongQuestion
        ));
    }
}

#[test]
fn a_ttl_with_its_top_bit_set_is_seven_days() {
    let mut record = ADDRESS.to_vec();
    record[6] = 0x80;
    let answer = parse_records(0x8000, [1, 0, 0], &[&record]).unwrap();
    assert_eq!(answer.min_ttl(), Some(604_800));
}

#[test]
fn of_an_upstreams_options_only_errors_and_replies_to_our_own_are_kept() {
    let with_options = |codes: &[u16]| {
        let mut options = EdnsOptions::default();
        codes.iter().for_each(|&code| options.push(code, b"data"));
        options
    };
    let mut query = Query::new("a".parse().unwrap(), RecordType::A);
    query.edns.insert(Edns::new(512, false)).options = with_options(&[8, 10, 65_001]);
    let mut answer = Answer::empty(ResponseCode::NoError);
    answer.options = with_options(&[3, 8, 10, 12, 15, 65_001, 65_002]);
    let parsed = Answer::parse(&rendered(&answer, &query, None), &query).unwrap();
    assert_eq!(parsed.options, with_options(&[8, 15, 65_001]));
}

#[test]
fn pointers_past_a_removed_opt_still_lead_to_their_names() {
    let records = [OPT_WITH_COOKIE, b"\x01b\0", A_DATA, b"\xc0\x24", A_DATA];
    let answer = parse_records(0x8000, [0, 0, 3], &records).unwrap();
    assert_eq!(
        answer.body(),
        [b"\x01b\0", A_DATA, b"\xc0\x13", A_DATA].concat()
    );
    assert!(answer.options.is_empty());
}

/// RFC 9460 forbids the pointer, but repacking would leave it leading to another name.
#[test]
fn a_compressed_target_of_a_service_binding_is_expanded() {
    for rtype in [64, 65] {
        let binding = |target: &[u8]| {
            let data = [b"\0\x01", target, b"\0\x03\0\x02\x01\xbb"].concat();
            let header = [0xc0, 12, 0, rtype, 0, 1, 0, 0, 0, 30, 0, data.len() as u8];
            [&header[..], &data].concat()
        };
        let records = [OPT_WITH_COOKIE, b"\x01b\0", A_DATA, &binding(b"\xc0\x24")];
        let answer = parse_records(0x8000, [0, 0, 3], &records).unwrap();
        assert_eq!(
            answer.body(),
            [b"\x01b\0", A_DATA, &binding(b"\x01b\0")].concat()
        );
    }
}

#[test]
fn a_truncated_reply_keeps_its_whole_records() {
    let answer = parse_records(
        0x8200,
        [2, 0, 0],
        &[b"\xc0\x0c", A_DATA, b"\xc0\x0c", &A_DATA[..12]],
    )
    .unwrap();
    assert!(answer.is_truncated());
    assert_eq!(answer.counts(), [1, 0, 0]);
}
