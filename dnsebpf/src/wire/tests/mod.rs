//! Properties of the parsers and the renderer, checked against hickory's implementation.

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{self, Message, OpCode};
use hickory_proto::rr::rdata::{CNAME, MX, NS, NULL, SOA, SRV, TXT};
use hickory_proto::rr::{RData, Record};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

mod conclusions;
mod queries;
mod truncation;

/// Short labels from few letters, so that names share suffixes.
fn name() -> impl Strategy<Value = Name> {
    let label = prop_oneof![4 => vec(b'a'..=b'b', 1..3), 1 => vec(any::<u8>(), 1..50)];
    vec(label, 0..5).prop_map(|labels| Name::from_labels(labels).unwrap())
}

fn record() -> impl Strategy<Value = Record> {
    let host = || name().prop_map(|name| name.to_hickory());
    let data = prop_oneof![
        any::<u32>().prop_map(|bits| RData::A(Ipv4Addr::from(bits).into())),
        any::<u128>().prop_map(|bits| RData::AAAA(Ipv6Addr::from(bits).into())),
        host().prop_map(|target| RData::CNAME(CNAME(target))),
        host().prop_map(|target| RData::MX(MX::new(1, target))),
        host().prop_map(|target| RData::SRV(SRV::new(1, 2, 3, target))),
        (host(), host()).prop_map(|(a, b)| RData::SOA(SOA::new(a, b, 1, 2, 3, 4, 5))),
        vec(any::<u8>(), 0..200)
            .prop_map(|text| RData::TXT(TXT::try_new([text].into_iter()).unwrap())),
    ];
    (host(), 0..100_000u32, data)
        .prop_map(|(owner, ttl, data)| Record::from_rdata(owner, ttl, data))
}

prop_compose! {
    fn exchange()(
        name in name(),
        size in prop::option::of(any::<u16>()),
        answers in vec(record(), 0..12),
        authorities in vec(record(), 0..3),
        additionals in vec(record(), 0..3),
    ) -> (Query, Message) {
        let mut reply = Message::response(0, OpCode::Query);
        reply.add_query(op::Query::query(name.to_hickory(), RecordType::A));
        reply.add_answers(answers).add_authorities(authorities).add_additionals(additionals);
        reply.set_edns(op::Edns::new());
        let mut query = Query::new(name, RecordType::A);
        query.edns = size.map(|size| Edns::new(size, true));
        (query, reply)
    }
}

fn rendered(answer: &Answer, query: &Query, max_datagram: Option<u16>) -> Vec<u8> {
    let (mut out, udp_size_cap) = (Vec::new(), u16::MAX);
    answer.render(
        query,
        ReplyLimits {
            udp_size_cap,
            max_datagram,
        },
        &mut out,
    );
    out
}

fn records(message: &Message) -> Vec<(&Record, u32)> {
    message
        .all_sections()
        .map(|record| (record, record.ttl))
        .collect()
}

/// The answer to `a.test` with these records, each written as `OWNER TYPE [DATA]`. The data is a name,
/// an address's last byte, or the type that a signature covers.
fn answer_of(qtype: RecordType, rcode: ResponseCode, sections: [&str; 3]) -> (Query, Answer) {
    let host = |text: &str| {
        let text = text.trim_end_matches('.');
        hickory_proto::rr::Name::from_ascii(format!("{text}.")).unwrap()
    };
    let record = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        let opaque = |code: u16, data: Vec<u8>| RData::Unknown {
            code: RecordType::Unknown(code),
            rdata: NULL::with(data),
        };
        let data = match words[1..] {
            ["A", last] => RData::A(Ipv4Addr::new(192, 0, 2, last.parse().unwrap()).into()),
            ["CNAME", target] => RData::CNAME(CNAME(host(target))),
            ["NS", target] => RData::NS(NS(host(target))),
            ["SOA"] => RData::SOA(SOA::new(host("ns.test"), host("me.test"), 1, 2, 3, 4, 5)),
            ["DNAME", target] => opaque(39, target.parse::<Name>().unwrap().as_wire().into()),
            ["NSEC"] => opaque(47, vec![0, 0, 1, 0x40]),
            ["RRSIG", covered] => {
                let covered = u16::from(covered.parse::<RecordType>().unwrap());
                opaque(46, [&covered.to_be_bytes()[..], &[0; 40]].concat())
            }
            _ => panic!("{text}"),
        };
        Record::from_rdata(host(words[0]), 60, data)
    };
    let [answers, authorities, additionals] =
        sections.map(|text| text.split_terminator(',').map(record).collect());
    let sections = Sections {
        answers,
        authorities,
        additionals,
    };
    let query = Query::new("a.test".parse().unwrap(), qtype);
    let answer = Answer::from_sections(&query, Flags::NONE, rcode, sections).unwrap();
    (query, answer)
}

fn damaged(mut bytes: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    for (at, byte) in edits {
        *at.get_mut(&mut bytes) = *byte;
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_name_prints_in_ascii_and_reads_back(name in name()) {
        let text = name.to_string();
        prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
        prop_assert_eq!(&text.parse::<Name>().unwrap(), &name);
        prop_assert_eq!(&Name::from_hickory(&name.to_hickory()).unwrap(), &name);
    }

    #[test]
    fn a_query_reads_back((query, _) in exchange()) {
        let mut bytes = Vec::new();
        query.write(0, query.edns.as_ref(), &mut bytes);
        prop_assert_eq!(&Query::parse(&bytes).unwrap(), &query);
        prop_assert_eq!(Message::from_vec(&bytes).unwrap().edns.is_some(), query.edns.is_some());
    }

    #[test]
    fn repacking_keeps_every_record_and_wastes_no_room((query, reply) in exchange()) {
        let bytes = reply.to_vec().unwrap();
        let answer = Answer::parse(&bytes, &query).unwrap();
        let ours = rendered(&answer, &query, None);
        let decoded = Message::from_vec(&ours).unwrap();
        prop_assert_eq!(records(&decoded), records(&reply));
        prop_assert!(ours.len() <= bytes.len());
        prop_assert_eq!(&Answer::parse(&ours, &query).unwrap(), &answer);
        let sections = answer.sections(&query).unwrap();
        prop_assert_eq!(Answer::from_sections(&query, answer.flags, answer.rcode, sections).unwrap(), answer);
    }

    #[test]
    fn a_reply_is_cut_between_optional_sets_or_else_truncated((query, reply) in exchange(), path in 512..2000u16) {
        let answer = Answer::parse(&reply.to_vec().unwrap(), &query).unwrap();
        let limit = query.edns.as_ref().map_or(512, |edns| edns.udp_size.max(512)).min(path);
        let bytes = rendered(&answer, &query, Some(path));
        let decoded = Message::from_vec(&bytes).unwrap();
        let kept = records(&decoded);
        prop_assert!(bytes.len() <= limit.into());
        prop_assert!(records(&reply).starts_with(&kept));
        prop_assert_eq!(decoded.edns.is_some(), query.edns.is_some());
        if decoded.truncation {
            let next = answer.records().nth(kept.len()).unwrap();
            prop_assert!(bytes.len() + next.data.end - next.owner.start > limit.into());
        } else {
            prop_assert_eq!(&decoded.answers, &reply.answers);
            for (kept, all) in [(&decoded.authorities, &reply.authorities), (&decoded.additionals, &reply.additionals)] {
                let set = |record: &Record| (record.name.clone(), record.record_type());
                prop_assert!(all[kept.len()..].iter().all(|lost| kept.iter().all(|kept| set(kept) != set(lost))));
            }
        }
    }

    #[test]
    fn a_damaged_reply_is_refused_or_stays_whole((query, reply) in exchange(), edits in vec(any::<(Index, u8)>(), 1..6)) {
        if let Ok(mut answer) = Answer::parse(&damaged(reply.to_vec().unwrap(), &edits), &query) {
            answer.map_ttls(|_| 0x3fc0_c0c0);
            answer.reorder_addresses(|addresses| addresses.reverse());
            let again = Answer::parse(&rendered(&answer, &query, None), &query).unwrap();
            prop_assert_eq!((again.counts(), again.body()), (answer.counts(), answer.body()));
        }
    }

    #[test]
    fn a_damaged_query_is_rejected_or_echoed((query, _) in exchange(), edits in vec(any::<(Index, u8)>(), 1..4), cut in 0..4usize) {
        let mut bytes = Vec::new();
        query.write(7, query.edns.as_ref(), &mut bytes);
        let bytes = damaged(bytes[..bytes.len() - cut].to_vec(), &edits);
        match Query::parse(&bytes) {
            Ok(query) => {
                let reply = rendered(&Answer::default(), &query, Some(512));
                let question = HEADER_LEN..query.question_end();
                prop_assert_eq!((&reply[..2], &reply[question.clone()]), (&bytes[..2], &bytes[question]));
            }
            Err(rejection) => if let Some(reply) = rejection.reply_to(&bytes) {
                prop_assert!(reply.len() <= bytes.len());
                prop_assert_eq!(&reply[..2], &bytes[..2]);
            }
        }
    }
}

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
