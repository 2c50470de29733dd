//! A client's query.

use super::edns::OPT;
use super::name::NameBytes;
use super::reader::{Header, Reader, put_words};
use super::{DNSClass, Edns, Flags, HEADER_LEN, Name, RecordType, ResponseCode, WireError};

const OPCODE_QUERY: u8 = 0;
const OPCODE_NOTIFY: u8 = 4;

/// The most answer, authority and additional records that a query may carry. That allows one SOA
/// for NOTIFY, one for IXFR, and an OPT and a TSIG record.
const MAX_RECORDS: [u16; 3] = [1, 1, 2];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub id: u16,
    pub flags: Flags,
    pub qtype: RecordType,
    pub qclass: DNSClass,
    pub edns: Option<Edns>,
    name: Name,
    /// The name as the client wrote it, if that has capitals.
    spelling: Option<Box<NameBytes>>,
}

/// Why a packet is not a query that can be resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// Send nothing. The packet is a reply or is shorter than a header, and answering it could
    /// start a packet loop.
    Ignore,
    /// Send this bare header back: FORMERR or NOTIMP.
    Reply([u8; HEADER_LEN]),
}

impl Query {
    /// A recursive query of class IN, without EDNS.
    pub fn new(name: Name, qtype: RecordType) -> Self {
        Self {
            id: 0,
            flags: Flags::RD,
            qtype,
            qclass: DNSClass::IN,
            edns: None,
            name,
            spelling: None,
        }
    }

    pub fn parse(packet: &[u8]) -> Result<Self, Rejection> {
        let mut reader = Reader::at(packet, 0);
        let header = reader.header().map_err(|_| Rejection::Ignore)?;
        if header.flags.has(Flags::QR) {
            return Err(Rejection::Ignore);
        }
        if ![OPCODE_QUERY, OPCODE_NOTIFY].contains(&header.flags.opcode()) {
            return Err(reject(&header, ResponseCode::NotImp));
        }
        let too_many = header
            .counts
            .iter()
            .zip(MAX_RECORDS)
            .any(|(&n, max)| n > max);
        if header.questions != 1 || too_many {
            return Err(reject(&header, ResponseCode::FormErr));
        }
        Self::parse_body(&header, &mut reader).map_err(|_| reject(&header, ResponseCode::FormErr))
    }

    fn parse_body(header: &Header, reader: &mut Reader) -> Result<Self, WireError> {
        let name = Name::from_wire(reader.rest())?;
        let written = reader.take(name.as_wire().len())?;
        let spelling = if written == name.as_wire() {
            None
        } else {
            Some(Box::new(written.into()))
        };
        let mut query = Self {
            id: header.id,
            flags: header.flags,
            qtype: reader.u16()?.into(),
            qclass: reader.u16()?.into(),
            edns: None,
            spelling,
            name,
        };
        let [answers, authorities, additionals] = header.counts;
        for index in 0..answers + authorities + additionals {
            let owner = reader.name()?;
            let record = reader.record_header()?;
            let data = reader.take(record.data_len)?;
            if record.rtype == OPT {
                if index < answers + authorities || owner.len() != 1 || query.edns.is_some() {
                    return Err(WireError::BadOpt);
                }
                query.edns = Some(Edns::parse(&record, data)?);
            }
        }
        Ok(query)
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn set_name(&mut self, name: Name) {
        self.name = name;
        self.spelling = None;
    }

    /// The name in wire form, in the client's own case.
    pub fn spelling(&self) -> &[u8] {
        self.spelling
            .as_ref()
            .map_or(self.name.as_wire(), |name| name)
    }

    pub fn dnssec_ok(&self) -> bool {
        self.edns.as_ref().is_some_and(|edns| edns.dnssec_ok)
    }

    /// The offset at which the question ends, and so where a reply's records start.
    pub fn question_end(&self) -> usize {
        HEADER_LEN + self.name.as_wire().len() + 4
    }

    /// Appends the query as it goes to an upstream: with this ID and OPT, and its name in lower case.
    pub fn write(&self, id: u16, edns: Option<&Edns>, out: &mut Vec<u8>) {
        put_words(out, &[id, self.flags.0, 1, 0, 0, edns.is_some().into()]);
        self.write_question(self.name.as_wire(), out);
        if let Some(edns) = edns {
            edns.write(0, out);
        }
    }

    pub(super) fn write_question(&self, name: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(name);
        put_words(out, &[self.qtype.into(), self.qclass.into()]);
    }
}

fn reject(header: &Header, rcode: ResponseCode) -> Rejection {
    let echoed = header.flags.only(Flags::OPCODE | Flags::RD | Flags::CD);
    let flags = Flags::QR | echoed | Flags(rcode.into());
    let mut reply = [0; HEADER_LEN];
    reply[..2].copy_from_slice(&header.id.to_be_bytes());
    reply[2..4].copy_from_slice(&flags.0.to_be_bytes());
    Rejection::Reply(reply)
}
