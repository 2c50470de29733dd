//! Messages for simulated clients and upstreams. They are made and read with hickory, so that a
//! fault in our own wire code cannot hide itself.

use std::io;
use std::net::IpAddr;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::wire::framing::append_frame;

fn absolute(name: &str) -> Name {
    Name::from_ascii(format!("{name}.")).unwrap()
}

pub fn query(id: u16, name: &str, qtype: RecordType) -> Message {
    let mut query = Message::new(id, MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(absolute(name), qtype));
    query
}

/// The name that a message asks about, without its final dot.
pub fn name_of(message: &Message) -> String {
    let name = message.queries[0].name.to_ascii();
    name.trim_end_matches('.').to_owned()
}

pub fn empty_reply(query: &Message, rcode: ResponseCode) -> Message {
    let mut reply = Message::response(query.id, query.op_code);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = rcode;
    reply.queries.clone_from(&query.queries);
    reply
}

pub fn truncated_reply(query: &Message) -> Message {
    let mut reply = empty_reply(query, ResponseCode::NoError);
    reply.metadata.truncation = true;
    reply
}

pub fn address_reply(query: &Message, addresses: &[IpAddr], ttl: u32) -> Message {
    let mut reply = empty_reply(query, ResponseCode::NoError);
    for &address in addresses {
        let owner = query.queries[0].name.clone();
        reply.add_answer(Record::from_rdata(owner, ttl, address.into()));
    }
    reply
}

/// NXDOMAIN or NODATA, with an SOA record that has this serial number.
pub fn denial(query: &Message, rcode: ResponseCode, serial: u32, ttl: u32) -> Message {
    let soa = SOA::new(
        absolute("ns.test"),
        absolute("admin.test"),
        serial,
        1,
        1,
        1,
        ttl,
    );
    let mut reply = empty_reply(query, rcode);
    reply.add_authority(Record::from_rdata(Name::root(), ttl, RData::SOA(soa)));
    reply
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    append_frame(&mut frame, |out| out.extend_from_slice(message));
    frame
}

pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}
