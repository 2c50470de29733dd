//! `forward`, and the loop detection that `loop` asks for.
//!
//! A [`Forwarder`] is one `forward` line. Its primary upstreams are those that the line names, and
//! its backups those of the `fallback` option. For each query they are sorted into `Rank`s, and a
//! `HedgedQuery` follows each rank's `Schedule`. An `Upstream` holds what is known of one server (its
//! health, liveness and needs) and its sockets, which `transport` runs.

mod health;
mod hedged;
mod late;
mod liveness;
mod loops;
mod metrics;
mod needs;
mod order;
mod probe;
mod rank;
mod rank_choice;
mod reach;
mod read_ahead;
mod recent;
mod retry;
mod schedule;
mod status;
mod target;
mod transport;
mod upstream;

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use self::hedged::HedgedQuery;
use self::late::LateReplies;
use self::metrics::METRICS;
use self::order::Order;
use self::target::Target;
use self::transport::Outgoing;
use self::upstream::Upstream;
use super::probe::Probe;
use super::request::Purpose;
use super::tracer::Action;
use super::{BoxFuture, Context, Handler, Next, Plugin, Request, Response, pin_in_place};
use crate::client::Transport;
use crate::config::{self, AddedOptions, Forward, UpstreamOrigin, Zone};
use crate::dataplane::Fallback;
use crate::observe::dnstap::ForwarderTap;
use crate::observe::recent::Limit;
use crate::wire::{Answer, Name, RecordType, ResponseCode};

pub(crate) use reach::Reach;
pub(crate) use recent::Fault;
pub(crate) use status::FullUpstream;
pub(super) use status::forget_unused;
pub use status::{UpstreamState, UpstreamStatus, upstreams};

/// One `forward` line.
pub struct Forwarder {
    options: Forward,
    added: AddedOptions,
    /// Where the block's zones and the line's own overlap.
    zones: Vec<Zone>,
    primaries: Vec<Arc<Target>>,
    backups: Vec<Arc<Target>>,
    udp_size_cap: u16,
    order: Order,
    concurrency: Option<Semaphore>,
    fallback: Option<Arc<Fallback>>,
    late_replies: Arc<LateReplies>,
    upstream_returned: Arc<Notify>,
}

impl Forwarder {
    /// Fails only if a TLS server name is invalid.
    pub fn new(options: &Forward, block: &config::Block, context: &Context) -> Result<Arc<Self>> {
        let position = block.forward.iter().position(|it| it == options);
        let added = position.and_then(|it| block.extension().forwards.get(it).cloned());
        Self::with_added(options, added.unwrap_or_default(), block, context)
    }

    pub(super) fn with_added(
        options: &Forward,
        added: AddedOptions,
        block: &config::Block,
        context: &Context,
    ) -> Result<Arc<Self>> {
        LazyLock::force(&METRICS);
        let zones = overlap(block, options);
        let zone = zones
            .first()
            .map_or(Ok(Name::root()), |zone| Name::from_wire(zone.wire()))?;
        // Cluster DNS may forward such a zone to itself, where a name that we made up would loop.
        let is_stub_zone = zones
            .first()
            .is_some_and(|it| !it.is_root() && !it.is_reverse());
        let first_checks = block.detect_loops.then(|| {
            let permits = |_: &_| Semaphore::new(loops::FIRST_CHECKS_AT_ONCE);
            context.shared.get_or_insert("first loop checks", permits)
        });
        let targets = |list: &[config::Upstream]| -> Result<Vec<_>> {
            let mut targets = Vec::with_capacity(list.len());
            for to in list {
                let upstream = Upstream::shared(to, options, added.source_address(), context)?;
                let is_cluster_dns = to.origin == UpstreamOrigin::ClusterDns;
                let cluster_zone = is_cluster_dns.then(|| context.shared.cluster_domain.clone());
                let checks = first_checks.clone();
                let zone = match &cluster_zone {
                    Some(own) if is_stub_zone && !block.detect_loops => {
                        Name::from_wire(own.wire())?
                    }
                    _ => zone.clone(),
                };
                targets.push(Target::new(upstream, zone, cluster_zone, checks));
            }
            Ok(targets)
        };
        let limit = options.max_concurrent.filter(|&most| most > 0);
        let forwarder = Arc::new(Self {
            primaries: targets(&options.to)?,
            backups: targets(&options.fallback)?,
            options: options.clone(),
            added,
            zones,
            udp_size_cap: block.bufsize.unwrap_or(u16::MAX),
            fallback: context.shared.fallback.clone(),
            late_replies: (context.shared).get_or_insert((), |()| LateReplies::default()),
            upstream_returned: context.invalidator.upstream_returned(),
            order: Order::new(options.policy, &context.shared),
            concurrency: limit.map(|most| Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
        });
        status::register(&forwarder);
        Ok(forwarder)
    }

    fn takes(&self, name: &Name) -> bool {
        self.options.takes(name.as_wire())
    }

    fn all_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.primaries.iter().chain(&self.backups)
    }

    async fn forward(&self, request: &Request) -> Response {
        let (query, client) = (request.query(), &request.client);
        if let Some(probe) = &request.probe {
            return Box::pin(self.probe(query, probe)).await;
        }
        if query.qtype == RecordType::HINFO && self.all_targets().any(|to| to.catch_check(query)) {
            return Answer::empty(ResponseCode::Refused).into();
        }
        let permit = self.concurrency.as_ref().map(Semaphore::try_acquire);
        if let Some(Err(_)) = permit {
            METRICS.rejects.inc();
            Limit::MaxConcurrent.count(Some(client.id), 1);
            return Response::error(ResponseCode::Refused, "concurrent queries exceeded maximum");
        }
        let mut outgoing = Outgoing::for_client(query, client, request.purpose, self.udp_size_cap);
        if let Some(taps) = request.taps() {
            outgoing = outgoing.with_tap(ForwarderTap::new(taps, client, query));
        }
        if outgoing.has_oversized_options() {
            return Response::failure("the query's EDNS options are too long to send upstream");
        }
        if outgoing.has_options() {
            request.mark_client_dependent();
        }
        let transport = if self.options.prefer_udp {
            Transport::Udp
        } else {
            outgoing.transport
        };
        let started = Instant::now();
        // `explain` is used on names that fail, and must not make an upstream look bad.
        let is_counted = request.tracer.is_none();
        let ending = HedgedQuery::run(self, &outgoing, transport, is_counted, started).await;
        request.trace(|| Action::Forward {
            index: self.index_in(request),
            upstream: ending.response.answer.upstream(),
            is_stand_in: ending.is_from_stand_in,
            latency: started.elapsed(),
            response: ending.response.clone(),
        });
        let is_silent = match ending.is_from_stand_in {
            true => self.is_cluster_dns(),
            false => ending.response.error.is_some() && self.is_cluster_dns_silent_since(started),
        };
        if let Some(fallback) = self.fallback.as_ref().filter(|_| is_silent) {
            fallback.note_silent_cluster_dns();
            // If pods can still reach cluster DNS, a backup upstream's answer must not replace its.
            if !fallback.is_silent() && !self.backups.is_empty() {
                request.mark_client_dependent();
            }
        }
        if ending.is_from_stand_in {
            request.note(|dependencies| dependencies.stand_in = true);
        }
        if ending.is_from_backup && ending.response.is_definite() {
            METRICS.backup_answers.inc();
            // The host's resolvers know none of cluster DNS's private names, so their denial is
            // never cached.
            let is_denial = ending.response.answer.counts()[0] == 0;
            if is_denial && self.has_host_resolvers_behind_cluster_dns() {
                request.mark_client_dependent();
            }
        }
        ending.response
    }

    /// Which of its block's `forward` lines this is.
    fn index_in(&self, request: &Request) -> usize {
        let routes = request.route().into_iter();
        let mut lines = routes.flat_map(|route| route.block.behind_cache().forwarders());
        lines.position(|it| std::ptr::eq(it, self)).unwrap_or(0)
    }

    fn has_host_resolvers_behind_cluster_dns(&self) -> bool {
        let mut backups = self.options.fallback.iter();
        self.is_cluster_dns() && backups.all(|to| to.origin == UpstreamOrigin::ResolvConf)
    }

    /// Whether `next` or `next_on_nodata` sends the query on to a following `forward`.
    fn passes_on(&self, response: &Response) -> bool {
        let answer = &response.answer;
        let no_data = answer.rcode == ResponseCode::NoError && answer.counts()[0] == 0;
        self.options.next.contains(&answer.rcode.into()) || self.options.next_on_nodata && no_data
    }
}

impl Handler for Forwarder {
    fn name(&self) -> &'static str {
        Plugin::Forward.name()
    }

    fn as_forwarder(&self) -> Option<&Forwarder> {
        Some(self)
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        if !self.takes(request.query().name()) {
            return Box::pin(next.run(request));
        }
        pin_in_place(|| async move {
            if self.declines(request) {
                return read_ahead::declined(request);
            }
            let response = self.forward(request).await;
            if self.passes_on(&response) && next.starts_with(Plugin::Forward) {
                if request.purpose == Purpose::Guess {
                    return read_ahead::declined(request);
                }
                return next.run(request).await;
            }
            response
        })
    }
}

fn overlap(block: &config::Block, options: &Forward) -> Vec<Zone> {
    let mut zones = Vec::new();
    for key in &block.keys {
        for from in &options.from.0 {
            if from.contains(key.zone.wire()) {
                zones.push(key.zone.clone());
            } else if key.zone.contains(from.wire()) {
                zones.push(from.clone());
            }
        }
    }
    zones
}

/// Whether any of the primary upstreams says NOERROR or NXDOMAIN, within a second, to a question
/// about `zone`.
///
/// Unlike a health check, this needs nothing of cluster DNS's own upstreams.
pub async fn reachable(options: &Forward, zone: &Zone, context: &Context) -> bool {
    let query = &Outgoing::probe(Probe::question(zone));
    let upstreams = options.to.iter();
    let mut probes: FuturesUnordered<_> = upstreams
        .filter_map(|to| Upstream::shared(to, options, None, context).ok())
        .map(|upstream| async move { upstream.probe(query).await })
        .collect();
    while let Some(outcome) = probes.next().await {
        if matches!(outcome, Ok(ResponseCode::NoError | ResponseCode::NXDomain)) {
            return true;
        }
    }
    false
}
