//! The reply to a packet that is not a query that can be resolved.

use super::edns::OPT;
use super::reader::{Header, Reader, put_words};
use super::{Edns, Flags, HEADER_LEN, MIN_UDP_SIZE, Name, ResponseCode, WireError};

/// Why a packet is not a query that can be resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// Send nothing. The packet is a reply or is shorter than a header, and answering it could
    /// start a packet loop.
    Ignore,
    /// Send a reply with this header: FORMERR or NOTIMP.
    Reply([u8; HEADER_LEN]),
}

impl Rejection {
    pub(super) fn new(header: &Header, rcode: ResponseCode) -> Self {
        let echoed = header.flags.only(Flags::OPCODE | Flags::RD | Flags::CD);
        let flags = Flags::QR | echoed | Flags(rcode.into());
        let mut reply = [0; HEADER_LEN];
        reply[..2].copy_from_slice(&header.id.to_be_bytes());
        reply[2..4].copy_from_slice(&flags.0.to_be_bytes());
        Self::Reply(reply)
    }

    /// The whole reply to `packet`, which is never the longer of the two.
    ///
    /// It repeats the question, by which clients match replies. It has an OPT record if the packet
    /// has one, or the client would conclude that we lack EDNS (RFC 6891, section 7).
    pub(crate) fn reply_to(self, packet: &[u8]) -> Option<Vec<u8>> {
        let Self::Reply(header) = self else {
            return None;
        };
        let (question, opt) = (only_question(packet), find_opt(packet).ok());
        let mut reply = header[..4].to_vec();
        let counts = [question.is_some().into(), 0, 0, opt.is_some().into()];
        put_words(&mut reply, &counts);
        reply.extend_from_slice(question.unwrap_or_default());
        if let Some(opt) = opt {
            opt.write(0, &mut reply);
        }
        Some(reply)
    }
}

fn only_question(packet: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::at(packet, 0);
    if reader.header().ok()?.questions != 1 {
        return None;
    }
    let name = Name::from_wire(reader.rest()).ok()?;
    reader.take(name.as_wire().len() + 4).ok()
}

/// The OPT record that answers the packet's first, whatever is wrong with that or after it.
fn find_opt(packet: &[u8]) -> Result<Edns, WireError> {
    let mut reader = Reader::at(packet, 0);
    let header = reader.header()?;
    for _ in 0..header.questions {
        reader.skip_name()?;
        reader.take(4)?;
    }
    for _ in 0..header.counts.into_iter().map(usize::from).sum() {
        reader.skip_name()?;
        let record = reader.record_header()?;
        if record.rtype == OPT {
            let asked = Edns::parse(&record, &[])?;
            let udp_size = asked.udp_size.max(MIN_UDP_SIZE);
            return Ok(Edns::new(udp_size, asked.dnssec_ok));
        }
        reader.take(record.data_len)?;
    }
    Err(WireError::Short)
}
