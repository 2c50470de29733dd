//! `whoami`: tells a client its own address, port and transport.

use hickory_proto::rr::rdata::SRV;
use hickory_proto::rr::{Name, RData, Record};

use super::records::authoritative;
use super::tracer::Action;
use super::{BoxFuture, Handler, Next, Request, Response};
use crate::wire::Sections;

pub struct Whoami;

impl Handler for Whoami {
    fn name(&self) -> &'static str {
        "whoami"
    }

    fn handle<'a>(&'a self, request: &'a Request, _: Next<'a>) -> BoxFuture<'a, Response> {
        request.trace(|| Action::of(self.name(), 0, "answers"));
        request.mark_client_dependent();
        let (query, client) = (request.query(), request.client);
        let owner = query.name().to_hickory();
        // A name near the length limit has no room for the SRV's label.
        let service = owner.prepend_label(format!("_{}", client.transport.name()));
        let port = RData::SRV(SRV::new(0, 0, client.address.port(), Name::root()));
        let mut additionals = vec![Record::from_rdata(
            owner,
            0,
            client.address.ip().to_canonical().into(),
        )];
        additionals.extend(service.map(|service| Record::from_rdata(service, 0, port)));
        Box::pin(std::future::ready(authoritative(
            query,
            Sections {
                additionals,
                ..Sections::default()
            },
        )))
    }
}
