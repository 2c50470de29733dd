//! Upstreams that mishandle EDNS, or send replies that break the format.

use hickory_proto::op::OpCode;

use super::*;

/// Where a header has the low byte of its count of additional records.
const ADDITIONAL_COUNT: usize = 11;
const OPT_LEN: usize = 11;
const ADDRESS_RECORD_LEN: usize = 16;

/// What the upstream does with a query. `None` is the usual reply.
type Oddity = fn(&Request) -> Option<Action>;

fn to_edns(request: &Request, action: impl Into<Action>) -> Option<Action> {
    request.message.edns.is_some().then(|| action.into())
}

fn copy_opt_ahead_of_the_answer(request: &Request) -> Option<Action> {
    let mut bytes = encode(&request.default_reply());
    let start = bytes.len() - OPT_LEN - ADDRESS_RECORD_LEN;
    bytes[start..].rotate_right(OPT_LEN);
    to_edns(request, Action::Raw(bytes)).filter(|_| request.record_type == RecordType::A)
}

const ODDITIES: [(&str, Oddity); 8] = [
    ("drops", |request| to_edns(request, Action::Silence)),
    ("notimp", |request| {
        to_edns(request, request.empty(ResponseCode::NotImp))
    }),
    ("servfail", |request| {
        to_edns(request, request.empty(ResponseCode::ServFail))
    }),
    ("bare-formerr", |request| {
        let id = request.message.id;
        to_edns(
            request,
            Message::error_msg(id, OpCode::Query, ResponseCode::FormErr),
        )
    }),
    ("formerr-then-truncates", |request| {
        let mut truncated = request.empty(ResponseCode::NoError);
        truncated.metadata.truncation = true;
        to_edns(request, request.empty(ResponseCode::FormErr))
            .or((request.transport == Transport::Udp).then(|| truncated.into()))
    }),
    ("copies-opt", copy_opt_ahead_of_the_answer),
    ("counts-too-many", |request| {
        let mut bytes = encode(&request.default_reply());
        bytes[ADDITIONAL_COUNT] += 1;
        (request.transport == Transport::Udp).then_some(Action::Raw(bytes))
    }),
    ("cuts", |request| {
        let mut bytes = encode(&request.default_reply());
        bytes.truncate(bytes.len() - OPT_LEN - 2);
        (request.transport == Transport::Udp).then_some(Action::Raw(bytes))
    }),
];

#[test]
fn what_works_for_a_client_without_edns_works_through_us() {
    for (label, oddity) in ODDITIES {
        let rig = Rig::new("cache 30\nforward . U1");
        rig.first.respond(move |request| {
            oddity(request).unwrap_or_else(|| request.default_reply().into())
        });
        for transport in TRANSPORTS {
            let name = format!("{label}.{transport:?}.test").to_lowercase();
            let reply = rig.exchange(transport, &query(&name, RecordType::A));
            assert_resolved(&reply, &name);
            assert!(!reply.truncation, "{reply}");
        }
        assert!(!rig.daemon.log().contains("timeout"));
    }
}
