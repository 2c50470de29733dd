//! `chaos`: the server's version, authors and host name, in class CH.

use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record};

use super::{BoxFuture, Handler, Next, Request, Response};
use crate::config;
use crate::wire::{Answer, DNSClass, Flags, Query, RecordType, ResponseCode, Sections};

pub struct Chaos(pub config::Chaos);

impl Chaos {
    fn answer(&self, query: &Query) -> Option<Response> {
        if (query.qclass, query.qtype) != (DNSClass::CH, RecordType::TXT) {
            return None;
        }
        let texts = match query.name().to_string().as_str() {
            "authors.bind." => self.0.authors.as_slice(),
            "version.bind." | "version.server." => std::slice::from_ref(&self.0.version),
            "hostname.bind." | "id.server." => std::slice::from_ref(&self.0.hostname),
            _ => return None,
        };
        let record = |text: &String| {
            let data = RData::TXT(TXT::try_from(text.clone()).ok()?);
            let mut record = Record::from_rdata(query.name().to_hickory(), 0, data);
            record.dns_class = DNSClass::CH;
            Some(record)
        };
        let sections = Sections {
            answers: texts.iter().filter_map(record).collect(),
            ..Sections::default()
        };
        Some(Answer::from_sections(query, Flags::NONE, ResponseCode::NoError, sections).into())
    }
}

impl Handler for Chaos {
    fn name(&self) -> &'static str {
        "chaos"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        next.unless(self.answer(request.query()), request)
    }
}
