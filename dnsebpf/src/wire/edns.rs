//! The OPT record (RFC 6891).

use super::WireError;
use super::reader::{Reader, RecordHeader, put_words};

pub(super) const OPT: u16 = 41;
const DNSSEC_OK: u16 = 0x8000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edns {
    pub udp_size: u16,
    pub version: u8,
    pub dnssec_ok: bool,
    pub options: EdnsOptions,
}

impl Edns {
    /// The length of an OPT record with no options.
    pub const BARE_LEN: usize = 11;

    pub fn new(udp_size: u16, dnssec_ok: bool) -> Self {
        Self {
            udp_size,
            dnssec_ok,
            ..Self::default()
        }
    }

    pub(super) fn parse(header: &RecordHeader, data: &[u8]) -> Result<Self, WireError> {
        let mut reader = Reader::at(data, 0);
        while !reader.rest().is_empty() {
            next_option(&mut reader).ok_or(WireError::BadOpt)?;
        }
        Ok(Self {
            udp_size: header.class,
            version: (header.ttl >> 16) as u8,
            dnssec_ok: header.ttl as u16 & DNSSEC_OK != 0,
            options: EdnsOptions(data.to_vec()),
        })
    }

    pub(super) fn write(&self, extended_rcode: u8, out: &mut Vec<u8>) {
        let status = u16::from_be_bytes([extended_rcode, self.version]);
        let flags = if self.dnssec_ok { DNSSEC_OK } else { 0 };
        let options = &self.options.0;
        out.push(0);
        put_words(
            out,
            &[OPT, self.udp_size, status, flags, options.len() as u16],
        );
        out.extend_from_slice(options);
    }
}

/// A well-formed list of options, in wire form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EdnsOptions(Vec<u8>);

impl EdnsOptions {
    pub const NSID: u16 = 3;
    pub const CLIENT_SUBNET: u16 = 8;
    pub const EXPIRE: u16 = 9;
    pub const COOKIE: u16 = 10;
    pub const KEEPALIVE: u16 = 11;
    pub const PADDING: u16 = 12;
    pub const EXTENDED_ERROR: u16 = 15;

    /// Whether the option concerns only the two ends of one exchange, so that it is not passed on.
    pub(crate) fn is_hop_by_hop(code: u16) -> bool {
        matches!(
            code,
            Self::NSID | Self::EXPIRE | Self::COOKIE | Self::KEEPALIVE | Self::PADDING
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn wire_len(&self) -> usize {
        self.0.len()
    }

    /// Each option's code and data.
    pub fn iter(&self) -> impl Iterator<Item = (u16, &[u8])> {
        let mut reader = Reader::at(&self.0, 0);
        std::iter::from_fn(move || next_option(&mut reader))
    }

    pub fn get(&self, code: u16) -> Option<&[u8]> {
        self.iter()
            .find(|(found, _)| *found == code)
            .map(|(_, data)| data)
    }

    /// Whether a subnet option has an unknown family, or a prefix longer than its addresses
    /// (RFC 7871, section 6). Family 0 is how older versions of dig write a prefix of 0.
    pub(super) fn has_bad_subnet(&self) -> bool {
        let is_valid = |data: &[u8]| {
            matches!(
                data,
                [0, 0, 0, _, ..] | [0, 1, ..=32, ..=32, ..] | [0, 2, ..=128, ..=128, ..]
            )
        };
        self.iter()
            .any(|(code, data)| code == Self::CLIENT_SUBNET && !is_valid(data))
    }

    /// Appends an option. It is dropped if the list would no longer fit in a record.
    pub fn push(&mut self, code: u16, data: &[u8]) {
        if self.0.len() + 4 + data.len() <= usize::from(u16::MAX) {
            put_words(&mut self.0, &[code, data.len() as u16]);
            self.0.extend_from_slice(data);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(u16) -> bool) {
        let all = std::mem::take(self);
        for (code, data) in all.iter().filter(|(code, _)| keep(*code)) {
            self.push(code, data);
        }
    }
}

fn next_option<'a>(reader: &mut Reader<'a>) -> Option<(u16, &'a [u8])> {
    let (code, len) = (reader.u16().ok()?, reader.u16().ok()?);
    Some((code, reader.take(len.into()).ok()?))
}
