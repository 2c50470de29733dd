//! A view, together with what counts and logs its queries.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::admin::{self, protocol::Outcome};
use super::error_log::ErrorLog;
use super::query_log::LineFormat;
use super::traffic::Meter;
use crate::cache::{Kind, Source};
use crate::dataplane::HitCounts;
use crate::resolve::{Client, HitLabel, Response, ResponseClass, Route, Routing, View};
use crate::wire::{Flags, Query, ResponseCode};

/// One query and its reply.
pub struct Exchange<'a> {
    pub client: &'a Client,
    pub query: &'a Query,
    pub query_len: usize,
    pub rcode: ResponseCode,
    pub reply_flags: Flags,
    pub reply_len: usize,
    pub duration: Duration,
}

/// What `prometheus`, `log` and `errors` keep for one route.
struct Watchers {
    meter: Option<Meter>,
    formats: Vec<LineFormat>,
    errors: Option<ErrorLog>,
}

pub struct Site {
    pub view: Arc<View>,
    /// In the order of the view's routes.
    watchers: Vec<Watchers>,
    /// Counts the queries that no block takes.
    dropped: Meter,
}

impl Site {
    fn new(view: &Arc<View>) -> Arc<Self> {
        let watchers = view.routes().iter().map(|route| {
            let block = &route.block.config;
            Watchers {
                meter: (block.prometheus)
                    .then(|| Meter::new(view.server(), &route.zone.to_string())),
                formats: block
                    .log
                    .iter()
                    .map(|rule| LineFormat::new(&rule.format))
                    .collect(),
                errors: block.errors.as_ref().map(ErrorLog::new),
            }
        });
        Arc::new(Self {
            view: view.clone(),
            watchers: watchers.collect(),
            dropped: Meter::new(view.server(), "dropped"),
        })
    }

    /// `route` must be of this site's view.
    pub fn record(&self, route: Option<&Route>, exchange: &Exchange, response: &Response) {
        admin::record(exchange, Outcome::of(response.plugin));
        let Some(route) = route else {
            return self.dropped.record(exchange, response.plugin);
        };
        let watchers = &self.watchers[route.index];
        if let Some(meter) = &watchers.meter {
            meter.record(exchange, response.plugin);
        }
        if let (Some(errors), Some(error)) = (&watchers.errors, &response.error) {
            errors.record(exchange, error);
        }
        let kind = || Kind::of(exchange.query, &response.answer);
        self.log(route, exchange, || {
            ResponseClass::of(exchange.rcode, kind())
        });
    }

    pub(super) fn log(
        &self,
        route: &Route,
        exchange: &Exchange,
        class: impl Fn() -> ResponseClass,
    ) {
        if let Some(rule) = route.block.log_rule(exchange.query.name().as_wire(), class) {
            self.watchers[route.index].formats[rule].print(exchange);
        }
    }

    fn record_kernel_hits(&self, route: &Route, label: HitLabel, counts: &HitCounts) {
        if let Some(meter) = &self.watchers[route.index].meter {
            meter.record_kernel_hits(label, counts);
        }
        if let (Some(meter), Source::Cache) = (&route.cache_meter, label.source) {
            meter.count_hits(label.kind, counts.hits);
        }
    }
}

/// The site of each view of one routing.
pub struct Sites {
    pub routing: Arc<Routing>,
    steered: Vec<(IpAddr, Arc<Site>)>,
    cluster_dns_pods: Arc<Site>,
    host: BTreeMap<SocketAddr, Arc<Site>>,
}

impl Sites {
    pub fn new(routing: Arc<Routing>) -> Self {
        Self {
            steered: routing
                .steered
                .iter()
                .map(|(ip, view)| (*ip, Site::new(view)))
                .collect(),
            cluster_dns_pods: Site::new(&routing.cluster_dns_pods),
            host: routing
                .host
                .iter()
                .map(|(bound, view)| (*bound, Site::new(view)))
                .collect(),
            routing,
        }
    }

    pub fn steered(&self, asked: IpAddr, from_cluster_dns: bool) -> Option<&Arc<Site>> {
        if from_cluster_dns {
            return Some(&self.cluster_dns_pods);
        }
        self.steered
            .iter()
            .find_map(|(ip, site)| (*ip == asked).then_some(site))
    }

    pub fn host(&self, bound: SocketAddr) -> Option<&Arc<Site>> {
        self.host.get(&bound)
    }

    /// What a kernel hit at this address was for, unless a reload has since removed it.
    pub(super) fn of_hit(&self, asked: IpAddr, label: HitLabel) -> Option<(&Site, &Route)> {
        let site = self.steered(asked, label.zone_id == HitLabel::CLUSTER_DNS_ZONE)?;
        let mut routes = site.view.routes().iter();
        Some((site, routes.find(|route| route.zone_id == label.zone_id)?))
    }

    pub(super) fn record_kernel_hits(&self, counts: &HitCounts) {
        let label = HitLabel::unpack(counts.label);
        if let Some((site, route)) = self.of_hit(counts.address, label) {
            site.record_kernel_hits(route, label, counts);
        }
    }
}
