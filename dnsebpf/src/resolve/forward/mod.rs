//! `forward`, and the loop detection that `loop` asks for.

mod exchange;
mod health;
mod metrics;
mod schedule;
mod status;
mod target;
mod transport;
mod upstream;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use self::exchange::Exchange;
use self::metrics::METRICS;
use self::target::Target;
use self::transport::Outgoing;
use self::upstream::Upstream;
use super::{BoxFuture, ClientId, Context, Handler, Next, Request, Response, Transport};
use crate::config::{self, Forward, Zone};
use crate::wire::{Answer, Name, RecordType, ResponseCode};

pub use status::{UpstreamState, UpstreamStatus, upstreams};

const NAME: &str = "forward";

/// One `forward` line.
pub struct Forwarder {
    options: Forward,
    /// Where the block's zones and the line's own overlap.
    zones: Vec<Zone>,
    targets: Vec<Arc<Target>>,
    fallbacks: Vec<Arc<Target>>,
    udp_size_cap: u16,
    turn: AtomicUsize,
    concurrency: Option<Semaphore>,
}

impl Forwarder {
    /// Fails only over TLS names.
    pub fn new(options: &Forward, block: &config::Block, context: &Context) -> Result<Arc<Self>> {
        LazyLock::force(&METRICS);
        let zones = overlap(block, options);
        let zone = zones
            .first()
            .map_or(Ok(Name::root()), |zone| Name::from_wire(zone.wire()))?;
        let targets = |list: &[config::Upstream]| -> Result<Vec<_>> {
            let upstreams = list.iter().map(|to| Upstream::shared(to, options, context));
            upstreams
                .map(|upstream| Ok(Target::new(upstream?, zone.clone(), block.detect_loops)))
                .collect()
        };
        let limit = options.max_concurrent.filter(|&most| most > 0);
        let forwarder = Arc::new(Self {
            targets: targets(&options.to)?,
            fallbacks: targets(&options.fallback)?,
            options: options.clone(),
            zones,
            udp_size_cap: block.bufsize.unwrap_or(u16::MAX),
            turn: AtomicUsize::new(0),
            concurrency: limit.map(|most| Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
        });
        status::register(&forwarder);
        Ok(forwarder)
    }

    fn all_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.targets.iter().chain(&self.fallbacks)
    }

    async fn forward(&self, request: &Request) -> Response {
        let (query, client) = (request.query(), &request.client);
        if query.qtype == RecordType::HINFO && self.all_targets().any(|to| to.catch_check(query)) {
            return Answer::empty(ResponseCode::Refused).into();
        }
        let Ok(_permit) = self
            .concurrency
            .as_ref()
            .map(Semaphore::try_acquire)
            .transpose()
        else {
            METRICS.rejects.inc();
            return Response::error(ResponseCode::Refused, "concurrent queries exceeded maximum");
        };
        let outgoing = Outgoing::new(query, client.id, self.udp_size_cap);
        if outgoing.has_options() {
            request.mark_client_dependent();
        }
        let transport = match self.options.prefer_udp || client.id == ClientId::Daemon {
            true => Transport::Udp,
            false => client.transport,
        };
        Exchange::run(self, &outgoing, transport).await
    }

    fn passes_on(&self, response: &Response) -> bool {
        let answer = &response.answer;
        let no_data = answer.rcode == ResponseCode::NoError && answer.counts()[0] == 0;
        self.options.next.contains(&answer.rcode.into()) || self.options.next_on_nodata && no_data
    }
}

impl Handler for Forwarder {
    fn name(&self) -> &'static str {
        NAME
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        let name = request.query().name().as_wire();
        if !self.options.from.contains(name) || self.options.except.contains(name) {
            return Box::pin(next.run(request));
        }
        Box::pin(async move {
            let response = self.forward(request).await;
            if self.passes_on(&response) && next.names().next() == Some(NAME) {
                return next.run(request).await;
            }
            response
        })
    }
}

fn overlap(block: &config::Block, options: &Forward) -> Vec<Zone> {
    let pairs = block.keys.iter().flat_map(|key| {
        let from = options.from.0.iter();
        from.flat_map(|from| [(from, &key.zone), (&key.zone, from)])
    });
    let nested = pairs.filter(|(outer, inner)| outer.contains(inner.wire()));
    nested.map(|(_, inner)| inner.clone()).collect()
}

/// Whether any of the upstreams proper replies, within a second, to a question about `zone`.
///
/// Unlike a health check, this needs nothing of cluster DNS's own upstreams.
pub async fn reachable(options: &Forward, zone: &Zone, context: &Context) -> bool {
    let query = &Outgoing::probe(health::question(zone, RecordType::SOA));
    let upstreams = options.to.iter();
    let mut probes: FuturesUnordered<_> = upstreams
        .filter_map(|to| Upstream::shared(to, options, context).ok())
        .map(|upstream| async move { upstream.probe(query).await })
        .collect();
    while let Some(outcome) = probes.next().await {
        if outcome.is_ok() {
            return true;
        }
    }
    false
}
