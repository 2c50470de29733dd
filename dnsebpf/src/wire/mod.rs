//! DNS messages as bytes, parsed only as far as answering a query needs.
//!
//! [`Query::parse`] reads a client's packet, and [`Query::write`] writes it for an upstream.
//! [`Answer::parse`] validates the upstream's reply and repacks its records into an [`Answer`],
//! which is the form that the cache stores. [`Answer::render`] turns that into the reply for one
//! client. Directives that build or edit records convert an answer to and from [`Sections`], which
//! is slower.
//!
//! Every packet is untrusted, and is read through the bounds-checked cursor in `reader`. The
//! fuzzers include this directory by path, so it may not use the crate's other modules.

mod answer;
pub(crate) mod conclusion;
mod edns;
mod flags;
pub(crate) mod framing;
mod mnemonic;
mod name;
mod query;
mod reader;
mod rejection;
mod render;
mod repack;
mod sections;
#[cfg(test)]
mod tests;
mod truncate;

pub use answer::{Answer, RecordSpan, Section};
pub use edns::{Edns, EdnsOptions};
pub use flags::Flags;
pub use hickory_proto::op::ResponseCode;
pub use hickory_proto::rr::{DNSClass, RecordType};
pub use mnemonic::{class_name, rcode_name, type_name};
pub use name::Name;
pub use query::Query;
pub use rejection::Rejection;
pub use render::ReplyLimits;
pub use sections::Sections;

pub const HEADER_LEN: usize = 12;

/// The size of reply that every client can receive over UDP (RFC 1035, section 4.2.1).
pub const MIN_UDP_SIZE: u16 = 512;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the message ends too early")]
    Short,
    #[error("a name is malformed or too long")]
    BadName,
    #[error("a compression pointer does not lead back to a name")]
    BadPointer,
    #[error("a record's data does not fit its type")]
    BadRecord,
    #[error("an OPT record is malformed, misplaced or repeated")]
    BadOpt,
    #[error("the message is not a reply")]
    NotAReply,
    #[error("the reply is for another question")]
    WrongQuestion,
    #[error("the records are too large for one message")]
    TooLarge,
    #[error("{0}")]
    Records(String),
}
