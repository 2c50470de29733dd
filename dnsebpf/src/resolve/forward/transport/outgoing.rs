//! A query as it goes to an upstream.

use std::ops::Range;
use std::sync::Arc;

use super::Failure;
use crate::client::ClientId;
use crate::wire::framing::append_frame;
use crate::wire::{Answer, Edns, EdnsOptions, Flags, Query};

/// Fits one packet on any path (DNS Flag Day 2020).
const SAFE_UDP_SIZE: u16 = 1232;
const MAX_UDP_SIZE: u16 = 4096;
/// Far more than a subnet and a few local options need.
const MAX_OPTIONS_LEN: usize = 512;
/// Where a header has its count of questions.
const QUESTION_COUNT: Range<usize> = 4..6;

/// Options that concern only the hop from the client to us.
const HOP_OPTIONS: [u16; 5] = [
    EdnsOptions::NSID,
    EdnsOptions::EXPIRE,
    EdnsOptions::COOKIE,
    EdnsOptions::KEEPALIVE,
    EdnsOptions::PADDING,
];

pub struct Outgoing {
    query: Query,
    pub client: ClientId,
}

impl Outgoing {
    /// The answer may be shared, so what is asked must not depend on who asked first: recursion,
    /// the AD bit and EDNS are always requested.
    pub fn new(query: &Query, client: ClientId, udp_size_cap: u16) -> Arc<Self> {
        let mut query = query.clone();
        query.flags = query.flags.only(Flags::OPCODE | Flags::CD) | Flags::RD | Flags::AD;
        let edns = query.edns.get_or_insert_with(Edns::default);
        edns.udp_size = edns
            .udp_size
            .clamp(SAFE_UDP_SIZE, MAX_UDP_SIZE)
            .min(udp_size_cap);
        edns.options.retain(|code| !HOP_OPTIONS.contains(&code));
        if edns.options.wire_len() > MAX_OPTIONS_LEN {
            edns.options = EdnsOptions::default();
        }
        Arc::new(Self { query, client })
    }

    /// One of the daemon's own queries, sent as it is.
    pub fn probe(query: Query) -> Arc<Self> {
        let client = ClientId::Daemon;
        Arc::new(Self { query, client })
    }

    /// Whether it carries an option, such as a subnet, that the upstream may tailor its answer to.
    pub fn has_options(&self) -> bool {
        let edns = self.query.edns.as_ref();
        edns.is_some_and(|edns| !edns.options.is_empty())
    }

    /// The same query for a server that predates EDNS. `None` if it has no EDNS already.
    pub fn without_edns(&self) -> Option<Arc<Self>> {
        let mut query = self.query.clone();
        query.edns.take()?;
        let client = self.client;
        Some(Arc::new(Self { query, client }))
    }

    pub(super) fn append_frame(&self, id: u16, out: &mut Vec<u8>) {
        append_frame(out, |out| {
            self.query.write(id, self.query.edns.as_ref(), out)
        });
    }

    /// `None` unless `message` is a well-formed reply to this question.
    pub(super) fn accept(&self, message: &[u8]) -> Option<Result<Answer, Failure>> {
        let answer = Answer::parse(message, &self.query).ok()?;
        if message.get(QUESTION_COUNT) == Some(&[0, 0]) {
            return Some(Err(Failure::Rejected(answer.rcode)));
        }
        Some(Ok(answer))
    }
}
