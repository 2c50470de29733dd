//! A client's query.

use std::sync::Arc;

use super::edns::OPT;
use super::name::NameBytes;
use super::reader::{Header, Reader, put_words};
use super::{
    DNSClass, Edns, EdnsOptions, Flags, HEADER_LEN, Name, RecordType, Rejection, ResponseCode,
    WireError,
};

const OPCODE_QUERY: u8 = 0;
const OPCODE_NOTIFY: u8 = 4;

/// SIG, TKEY and TSIG: the records that sign a message, or agree on a key for that.
const SIGNING_TYPES: [u16; 3] = [24, 249, 250];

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
    /// The whole packet, if it has a record besides OPT that is part of its meaning.
    packet: Option<Arc<Vec<u8>>>,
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
            packet: None,
        }
    }

    pub fn parse(packet: &[u8]) -> Result<Self, Rejection> {
        let mut reader = Reader::at(packet, 0);
        let header = reader.header().map_err(|_| Rejection::Ignore)?;
        if header.flags.has(Flags::QR) {
            return Err(Rejection::Ignore);
        }
        if ![OPCODE_QUERY, OPCODE_NOTIFY].contains(&header.flags.opcode()) {
            return Err(Rejection::new(&header, ResponseCode::NotImp));
        }
        let too_many = header
            .counts
            .iter()
            .zip(MAX_RECORDS)
            .any(|(&n, max)| n > max);
        if header.questions != 1 || too_many {
            return Err(Rejection::new(&header, ResponseCode::FormErr));
        }
        Self::parse_body(packet, &header, &mut reader)
            .map_err(|_| Rejection::new(&header, ResponseCode::FormErr))
    }

    fn parse_body(packet: &[u8], header: &Header, reader: &mut Reader) -> Result<Self, WireError> {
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
            packet: None,
        };
        let [answers, authorities, additionals] = header.counts;
        for index in 0..answers + authorities + additionals {
            // CoreDNS too overlooks records that are counted but absent.
            if reader.rest().is_empty() {
                break;
            }
            let owner_len = reader.name_len()?;
            let record = reader.record_header()?;
            let data = reader.take(record.data_len)?;
            if record.rtype == OPT {
                if index < answers + authorities || owner_len != 1 || query.edns.is_some() {
                    return Err(WireError::BadOpt);
                }
                let edns = query.edns.insert(Edns::parse(&record, data)?);
                if edns.version == 0 && edns.options.has_bad_subnet() {
                    return Err(WireError::BadOpt);
                }
            } else if header.flags.opcode() == OPCODE_NOTIFY
                || SIGNING_TYPES.contains(&record.rtype)
            {
                query.packet.get_or_insert_with(|| Arc::new(packet.into()));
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
        self.packet = None;
    }

    /// For editing the options, after which the client's own packet must not go upstream.
    pub(crate) fn edit_edns(&mut self) -> &mut Option<Edns> {
        self.packet = None;
        &mut self.edns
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

    /// Whether it has an option, such as a subnet, that an upstream may tailor its answer to.
    pub(crate) fn has_end_to_end_option(&self) -> bool {
        let mut options = self.edns.iter().flat_map(|edns| edns.options.iter());
        options.any(|(code, _)| !EdnsOptions::is_hop_by_hop(code))
    }

    /// Why the exchange cannot be relayed whole as one question and one reply, if it cannot.
    pub(crate) fn obstacle_to_relaying(&self) -> Option<&'static str> {
        matches!(self.qtype, RecordType::AXFR | RecordType::IXFR)
            .then_some("zone transfers are not relayed")
    }

    /// The client's own packet, if that must go upstream as it is: a signed query, or a NOTIFY with
    /// records. Once its question or its options have been edited, it is an ordinary query.
    pub(crate) fn verbatim(&self) -> Option<&[u8]> {
        let packet = self.packet.as_ref()?.as_slice();
        let mut reader = Reader::at(packet, self.question_end() - 4);
        let asked = (reader.u16().ok()?, reader.u16().ok()?);
        (asked == (self.qtype.into(), self.qclass.into())).then_some(packet)
    }

    /// The offset at which the question ends, and so where a reply's records start.
    pub fn question_end(&self) -> usize {
        HEADER_LEN + self.name.as_wire().len() + 4
    }

    /// Appends the query as it goes to an upstream: with this ID and OPT, and its name in lower case.
    /// A signed query takes only the ID.
    pub fn write(&self, id: u16, edns: Option<&Edns>, out: &mut Vec<u8>) {
        if let Some(packet) = self.verbatim() {
            put_words(out, &[id]);
            return out.extend_from_slice(&packet[2..]);
        }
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
