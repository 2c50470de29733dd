//! A query as it goes to an upstream.

use std::ops::Range;
use std::sync::Arc;

use super::Failure;
use crate::client::{Client, ClientId, Transport};
use crate::observe::dnstap::ForwarderTap;
use crate::resolve::request::Purpose;
use crate::wire::framing::append_frame;
use crate::wire::{Answer, Edns, EdnsOptions, Flags, MIN_UDP_SIZE, Query, WireError};

/// Fits one packet on any path (DNS Flag Day 2020).
const SAFE_UDP_SIZE: u16 = 1232;
const MAX_UDP_SIZE: u16 = 4096;
/// With any name, the query then has at most `SAFE_UDP_SIZE` bytes. Clients share sockets, and a
/// datagram that is too large for the path would fail the others' queries too.
const MAX_OPTIONS_LEN: usize = 950;
/// Where a header has its count of questions.
const QUESTION_COUNT: Range<usize> = 4..6;

/// How much of a query is sent. Each leaves out what the one before it did, and more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    #[default]
    Full,
    /// It means the same, but takes only 512 bytes. So it has no OPT, unless for DO or an option.
    Small,
    /// No AD bit, and no options.
    Plain,
    /// No OPT, even for DO. A client that validates would reject the answer, so this is only for a
    /// server that has rejected the others.
    WithoutDnssec,
}

impl Shape {
    pub const USUAL: [Self; 3] = [Self::Full, Self::Small, Self::Plain];
}

pub struct Outgoing {
    query: Query,
    pub client: ClientId,
    /// How the client asked.
    pub transport: Transport,
    pub(in crate::resolve) purpose: Purpose,
    /// Present if the query's block has `dnstap`.
    pub(super) tap: Option<Arc<ForwarderTap>>,
}

impl Outgoing {
    pub(in crate::resolve) fn for_client(
        query: &Query,
        client: &Client,
        purpose: Purpose,
        udp_size_cap: u16,
    ) -> Arc<Self> {
        Arc::new(Self {
            query: Self::full_query(query, udp_size_cap),
            client: client.id,
            transport: match client.id {
                ClientId::Daemon => Transport::Udp,
                _ => client.transport,
            },
            purpose,
            tap: None,
        })
    }

    /// The answer may be shared, so what is asked must not depend on who asked first: recursion,
    /// the AD bit and EDNS are always requested.
    fn full_query(query: &Query, udp_size_cap: u16) -> Query {
        let mut query = query.clone();
        if query.verbatim().is_some() {
            return query;
        }
        query.flags = query.flags.only(Flags::OPCODE | Flags::CD) | Flags::RD | Flags::AD;
        let edns = query.edns.get_or_insert_with(Edns::default);
        edns.udp_size = edns
            .udp_size
            .clamp(SAFE_UDP_SIZE, MAX_UDP_SIZE)
            .min(udp_size_cap);
        edns.options
            .retain(|code| !EdnsOptions::is_hop_by_hop(code));
        query
    }

    /// One of the daemon's own queries, sent as it is.
    pub fn probe(query: Query) -> Arc<Self> {
        Arc::new(Self {
            query,
            client: ClientId::Daemon,
            transport: Transport::Udp,
            purpose: Purpose::Asked,
            tap: None,
        })
    }

    pub fn with_tap(&self, tap: Arc<ForwarderTap>) -> Arc<Self> {
        let (query, tap) = (self.query.clone(), Some(tap));
        Arc::new(Self {
            query,
            tap,
            ..*self
        })
    }

    /// Whether it may be slow while no client waits for it, so that none should wait behind it.
    pub(super) fn goes_alone(&self) -> bool {
        self.purpose == Purpose::Repeat
    }

    /// Whether it carries an option, such as a subnet, that the upstream may tailor its answer to.
    pub fn has_options(&self) -> bool {
        let edns = self.query.edns.as_ref();
        edns.is_some_and(|edns| !edns.options.is_empty())
    }

    pub fn has_oversized_options(&self) -> bool {
        let edns = self.query.edns.as_ref();
        !self.is_verbatim() && edns.is_some_and(|edns| edns.options.wire_len() > MAX_OPTIONS_LEN)
    }

    /// Whether it is the client's own packet, whose reply the client gets as it is.
    pub fn is_verbatim(&self) -> bool {
        self.query.verbatim().is_some()
    }

    pub fn fits_datagram(&self) -> bool {
        (self.query.verbatim()).is_none_or(|packet| packet.len() <= SAFE_UDP_SIZE.into())
    }

    /// The ID that it should keep, because SIG(0) signs that too.
    pub(super) fn own_id(&self) -> Option<u16> {
        self.is_verbatim().then_some(self.query.id)
    }

    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        fn meaning(query: &Query) -> impl PartialEq {
            let edns = query.edns.as_ref();
            let edns = edns.map(|edns| (edns.dnssec_ok, &edns.options));
            (query.name(), query.qtype, query.qclass, query.flags, edns)
        }
        meaning(&self.query) == meaning(&other.query)
            && self.query.verbatim() == other.query.verbatim()
    }

    pub fn in_shape(&self, shape: Shape) -> Arc<Self> {
        let (query, tap) = (self.shaped(shape), self.tap.clone());
        Arc::new(Self {
            query,
            tap,
            ..*self
        })
    }

    /// The next shape that makes a difference to this query.
    pub fn shape_after(&self, shape: Shape) -> Option<Shape> {
        let mut shapes = Shape::USUAL.into_iter().chain([Shape::WithoutDnssec]);
        shapes.find(|&next| next > shape && self.shaped(next) != self.shaped(shape))
    }

    fn shaped(&self, shape: Shape) -> Query {
        let mut query = self.query.clone();
        if self.is_verbatim() {
            return query;
        }
        if shape >= Shape::Plain {
            query.flags = query.flags.without(Flags::AD);
        }
        if let Some(edns) = query.edns.as_mut().filter(|_| shape >= Shape::Small) {
            edns.udp_size = MIN_UDP_SIZE;
            edns.options.retain(|_| shape < Shape::Plain);
            if !edns.dnssec_ok && edns.options.is_empty() || shape == Shape::WithoutDnssec {
                query.edns = None;
            }
        }
        query
    }

    pub(super) fn append_frame(&self, id: u16, out: &mut Vec<u8>) {
        append_frame(out, |out| {
            self.query.write(id, self.query.edns.as_ref(), out)
        });
    }

    /// `None` unless `message` is a reply to this question.
    pub(super) fn accept(&self, message: &[u8]) -> Option<Result<Answer, Failure>> {
        let answer = match Answer::parse(message, &self.query) {
            Ok(answer) => answer,
            Err(WireError::NotAReply | WireError::WrongQuestion) => return None,
            Err(error) => return Some(Err(Failure::Unreadable(error))),
        };
        if message.get(QUESTION_COUNT) == Some(&[0, 0]) {
            return Some(Err(Failure::Rejected(answer.rcode)));
        }
        Some(Ok(answer))
    }
}
