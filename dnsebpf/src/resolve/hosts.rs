//! `hosts`: addresses and names from hosts lines.
//!
//! The entries are part of the configuration, so a changed file arrives as a reload.

use std::sync::{Arc, LazyLock};

use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{RData, Record};
use prometheus_client::metrics::gauge::Gauge;

use super::records::{authoritative, zone_name};
use super::{BoxFuture, Context, Handler, Next, Plugin, Request, Response};
use crate::clock::{Clock, SystemClock};
use crate::config::{self, HostsAnswer};
use crate::metrics::{Labelled, register};
use crate::wire::{RecordType, Sections};

static ENTRIES: LazyLock<Labelled<1, Gauge>> = LazyLock::new(|| {
    register(
        "coredns_hosts_entries",
        "Entries in each hosts source",
        Labelled::default(),
    )
});
static RELOADED: LazyLock<Gauge> = LazyLock::new(|| {
    register(
        "coredns_hosts_reload_timestamp_seconds",
        "When hosts entries were last loaded",
        Gauge::default(),
    )
});

pub struct Hosts {
    sources: Vec<config::Hosts>,
    _series: Vec<Arc<Series>>,
}

/// A source's `coredns_hosts_entries`, which goes when the last block stops using the source.
struct Series([(&'static str, String); 1]);

impl Drop for Series {
    fn drop(&mut self) {
        ENTRIES.remove(&self.0);
    }
}

impl Hosts {
    pub fn new(sources: Vec<config::Hosts>, context: &Context) -> Self {
        let series = |hosts: &config::Hosts| {
            let make = |source: &String| Series([("hostsfile", source.clone())]);
            let series = context.shared.get_or_insert(hosts.source.clone(), make);
            ENTRIES
                .get_or_create(&series.0)
                .set(hosts.table.entry_count() as i64);
            series
        };
        RELOADED.set(SystemClock.unix_time() as i64);
        Self {
            _series: sources.iter().map(series).collect(),
            sources,
        }
    }

    /// A listed name has no other records, so no type of query for it goes further.
    fn answer(&self, request: &Request) -> Option<Response> {
        let query = request.query();
        let found = HostsAnswer::find(&self.sources, query.name().as_wire());
        let (data, ttl): (Vec<RData>, u32) = match (found, query.qtype) {
            (HostsAnswer::Names { names, ttl }, RecordType::PTR) => {
                let pointers = names.iter().map(|name| RData::PTR(PTR(zone_name(name))));
                (pointers.collect(), ttl)
            }
            (HostsAnswer::Addresses { addresses, ttl }, qtype) => {
                let all = addresses.iter().map(|&ip| RData::from(ip));
                let asked = all.filter(|data| data.record_type() == qtype);
                (asked.collect(), ttl)
            }
            (HostsAnswer::Unknown, qtype) if qtype != RecordType::PTR => {
                return Some(Response::failure(
                    "the name is not listed, and `hosts` has no `fallthrough` for it",
                ));
            }
            _ => return None,
        };
        let owner = query.name().to_hickory();
        let answers = data
            .into_iter()
            .map(|data| Record::from_rdata(owner.clone(), ttl, data))
            .collect();
        Some(authoritative(
            query,
            Sections {
                answers,
                ..Sections::default()
            },
        ))
    }
}

impl Handler for Hosts {
    fn name(&self) -> &'static str {
        Plugin::Hosts.name()
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        next.unless(self.answer(request), request)
    }
}
