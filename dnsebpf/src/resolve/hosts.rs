//! `hosts`: addresses and names from hosts lines.
//!
//! The entries are part of the configuration, so a changed file arrives as a reload.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{RData, Record};
use prometheus_client::metrics::gauge::Gauge;

use super::records::{authoritative, zone_name};
use super::{BoxFuture, Context, Handler, Next, Request, Response};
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
            let make =
                || Ok::<_, Infallible>(Arc::new(Series([("hostsfile", hosts.source.clone())])));
            let Ok(series) = context.shared.get_or_try_make(&hosts.source, make);
            ENTRIES
                .get_or_create(&series.0)
                .set(hosts.table.entry_count() as i64);
            series
        };
        RELOADED.set(
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs() as i64,
        );
        Self {
            _series: sources.iter().map(series).collect(),
            sources,
        }
    }

    /// A listed name has no other records, so no type of query for it goes further.
    fn answer(&self, request: &Request) -> Option<Response> {
        let query = request.query();
        let (data, ttl): (Vec<RData>, u32) = match (
            HostsAnswer::find(&self.sources, query.name().as_wire()),
            query.qtype,
        ) {
            (HostsAnswer::Names { names, ttl }, RecordType::PTR) => (
                names
                    .iter()
                    .map(|name| RData::PTR(PTR(zone_name(name))))
                    .collect(),
                ttl,
            ),
            (HostsAnswer::Addresses { addresses, ttl }, qtype) => {
                let is_asked = |ip: &IpAddr| {
                    qtype
                        == if ip.is_ipv4() {
                            RecordType::A
                        } else {
                            RecordType::AAAA
                        }
                };
                (
                    addresses
                        .iter()
                        .copied()
                        .filter(is_asked)
                        .map(RData::from)
                        .collect(),
                    ttl,
                )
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
        "hosts"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        next.unless(self.answer(request), request)
    }
}
