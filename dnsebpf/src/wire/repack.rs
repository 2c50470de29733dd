//! Validates an upstream's reply, and encodes its records again with our own name compression.
//!
//! Many servers compress only when they must, so repacking makes cached answers smaller. It also
//! ensures that no pointer leads to bytes that a cache hit changes, such as a TTL.

use smallvec::SmallVec;

use super::edns::OPT;
use super::name::{NameBytes, suffixes};
use super::reader::{POINTER, Reader, RecordHeader, put_words};
use super::{
    Answer, Edns, EdnsOptions, Flags, HEADER_LEN, Query, ResponseCode, Section, WireError,
};

const CLASS_IN: u16 = 1;
const MAX_POINTER_TARGET: usize = 0x3fff;
/// The most names that are remembered for compression, which bounds the time to search them.
const MAX_TARGETS: usize = 256;
/// Twice the largest message, because its sender may have compressed it better than we do.
const MAX_BODY_LEN: usize = 2 * u16::MAX as usize;
/// A TTL with its top bit set is a long one, and is cut to seven days (RFC 8767, section 4).
const TOP_BIT_TTL: u32 = 7 * 24 * 3600;

/// A part of a record's data.
#[derive(Clone, Copy)]
enum Field {
    Bytes(usize),
    Text,
    /// A name that we may compress (RFC 3597, section 4).
    CompressedName,
    /// A name that we must not compress. If it arrives compressed, it is expanded.
    PlainName,
    Rest,
}

fn layout(record: &RecordHeader) -> &'static [Field] {
    use Field::{Bytes, CompressedName, PlainName, Rest, Text};
    match record.rtype {
        1 if record.class == CLASS_IN => &[Bytes(4)],      // A
        28 if record.class == CLASS_IN => &[Bytes(16)],    // AAAA
        2..=5 | 7..=9 | 12 => &[CompressedName],           // NS, CNAME, PTR and old mail types
        6 => &[CompressedName, CompressedName, Bytes(20)], // SOA
        14 => &[CompressedName, CompressedName],           // MINFO
        15 => &[Bytes(2), CompressedName],                 // MX
        17 => &[PlainName, PlainName],                     // RP
        18 | 21 | 36 => &[Bytes(2), PlainName],            // AFSDB, RT, KX
        24 | 46 => &[Bytes(18), PlainName, Rest],          // SIG, RRSIG
        26 => &[Bytes(2), PlainName, PlainName],           // PX
        30 | 47 => &[PlainName, Rest],                     // NXT, NSEC
        33 => &[Bytes(6), PlainName],                      // SRV
        35 => &[Bytes(4), Text, Text, Text, PlainName],    // NAPTR
        39 => &[PlainName],                                // DNAME
        64 | 65 => &[Bytes(2), PlainName, Rest],           // SVCB, HTTPS
        _ => &[Rest],
    }
}

impl Answer {
    /// Validates `message` as a reply to `query`. The caller must check the ID.
    ///
    /// [`WireError::NotAReply`] and [`WireError::WrongQuestion`] mean that it is no reply to this
    /// query. Any other error means that it is one, and that its records cannot be read.
    ///
    /// Of the reply's OPT record, what is kept is the extended rcode, extended errors, and the
    /// replies to the query's end-to-end options. A reply with TC set may end anywhere after its question.
    pub fn parse(message: &[u8], query: &Query) -> Result<Self, WireError> {
        let mut reader = Reader::at(message, 0);
        let header = reader.header().map_err(|_| WireError::NotAReply)?;
        if !header.flags.has(Flags::QR) || header.flags.opcode() != query.flags.opcode() {
            return Err(WireError::NotAReply);
        }
        let mut packer = Packer::new(query, header.flags, message.len());
        // A server that rejects a query without parsing it cannot repeat the question.
        let is_rejection = matches!(
            packer.answer.rcode,
            ResponseCode::FormErr | ResponseCode::NotImp | ResponseCode::Refused
        );
        if header.questions == 0 && is_rejection {
            return Ok(packer.answer);
        }
        if header.questions != 1 || question_matches(&mut reader, query) != Ok(true) {
            return Err(WireError::WrongQuestion);
        }
        match packer.records(&mut reader, header.counts) {
            Ok(()) => {}
            Err(_) if header.flags.has(Flags::TC) => packer.answer.body.truncate(packer.whole_len),
            Err(WireError::Short) => {
                let cause = "the message ends before its last record does";
                return Err(WireError::Records(cause.into()));
            }
            Err(error) => return Err(error),
        }
        if query.verbatim().is_some() {
            packer.answer.sender.message = Some(message.to_vec().into());
        }
        Ok(packer.answer)
    }
}

fn question_matches(reader: &mut Reader, query: &Query) -> Result<bool, WireError> {
    // The first name has nothing to point back to, so it cannot be compressed.
    let name = query.name().as_wire();
    Ok(reader.take(name.len())?.eq_ignore_ascii_case(name)
        && reader.u16()? == u16::from(query.qtype)
        && reader.u16()? == u16::from(query.qclass))
}

/// A name that has been written, and that a compression pointer can refer to.
struct Target {
    /// Where its expanded form lies in `Packer::names`.
    start: u32,
    len: u8,
    offset: u16,
}

struct Packer<'a> {
    query: &'a Query,
    answer: Answer,
    /// How much of the answer's body holds whole records.
    whole_len: usize,
    body_offset: usize,
    names: SmallVec<[u8; 256]>,
    targets: SmallVec<[Target; 16]>,
}

impl<'a> Packer<'a> {
    fn new(query: &'a Query, flags: Flags, message_len: usize) -> Self {
        let body = Vec::with_capacity(message_len.saturating_sub(query.question_end()));
        let mut packer = Self {
            query,
            answer: Answer::from_parts(flags.0, [0; 3], body),
            whole_len: 0,
            body_offset: query.question_end(),
            names: SmallVec::new(),
            targets: SmallVec::new(),
        };
        let name = query.name().as_wire();
        packer.remember(name, name.len() - 1, HEADER_LEN);
        packer
    }

    /// Overlooks a misplaced OPT record or an absent optional one, but never an absent answer.
    fn records(&mut self, reader: &mut Reader, mut left: [u16; 3]) -> Result<(), WireError> {
        let mut has_misplaced_opt = false;
        for section in [Section::Answer, Section::Authority, Section::Additional] {
            while left[section as usize] > 0 {
                // With both faults at once, there is no telling which record is absent.
                if reader.rest().is_empty() && !has_misplaced_opt && self.can_do_without(section) {
                    return Ok(());
                }
                let owner = reader.name()?;
                let record = reader.record_header()?;
                if reader.rest().len() < record.data_len {
                    return Err(WireError::Short);
                }
                if record.rtype == OPT {
                    // Some servers append their answer to the query, and so to its OPT record.
                    has_misplaced_opt |= section != Section::Additional;
                    match &mut left[Section::Additional as usize] {
                        0 => left[section as usize] -= 1,
                        additionals => *additionals -= 1,
                    }
                    self.opt(&record, reader.take(record.data_len)?)?;
                } else {
                    self.record(reader, owner, &record)?;
                    self.answer.counts[section as usize] += 1;
                    left[section as usize] -= 1;
                }
            }
        }
        // The OPT record may have been counted in place of an answer that follows.
        if has_misplaced_opt && !reader.rest().is_empty() {
            return Err(WireError::BadOpt);
        }
        Ok(())
    }

    fn can_do_without(&self, section: Section) -> bool {
        match section {
            Section::Answer => false,
            // It may have held a proof.
            Section::Authority => !self.query.dnssec_ok(),
            Section::Additional => true,
        }
    }

    fn record(
        &mut self,
        reader: &mut Reader,
        mut owner: NameBytes,
        record: &RecordHeader,
    ) -> Result<(), WireError> {
        owner.make_ascii_lowercase();
        self.compress(&owner);
        let ttl = if record.ttl >> 31 == 0 {
            record.ttl
        } else {
            TOP_BIT_TTL
        };
        let fields = [
            record.rtype,
            record.class,
            (ttl >> 16) as u16,
            ttl as u16,
            0,
        ];
        put_words(&mut self.answer.body, &fields);

        let start = self.answer.body.len();
        self.data(reader, record)?;
        let body = &mut self.answer.body;
        let len = u16::try_from(body.len() - start).map_err(|_| WireError::TooLarge)?;
        body[start - 2..start].copy_from_slice(&len.to_be_bytes());
        if body.len() > MAX_BODY_LEN {
            return Err(WireError::TooLarge);
        }
        self.whole_len = body.len();
        Ok(())
    }

    /// Of several OPT records, the last gives the options, and none can clear an extended rcode.
    fn opt(&mut self, record: &RecordHeader, data: &[u8]) -> Result<(), WireError> {
        let (answer, asked) = (&mut self.answer, self.query.edns.as_ref());
        let high = answer.rcode.high().max((record.ttl >> 24) as u8);
        answer.rcode = ResponseCode::from(high, answer.rcode.low());
        answer.options = Edns::parse(record, data)?.options;
        answer.options.retain(|code| {
            let is_asked = || asked.is_some_and(|edns| edns.options.get(code).is_some());
            code == EdnsOptions::EXTENDED_ERROR || !EdnsOptions::is_hop_by_hop(code) && is_asked()
        });
        Ok(())
    }

    fn data(&mut self, reader: &mut Reader, record: &RecordHeader) -> Result<(), WireError> {
        let end = reader.position + record.data_len;
        for field in layout(record) {
            let len = match field {
                Field::Bytes(len) => *len,
                Field::Text => 1 + usize::from(*reader.rest().first().ok_or(WireError::BadRecord)?),
                Field::Rest => end.saturating_sub(reader.position),
                Field::CompressedName => {
                    self.compress(&reader.name()?);
                    continue;
                }
                Field::PlainName => {
                    let name = reader.name()?;
                    self.write_labels(&name, name.len() - 1);
                    self.answer.body.push(0);
                    continue;
                }
            };
            self.answer.body.extend_from_slice(reader.take(len)?);
        }
        if reader.position == end {
            Ok(())
        } else {
            Err(WireError::BadRecord)
        }
    }

    fn compress(&mut self, name: &[u8]) {
        let known = suffixes(name).find_map(|suffix| Some((suffix.len(), self.find(suffix)?)));
        match known {
            Some((len, offset)) => {
                self.write_labels(name, name.len() - len);
                put_words(&mut self.answer.body, &[u16::from(POINTER) << 8 | offset]);
            }
            None => {
                self.write_labels(name, name.len() - 1);
                self.answer.body.push(0);
            }
        }
    }

    fn find(&self, suffix: &[u8]) -> Option<u16> {
        self.targets
            .iter()
            .filter(|target| usize::from(target.len) == suffix.len())
            .find(|target| self.names[target.start as usize..].starts_with(suffix))
            .map(|target| target.offset)
    }

    fn write_labels(&mut self, name: &[u8], len: usize) {
        self.remember(name, len, self.body_offset + self.answer.body.len());
        self.answer.body.extend_from_slice(&name[..len]);
    }

    /// Records that the first `len` bytes of `name` were written at `offset` in the message, so
    /// that later names can point to them.
    fn remember(&mut self, name: &[u8], len: usize, offset: usize) {
        if len == 0 || offset + len > MAX_POINTER_TARGET || self.targets.len() >= MAX_TARGETS {
            return;
        }
        let start = self.names.len();
        self.names.extend_from_slice(name);
        for suffix in suffixes(name) {
            let skipped = name.len() - suffix.len();
            if skipped >= len {
                break;
            }
            if self.find(suffix).is_none() {
                self.targets.push(Target {
                    start: (start + skipped) as u32,
                    len: suffix.len() as u8,
                    offset: (offset + skipped) as u16,
                });
            }
        }
    }
}
