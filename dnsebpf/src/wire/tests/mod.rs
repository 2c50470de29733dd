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
mod replies;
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
