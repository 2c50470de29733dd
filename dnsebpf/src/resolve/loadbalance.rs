//! `loadbalance`: changes which record comes first.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use rand::seq::{IndexedRandom, SliceRandom};

use super::tracer::Action;
use super::{BoxFuture, Handler, Next, ReplyShape, Request, Response};
use crate::config;
use crate::wire::{Answer, Query, RecordSpan, RecordType, ResponseCode, Section, WireError};

/// The block must have `loadbalance`.
pub struct LoadBalance(pub Arc<config::Block>);

impl LoadBalance {
    fn settings(&self) -> &config::LoadBalance {
        let settings = self.0.load_balance.as_ref();
        settings.expect("the block has `loadbalance`")
    }

    fn is_round_robin(&self) -> bool {
        self.settings().weights.is_none()
    }

    fn weights_of(&self, query: &Query) -> Option<&BTreeMap<IpAddr, u8>> {
        self.settings()
            .weights
            .as_ref()?
            .get(query.name().as_wire())
    }

    /// The index of the first preferred network that holds the address, if any does.
    fn rank(&self, address: &[u8]) -> Option<usize> {
        let ip = ip(address)?;
        self.settings()
            .prefer
            .iter()
            .position(|network| network.contains(&ip))
    }

    fn arrange(&self, query: &Query, addresses: &mut [&[u8]]) {
        if self.is_round_robin() {
            addresses.shuffle(&mut rand::rng());
        } else if let Some(weights) = self.weights_of(query) {
            // An address that the file leaves out has the least weight.
            let weight = |&place: &usize| {
                ip(addresses[place])
                    .and_then(|ip| weights.get(&ip))
                    .map_or(1, |&weight| u32::from(weight))
            };
            let places: Vec<usize> = (0..addresses.len()).collect();
            if let Ok(&first) = places.choose_weighted(&mut rand::rng(), weight) {
                addresses.swap(0, first);
            }
        }
        if !self.settings().prefer.is_empty() {
            addresses.sort_by_key(|address| self.rank(address).unwrap_or(usize::MAX));
        }
    }

    fn shuffles_mail_exchanges(&self, query: &Query, answer: &Answer) -> bool {
        let is_exchange = |record: &RecordSpan| {
            (record.section, record.rtype) == (Section::Answer, RecordType::MX)
        };
        self.is_round_robin()
            && query.qtype == RecordType::MX
            && answer.records().filter(is_exchange).count() > 1
    }
}

impl Handler for LoadBalance {
    fn name(&self) -> &'static str {
        "loadbalance"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            let mut response = next.run(request).await;
            let (query, answer) = (request.query(), &mut response.answer);
            if answer.rcode == ResponseCode::NoError
                && answer.counts().iter().any(|&count| count > 1)
            {
                request.trace(|| Action::of(self.name(), 0, "may reorder the records"));
                answer.reorder_addresses(|addresses| self.arrange(query, addresses));
                if self.shuffles_mail_exchanges(query, answer) {
                    // Records that cannot be decoded keep their order.
                    let _ = shuffle_mail_exchanges(query, answer);
                }
            }
            response
        })
    }

    fn shape_replies(&self, shape: &mut ReplyShape) {
        shape.rotate = self.is_round_robin();
    }

    /// The kernel can only rotate addresses, evenly.
    fn must_see(&self, query: &Query, answer: &Answer) -> bool {
        let addresses = || answer.records().filter(|record| record.rtype.is_ip_addr());
        let has_preferred =
            || addresses().any(|record| self.rank(&answer.body()[record.data]).is_some());
        self.shuffles_mail_exchanges(query, answer)
            || (addresses().count() > 1 && (self.weights_of(query).is_some() || has_preferred()))
    }
}

fn shuffle_mail_exchanges(query: &Query, answer: &mut Answer) -> Result<(), WireError> {
    let mut sections = answer.sections(query)?;
    let runs = sections.answers.chunk_by_mut(|a, b| {
        a.record_type() == RecordType::MX && b.record_type() == RecordType::MX
    });
    runs.for_each(|run| run.shuffle(&mut rand::rng()));
    answer.set_sections(query, sections)
}

fn ip(data: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(data)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(data).map(IpAddr::from))
        .ok()
}
