//! Brings the kernel's hits into the metrics and the query log.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::admin::protocol::Outcome;
use super::{Exchange, Instance, Sites, admin};
use crate::dataplane::{HitCounts, HitEvent, HitEvents};
use crate::resolve::{Client, ClientId, HitLabel, Transport};
use crate::wire::{Edns, Flags, Name, Query};

/// Queries get a turn after this many events.
const EVENTS_PER_TURN: usize = 64;

/// The kernel's running totals, as of the last time that they were added to the metrics.
#[derive(Default)]
pub(super) struct HitLedger(HashMap<(u32, IpAddr), HitCounts>);

impl HitLedger {
    pub fn settle(&mut self, totals: Vec<HitCounts>, sites: &Sites) {
        for total in totals {
            let new = match self.0.insert((total.label, total.address), total.clone()) {
                Some(before) => since(&before, total),
                None => total,
            };
            if new.hits > 0 {
                sites.record_kernel_hits(&new);
            }
        }
    }
}

fn since(before: &HitCounts, now: HitCounts) -> HitCounts {
    let buckets =
        |now: &[u64], before: &[u64]| std::array::from_fn(|at| now[at].saturating_sub(before[at]));
    HitCounts {
        hits: now.hits.saturating_sub(before.hits),
        request_bytes: now.request_bytes.saturating_sub(before.request_bytes),
        response_bytes: now.response_bytes.saturating_sub(before.response_bytes),
        request_buckets: buckets(&now.request_buckets, &before.request_buckets),
        response_buckets: buckets(&now.response_buckets, &before.response_buckets),
        ..now
    }
}

/// Sleeps unless a block has `log`, or someone is tracing.
pub async fn follow_hit_events(instance: Arc<Instance>, events: HitEvents) -> io::Result<()> {
    let mut events = events.into_async()?;
    loop {
        let mut readiness = events.readable_mut().await?;
        let batch = readiness.get_inner_mut().take(EVENTS_PER_TURN);
        if batch.inspect(|event| _ = report(&instance, event)).count() < EVENTS_PER_TURN {
            readiness.clear_ready();
        }
        tokio::task::yield_now().await;
    }
}

fn report(instance: &Instance, event: &HitEvent) -> Option<()> {
    let label = HitLabel::unpack(event.label);
    let mut query = Query::new(Name::from_wire(&event.name).ok()?, event.qtype.into());
    query.id = event.id;
    query.flags = Flags(event.query_flags);
    query.edns = event.edns_size.map(|size| Edns::new(size, event.dnssec_ok));
    let client = Client {
        id: ClientId::of(event.hooked.then_some(event.interface), event.client.ip()),
        address: event.client,
        local: SocketAddr::new(event.address, instance.settings.port),
        transport: Transport::Udp,
    };
    let exchange = Exchange {
        client: &client,
        query: &query,
        query_len: event.query_len.into(),
        rcode: label.rcode,
        reply_flags: Flags(event.reply_flags),
        reply_len: event.reply_len.into(),
        duration: Duration::ZERO,
    };
    admin::record(&exchange, Outcome::KernelHit);
    let sites = instance.sites.load();
    let (site, route) = sites.of_hit(event.address, label)?;
    site.log(route, &exchange, || label.class());
    Some(())
}
