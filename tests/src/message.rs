//! Building and reading DNS messages.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_proto::rr::rdata::{SOA, TXT};
use hickory_proto::rr::{Name, RData, Record, RecordType};

/// An absolute name, with its case kept.
#[track_caller]
pub fn dns_name(text: &str) -> Name {
    let mut name = Name::from_ascii(text).expect("a valid name");
    name.set_fqdn(true);
    name
}

/// A recursive query with a random ID and no EDNS.
#[track_caller]
pub fn query(name: &str, record_type: RecordType) -> Message {
    let mut message = Message::new(rand::random(), MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(dns_name(name), record_type));
    message
}

/// Adds an OPT record that advertises `size`.
pub fn with_edns(mut message: Message, size: u16) -> Message {
    let mut edns = Edns::new();
    edns.set_max_payload(size);
    message.set_edns(edns);
    message
}

/// An empty reply to `query`, as a recursive server would make it.
pub fn reply_to(query: &Message, code: ResponseCode) -> Message {
    let mut reply = Message::response(query.id, query.op_code);
    reply.metadata.recursion_desired = query.recursion_desired;
    reply.metadata.checking_disabled = query.checking_disabled;
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = code;
    reply.queries.clone_from(&query.queries);
    if let Some(asked) = &query.edns {
        let mut edns = Edns::new();
        edns.set_max_payload(4096)
            .set_dnssec_ok(asked.flags().dnssec_ok);
        reply.set_edns(edns);
    }
    reply
}

pub fn address_data(address: IpAddr) -> RData {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

/// TXT data that takes exactly `size` bytes on the wire.
pub fn text_data(size: usize) -> RData {
    let strings = (0..size)
        .step_by(256)
        .map(|start| vec![b'x'; (size - start).min(256) - 1]);
    RData::TXT(TXT::try_new(strings).expect("strings of at most 255 bytes"))
}

/// An SOA record of the root, whose TTL and minimum are both `ttl`.
pub fn soa(ttl: u32) -> Record {
    let (server, mailbox) = (dns_name("ns.test"), dns_name("hostmaster.test"));
    let data = SOA::new(server, mailbox, 1, 7200, 1800, 86400, ttl);
    Record::from_rdata(Name::root(), ttl, RData::SOA(data))
}

/// The A and AAAA records in the answer section, in order.
pub fn addresses(reply: &Message) -> Vec<IpAddr> {
    let answers = reply.answers.iter();
    answers.filter_map(|record| record.data.ip_addr()).collect()
}

#[track_caller]
pub fn encode(message: &Message) -> Vec<u8> {
    message.to_vec().expect("an encodable message")
}

/// Pads a query to over `size` bytes with an EDNS option, and advertises 4096.
pub fn padded(message: Message, size: usize) -> Message {
    const PADDING: u16 = 12;
    with_option(with_edns(message, 4096), PADDING, &vec![0; size])
}

/// Adds an option to the message's OPT record.
#[track_caller]
pub fn with_option(mut message: Message, code: u16, data: &[u8]) -> Message {
    let edns = message.edns.as_mut().expect("a message with EDNS");
    edns.options_mut()
        .insert(EdnsOption::Unknown(code, data.to_vec()));
    message
}
