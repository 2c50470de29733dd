//! Numbered names. The number decides the answer, so that every reply can be checked cheaply.

use std::net::Ipv6Addr;

use dnsebpf_tests::{RecordType, encode, query};

use super::batch::MAX_MESSAGE;

pub const HEADER: usize = 12;
/// Where the first label of a numbered name ends in a message.
pub const LABEL_END: usize = HEADER + 11;
const DIGITS: std::ops::Range<usize> = HEADER + 2..LABEL_END;
const RESPONSE: u8 = 0x80;

/// A name's first letter, which tells the upstream how to answer it.
pub mod kind {
    /// Its TTL is an hour.
    pub const STEADY: u8 = b'n';
    /// It exists in the namespaces `default` and `other`, with a TTL of 5 to 30 s and no AAAA record.
    pub const SERVICE: u8 = b's';
    /// It exists in `api.example`, with a TTL of 5 to 30 s.
    pub const OUTSIDE: u8 = b'e';
    /// Like [`OUTSIDE`], but every answer and denial lasts 5 s.
    pub const BRIEF: u8 = b'b';
}

pub const UDP_ZONE: &str = "udp.example";
/// Every contender forwards this zone over TCP.
pub const TCP_ZONE: &str = "tcp.example";

/// Queries for the addresses of `n<nine digits>.<zone>`.
pub struct Template(Vec<u8>);

impl Template {
    pub fn new(zone: &str) -> Self {
        Self(encode(&query(&name(kind::STEADY, 0, zone), RecordType::A)))
    }

    /// Writes the query for `number`, and returns the length.
    pub fn write(&self, number: u32, id: u16, buffer: &mut [u8; MAX_MESSAGE]) -> usize {
        buffer[..self.0.len()].copy_from_slice(&self.0);
        buffer[..2].copy_from_slice(&id.to_be_bytes());
        let mut rest = number;
        for digit in buffer[DIGITS].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        self.0.len()
    }

    /// Whether `reply` is a response to the question for `number`.
    pub fn is_reply(&self, number: u32, reply: &[u8]) -> bool {
        reply.len() >= self.0.len()
            && reply[2] & RESPONSE != 0
            && number_in(reply) == number
            && reply[DIGITS.end..self.0.len()] == self.0[DIGITS.end..]
    }

    /// Whether `reply` is a response to that question, and holds the name's one address.
    pub fn is_answer(&self, number: u32, reply: &[u8]) -> bool {
        self.is_reply(number, reply)
            && response_code(reply) == 0
            && reply[6..8] == [0, 1]
            && reply.ends_with(&number.to_be_bytes())
    }
}

pub fn name(kind: u8, number: u32, suffix: &str) -> String {
    format!("{}{number:09}.{suffix}", char::from(kind))
}

pub fn ipv6_address(number: u32) -> Ipv6Addr {
    Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number))
}

pub fn number_in(message: &[u8]) -> u32 {
    let digits = message.get(DIGITS).unwrap_or_default();
    digits.iter().fold(0, |number: u32, digit| {
        number.wrapping_mul(10).wrapping_add(u32::from(digit & 15))
    })
}

pub fn id_of(message: &[u8]) -> Option<u16> {
    message.first_chunk().copied().map(u16::from_be_bytes)
}

fn response_code(reply: &[u8]) -> u8 {
    reply[3] & 15
}
