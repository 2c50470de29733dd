//! What a reply says, as a script writes it.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result};
use hickory_proto::op::{Message, ResponseCode};

use super::words::Words;
use crate::simulation::message::{address_reply, denial, empty_reply, truncated_reply};
use crate::wire::rcode_name;

const DEFAULT_TTL: u32 = 30;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Address(IpAddr),
    /// NOERROR here means NODATA.
    Empty(ResponseCode),
    Truncated,
}

#[derive(Clone, Copy)]
pub struct Content {
    kind: Kind,
    ttl: Option<u32>,
}

impl Content {
    pub fn parse(words: &mut Words) -> Result<Self> {
        let kind = match words.next()? {
            "A" | "AAAA" => Kind::Address(words.parse()?),
            "NODATA" => Kind::Empty(ResponseCode::NoError),
            "truncated" => Kind::Truncated,
            word => {
                let mut rcodes = (1..16).map(<ResponseCode as From<u16>>::from);
                let rcode = rcodes.find(|&rcode| rcode_name(rcode) == word);
                Kind::Empty(rcode.with_context(|| format!("`{word}` is no kind of reply"))?)
            }
        };
        let mut ttl = None;
        if words.accept("ttl") {
            ttl = Some(words.parse()?);
        }
        Ok(Self { kind, ttl })
    }

    pub fn of(reply: &Message) -> Self {
        let address = reply
            .answers
            .last()
            .and_then(|record| record.data.ip_addr());
        let kind = match address {
            _ if reply.truncation => Kind::Truncated,
            Some(address) if reply.response_code == ResponseCode::NoError => Kind::Address(address),
            _ => Kind::Empty(reply.response_code),
        };
        let record = reply.answers.last().or(reply.authorities.first());
        Self {
            kind,
            ttl: record.map(|record| record.ttl),
        }
    }

    /// Whether `got` is as expected. A TTL that the script leaves out may be any.
    pub fn admits(&self, got: &Self) -> bool {
        self.kind == got.kind && (self.ttl.is_none() || self.ttl == got.ttl)
    }

    pub fn reply_to(&self, query: &Message) -> Message {
        let ttl = self.ttl.unwrap_or(DEFAULT_TTL);
        match self.kind {
            Kind::Address(address) => address_reply(query, &[address], ttl),
            Kind::Empty(rcode @ (ResponseCode::NoError | ResponseCode::NXDomain)) => {
                denial(query, rcode, 1, ttl)
            }
            Kind::Empty(rcode) => empty_reply(query, rcode),
            Kind::Truncated => truncated_reply(query),
        }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Kind::Address(IpAddr::V4(address)) => write!(f, "A {address}")?,
            Kind::Address(IpAddr::V6(address)) => write!(f, "AAAA {address}")?,
            Kind::Empty(ResponseCode::NoError) => write!(f, "NODATA")?,
            Kind::Empty(rcode) => write!(f, "{}", rcode_name(rcode))?,
            Kind::Truncated => write!(f, "truncated")?,
        }
        match self.ttl {
            Some(ttl) => write!(f, " ttl {ttl}"),
            None => Ok(()),
        }
    }
}
