//! The upstream's answers. A name's first label says what kind it gets.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::{CNAME, MX, NS, PTR, SRV};

pub fn reply(request: &Request) -> Message {
    let name = &request.message.queries[0].name;
    let record = |owner: &str, ttl, data| Record::from_rdata(dns_name(owner), ttl, data);
    let address = |n| address_data([192, 0, 2, n].into());
    let alias = || request.answer(300, [RData::CNAME(CNAME(dns_name("target.example.test")))]);
    let with = |mut reply: Message, edit: &dyn Fn(&mut Message)| {
        edit(&mut reply);
        reply
    };
    let delegation = |reply: &mut Message| {
        reply.add_authority(record(
            "example.test",
            900,
            RData::NS(NS(dns_name("ns.example.test"))),
        ));
        reply.add_additional(record("ns.example.test", 20, address(53)));
    };
    match (request.name.split('.').next().unwrap(), request.record_type) {
        ("servfail", _) => request.empty(ResponseCode::ServFail),
        ("refused", _) => request.empty(ResponseCode::Refused),
        ("notimp", _) => request.empty(ResponseCode::NotImp),
        ("bare-nx", _) => request.empty(ResponseCode::NXDomain),
        ("bare-empty", _) => request.empty(ResponseCode::NoError),
        ("long-nx", _) => request.nxdomain(86_400),
        ("brief-nx", _) => request.nxdomain(1),
        ("referral", _) => with(request.empty(ResponseCode::NoError), &delegation),
        ("dangling", _) => with(request.nxdomain(60), &|reply| {
            reply.answers = alias().answers
        }),
        ("alias", RecordType::A) => with(alias(), &|reply| {
            reply.add_answers((1..=3).map(|n| record("target.example.test", 40, address(n))));
        }),
        ("alias", _) => with(request.nodata(60), &|reply| reply.answers = alias().answers),
        ("glued", _) => with(request.default_reply(), &delegation),
        ("owned", _) => with(request.default_reply(), &|reply| {
            reply.metadata.authoritative = true
        }),
        ("signed", _) => with(request.default_reply(), &|reply| {
            let edns = request.message.edns.as_ref();
            let dnssec_ok = edns.is_some_and(|edns| edns.flags().dnssec_ok);
            reply.metadata.authentic_data = dnssec_ok || request.message.authentic_data;
        }),
        ("zero", _) => request.answer(0, [address(1)]),
        ("long", _) => request.answer(86_400, [address(1)]),
        ("several", RecordType::A) => request.answer(60, (1..=5).map(address)),
        ("many", RecordType::A) => request.answer(60, (1..=42).map(address)),
        ("v4only", RecordType::AAAA) => request.nodata(60),
        ("large", RecordType::TXT) => request.answer(60, [text_data(1000)]),
        (_, RecordType::TXT) => request.answer(60, [text_data(20), text_data(30)]),
        (_, RecordType::MX) => request.answer(
            60,
            [10, 20].map(|rank| RData::MX(MX::new(rank, dns_name("mail.example.test")))),
        ),
        (_, RecordType::PTR) => {
            request.answer(60, [RData::PTR(PTR(dns_name("host.example.test")))])
        }
        (_, RecordType::SRV) => {
            let target = name.prepend_label("pod").unwrap();
            let mut reply = request.answer(60, [RData::SRV(SRV::new(0, 100, 443, target.clone()))]);
            reply.add_additional(Record::from_rdata(target, 60, address(7)));
            reply
        }
        _ => request.default_reply(),
    }
}
