//! Takes any upstream reply through the daemon's parser and out to any client, and compares both
//! ends as hickory reads them. `encoder` has one client, cuts no reply, and trusts the parser.
//!
//! The input's first seven bytes describe the client. Its question is the reply's own.

#![no_main]

use dnsebpf_fuzz::frame::word;
use dnsebpf_fuzz::wire::{
    Answer, Edns, EdnsOptions, Flags, HEADER_LEN, Name, Query, RecordType, ReplyLimits,
    ResponseCode, Section, WireError,
};
use dnsebpf_fuzz::{Conclusion, conclusion};
use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record};

/// The bits of the input's first byte.
const HAS_EDNS: u8 = 1;
const DNSSEC_OK: u8 = 2;
const HAS_SUBNET: u8 = 4;
const OVER_TCP: u8 = 8;
const IS_SIGNED: u8 = 16;

const ID: u16 = 0x1234;
/// Asked when the reply has no question that can be read.
const DEFAULT_QUESTION: &[u8] = b"\x07example\0\0\x01\0\x01";
const EMPTY_TSIG: [u8; 11] = [0, 0, 250, 0, 255, 0, 0, 0, 0, 0, 0];

struct Client {
    query: Query,
    limits: ReplyLimits,
    is_signed: bool,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[form, size, cap, path, ttl, at, flip], message)) = input.split_first_chunk() else {
        return;
    };
    let mut question = question_of(message).unwrap_or(DEFAULT_QUESTION).to_vec();
    let client = Client::new(&question, form, [size, cap, path]).unwrap();
    if let Some(answer) = parse(message, &client.query) {
        check(answer, message, &client, ttl.into());
    }

    let at = usize::from(at) % question.len();
    question[at] ^= flip;
    if let Some(other) = Client::new(&question, form, [0; 3]) {
        parse(message, &other.query);
    }
});

fn question_of(message: &[u8]) -> Option<&[u8]> {
    let rest = message.get(HEADER_LEN..)?;
    rest.get(..Name::from_wire(rest).ok()?.as_wire().len() + 4)
}

impl Client {
    fn new(question: &[u8], form: u8, sizes: [u8; 3]) -> Option<Self> {
        let has = |bit| form & bit != 0;
        // Most sizes lie just above 512, where short inputs reach them.
        let [size, cap, path] = sizes.map(|byte| match byte {
            0 => 0,
            255 => u16::MAX,
            _ => 500 + u16::from(byte),
        });
        let header = [ID, Flags::RD.0, 1, 0, 0, has(IS_SIGNED).into()].map(u16::to_be_bytes);
        let packet = [header.as_flattened(), question, &EMPTY_TSIG].concat();
        let mut query = Query::parse(&packet).ok()?;
        query.edns = has(HAS_EDNS).then(|| Edns::new(size, has(DNSSEC_OK)));
        if let Some(edns) = query.edns.as_mut().filter(|_| has(HAS_SUBNET)) {
            edns.options.push(EdnsOptions::CLIENT_SUBNET, &[0, 1, 0, 0]);
        }
        let limits = ReplyLimits {
            udp_size_cap: cap,
            max_datagram: (!has(OVER_TCP)).then_some(path),
        };
        Some(Self {
            query,
            limits,
            is_signed: has(IS_SIGNED),
        })
    }

    /// The longest reply that it may be sent.
    fn size(&self) -> usize {
        let Some(path) = self.limits.max_datagram else {
            return u16::MAX.into();
        };
        let mut size = self.query.edns.as_ref().map_or(0, |edns| edns.udp_size);
        if !self.is_signed {
            size = size.min(self.limits.udp_size_cap);
        }
        size.min(path).max(512).into()
    }

    fn receive(&self, answer: &Answer, limits: ReplyLimits) -> Vec<u8> {
        let mut sent = Vec::new();
        let flags = answer.render(&self.query, limits, &mut sent);
        assert_eq!((word(&sent, 0), word(&sent, 2)), (ID, flags.0));
        sent
    }
}

/// Also checks that the message is taken for a reply to this query if it is one, and only then.
fn parse(message: &[u8], query: &Query) -> Option<Answer> {
    let name = query.name().as_wire();
    let tail = [query.qtype.into(), query.qclass.into()].map(u16::to_be_bytes);
    let is_reply = message.len() >= HEADER_LEN && message[2] & 0xf8 == 0x80;
    let is_bare_rejection =
        is_reply && word(message, 4) == 0 && matches!(message[3] & 15, 1 | 4 | 5);
    let repeats_question = is_reply
        && word(message, 4) == 1
        && (message[HEADER_LEN..].split_at_checked(name.len())).is_some_and(|(found, rest)| {
            found.eq_ignore_ascii_case(name) && rest.starts_with(tail.as_flattened())
        });

    let parsed = Answer::parse(message, query);
    let is_foreign = matches!(parsed, Err(WireError::NotAReply | WireError::WrongQuestion));
    assert_eq!(is_foreign, !repeats_question && !is_bare_rejection);
    if is_bare_rejection {
        assert_eq!(parsed.as_ref().map(Answer::counts), Ok([0; 3]));
    }
    parsed.ok()
}

fn check(mut answer: Answer, message: &[u8], client: &Client, max_ttl: u32) {
    let query = &client.query;
    let count: usize = answer.counts().map(usize::from).iter().sum();
    assert_eq!(answer.records().count(), count);
    check_reordering(&answer);
    // Directives that edit records do this. Hickory may refuse them.
    if let Ok(sections) = answer.sections(query) {
        let _ = answer.clone().set_sections(query, sections);
    }
    let concluded = conclusion(&answer, query);

    answer.map_ttls(|ttl| ttl.min(max_ttl));
    assert!(answer.min_ttl() <= Some(max_ttl));
    let sent = client.receive(&answer, client.limits);
    assert!(sent.len() <= client.size(), "too long for the client");
    let again = Answer::parse(&sent, query).expect("a reply that does not parse");
    // A rejection with no question is made anew, since its sender has not read the signature.
    if client.is_signed && word(message, 4) == 1 {
        return match message.len() <= client.size() {
            true => assert_eq!(sent[2..], message[2..], "a broken signature"),
            false => assert!(again.is_truncated() && again.counts() == [0; 3]),
        };
    }

    assert!(sent[HEADER_LEN..].starts_with(query.spelling()));
    let whole = client.receive(&answer, ReplyLimits::STREAM);
    if whole.len() <= client.size() {
        assert_eq!(sent.len(), whole.len(), "cut for no reason");
    }
    if again.is_truncated() {
        assert!(answer.is_truncated() || sent.len() < whole.len() || whole.len() > 60_000);
    } else {
        assert!(!answer.is_truncated());
        assert_eq!(again.counts()[0], answer.counts()[0], "cut without TC");
        if query.edns.is_some() || answer.rcode.high() == 0 {
            assert_eq!(conclusion(&again, query), concluded);
        }
    }

    let original = Message::from_vec(message).ok();
    let Some(original) = original.filter(|it| it.queries.len() == 1 && !has_private_type(it))
    else {
        return;
    };
    let received = Message::from_vec(&sent).expect("hickory reads the original, but not this");
    assert_eq!(received.queries, original.queries);
    assert_eq!(received.edns.is_some(), query.edns.is_some());
    let kept: usize = again.counts().map(usize::from).iter().sum();
    assert_eq!(records(&received).count(), kept);
    assert!(kept <= count && count <= records(&original).count());
    for ((section, ours), (own_section, theirs)) in records(&received).zip(records(&original)) {
        assert_eq!((section, ours.ttl), (own_section, theirs.ttl.min(max_ttl)));
        assert_same(ours, theirs);
    }
    // With TC, the parser stops at the first record that it cannot read.
    if !original.truncation {
        assert_eq!(count, records(&original).count());
        assert_eq!(concluded, reference_conclusion(&original));
        let rcode = match u16::from(original.response_code) {
            16.. if query.edns.is_none() => ResponseCode::ServFail.into(),
            rcode => rcode,
        };
        assert_eq!(u16::from(received.response_code), rcode);
    }
}

/// Shuffling may move an address only within its own set.
fn check_reordering(answer: &Answer) {
    let sorted = |answer: &Answer| {
        let mut records = Vec::from_iter(answer.records().map(|it| {
            let [owner, data] = [it.owner, it.data].map(|range| answer.body()[range].to_vec());
            (it.section as u8, it.rtype, owner, data)
        }));
        records.sort();
        records
    };
    let mut shuffled = answer.clone();
    shuffled.reorder_addresses(|addresses| addresses.rotate_left(1));
    assert_eq!(sorted(&shuffled), sorted(answer));
}

fn records(message: &Message) -> impl Iterator<Item = (Section, &Record)> {
    let sections = [
        (Section::Answer, &message.answers),
        (Section::Authority, &message.authorities),
        (Section::Additional, &message.additionals),
    ];
    (sections.into_iter()).flat_map(|(section, list)| list.iter().map(move |it| (section, it)))
}

/// Hickory reads a name in ANAME, whose number is for private use and so opaque to all others.
fn has_private_type(message: &Message) -> bool {
    records(message).any(|(_, record)| record.record_type() == RecordType::ANAME)
}

/// Some types hold names that hickory takes for plain bytes, which compression may then change.
fn assert_same(ours: &Record, theirs: &Record) {
    let is_comparable = match (&theirs.data, u16::from(theirs.record_type())) {
        (RData::Unknown { .. }, 3 | 4 | 7..=9 | 14) => false,
        (RData::Unknown { rdata, .. }, 17 | 18 | 21 | 24 | 26 | 30 | 36 | 39 | 46 | 47) => {
            rdata.anything.iter().all(|&byte| byte < 0xc0)
        }
        _ => true,
    };
    let heading = |it: &Record| (it.name.clone(), it.dns_class, it.record_type());
    assert_eq!(heading(ours), heading(theirs));
    if is_comparable {
        assert_eq!(ours.data, theirs.data);
    }
}

/// RFC 2308, section 2, for up to 32 CNAMEs.
fn reference_conclusion(message: &Message) -> Option<Conclusion> {
    let question = &message.queries[0];
    let target = |name: &&_| {
        message.answers.iter().find_map(|it| match &it.data {
            RData::CNAME(target) if it.name == **name => Some(&target.0),
            _ => None,
        })
    };
    let chain = Vec::from_iter(std::iter::successors(Some(question.name()), target).take(33));
    let has_data = message.answers.iter().any(|it| {
        [it.record_type(), RecordType::ANY].contains(&question.query_type())
            && chain.contains(&&it.name)
    });
    let soa = message.authorities.iter().find_map(|it| match &it.data {
        RData::SOA(soa) => Some((&it.name, soa.minimum)),
        _ => None,
    });
    match (message.response_code, soa) {
        (ResponseCode::NoError, _) if has_data => Some(Conclusion::Data),
        (ResponseCode::NoError, Some((zone, _)))
            if chain.len() > 1 && !zone.zone_of(chain[chain.len() - 1]) =>
        {
            None
        }
        (ResponseCode::NoError | ResponseCode::NXDomain, Some((_, minimum))) => {
            Some(Conclusion::Denial { minimum })
        }
        _ => None,
    }
}
