//! Reads the DNS messages in an observed packet, of which only the start may have been copied.

use crate::dataplane::Observation;
use crate::wire::framing::declared_len;
use crate::wire::{DNSClass, Flags, HEADER_LEN, Name, Query};

pub(super) struct Message<'a> {
    /// The client's port and the message's ID, which a reply shares with its query.
    pub exchange: (u16, u16),
    /// Only its name and type are the message's.
    pub question: Query,
    /// The message, if all of it was copied.
    pub whole: Option<&'a [u8]>,
}

impl Message<'_> {
    /// Whether this query asks for the same answer as `question` does.
    pub fn is_plain_query(&self) -> bool {
        let query = self.whole.and_then(|bytes| Query::parse(bytes).ok());
        query.is_some_and(|query| {
            query.flags.has(Flags::RD)
                && !query.flags.has(Flags::CD)
                && !query.has_end_to_end_option()
        })
    }
}

/// The packet's standard queries of class IN, or the replies to such. In a TCP segment they are found
/// only if it starts with a message's length.
pub(super) fn messages<'a>(observation: &Observation<'a>) -> impl Iterator<Item = Message<'a>> {
    let (is_tcp, is_whole) = (observation.is_tcp, observation.is_whole);
    let (is_reply, port) = (observation.asker.is_none(), observation.client_port);
    let mut rest = observation.payload;
    std::iter::from_fn(move || {
        let (bytes, is_whole) = if is_tcp {
            let (len, framed) = (declared_len(rest)?, &rest[2..]);
            let bytes;
            (bytes, rest) = framed.split_at(len.min(framed.len()));
            (bytes, bytes.len() == len)
        } else {
            (std::mem::take(&mut rest), is_whole)
        };
        Some(Message {
            exchange: (port, u16::from_be_bytes(*bytes.first_chunk()?)),
            question: question_in(bytes, is_reply)?,
            whole: is_whole.then_some(bytes),
        })
    })
}

fn question_in(message: &[u8], is_reply: bool) -> Option<Query> {
    let word = |at: usize| Some(u16::from_be_bytes(*message.get(at..)?.first_chunk()?));
    let (flags, questions) = (Flags(word(2)?), word(4)?);
    if flags.has(Flags::QR) != is_reply || flags.opcode() != 0 || questions != 1 {
        return None;
    }
    let name = Name::from_wire(message.get(HEADER_LEN..)?).ok()?;
    let name_end = HEADER_LEN + name.as_wire().len();
    let (qtype, class) = (word(name_end)?, word(name_end + 2)?);
    (DNSClass::from(class) == DNSClass::IN).then(|| Query::new(name, qtype.into()))
}
