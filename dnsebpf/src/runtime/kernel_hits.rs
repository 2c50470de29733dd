//! Brings single kernel hits into the query log, dnstap, the history of failures, `top` and `trace`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::instance::Instance;
use crate::cache::{Question, Source};
use crate::client::{Client, ClientId, Transport};
use crate::dataplane::{HitEvent, HitEvents};
use crate::observe::cause::Cause;
use crate::observe::dnstap::{Asked, Taps};
use crate::observe::recent::{self, CodeSource};
use crate::observe::{HitLabel, Outcome, Transaction, namespaces, tap};
use crate::wire::{Edns, Flags, HEADER_LEN, Name, Query};

/// Queries get a turn after this many events.
const EVENTS_PER_TURN: usize = 64;

/// The kernel sends events only for cached failures, for blocks with `log` or `dnstap`, and while
/// someone is tracing.
pub async fn follow_hit_events(instance: Arc<Instance>, events: HitEvents) -> io::Result<()> {
    let mut events = events.into_async()?;
    loop {
        let mut readiness = events.readable_mut().await?;
        let mut count = 0;
        while count < EVENTS_PER_TURN
            && let Some((event, reply)) = readiness.get_inner_mut().next_with_reply()
        {
            report(&instance, &event, reply.as_deref());
            count += 1;
        }
        if count < EVENTS_PER_TURN {
            readiness.clear_ready();
        }
        tokio::task::yield_now().await;
    }
}

fn report(instance: &Instance, event: &HitEvent, reply: Option<&[u8]>) {
    let Ok(name) = Name::from_wire(&event.name) else {
        return;
    };
    let label = HitLabel::unpack(event.label);
    let mut query = Query::new(name, event.qtype.into());
    query.id = event.id;
    query.flags = Flags(event.query_flags);
    query.edns = event.edns_size.map(|size| Edns::new(size, event.dnssec_ok));
    let client = Client {
        id: ClientId::of(event.hooked.then_some(event.interface), event.client.ip()),
        address: event.client,
        local: SocketAddr::new(event.address, instance.settings.port),
        transport: Transport::Udp,
    };
    let transaction = Transaction {
        client: &client,
        query: &query,
        query_len: event.query_len.into(),
        rcode: label.rcode,
        reply_flags: Flags(event.reply_flags),
        reply_len: event.reply_len.into(),
        duration: Duration::ZERO,
    };
    let routing = instance.routing();
    let route = routing.route_of_hit(event.address, label);
    let details = tap::Details {
        outcome: Outcome::KernelHit,
        is_handed_back: false,
        // The event has no records, but the kernel's entry is a copy of the daemon's.
        answer: &|| {
            let (partition, now) = (route?.1.block.partition, instance.cache.clock().now_ns());
            let mut store = instance.cache.store();
            let cached = store.get(partition, &Question::of(&query), now)?;
            Some(cached.entry.answer(now))
        },
        cause: &|| match label.source {
            Source::Cache => Cause::Cache,
            directive => Cause::Directive(directive.name()),
        },
    };
    tap::record(&transaction, &details);
    if let Some(trouble) = details.trouble(&transaction) {
        if event.hooked {
            namespaces::count_failed_hit(event.interface, trouble);
        }
        if label.source == Source::Cache {
            recent::count_reply(&transaction, CodeSource::Upstream(None), Instant::now());
        }
    }
    if let Some((view, route)) = route {
        view.log_query(route, &transaction, None, || label.class());
        if let Some(taps) = &route.block.taps {
            send_to_dnstap(taps, &transaction, reply);
        }
    }
}

fn send_to_dnstap(taps: &Taps, hit: &Transaction, reply: Option<&[u8]>) {
    let asked = Asked {
        client: hit.client,
        query: hit.query,
        len: hit.query_len,
        at: SystemTime::now(),
    };
    let query = reply.and_then(|reply| rebuild_query(hit.query, reply));
    taps.client_query(&asked, query.as_deref());
    taps.client_response(&asked, reply, None);
}

/// The kernel wrote its reply over the query. The reply still has the question as it was spelled.
fn rebuild_query(query: &Query, reply: &[u8]) -> Option<Vec<u8>> {
    let (mut message, question) = (Vec::new(), HEADER_LEN..query.question_end());
    query.write(query.id, query.edns.as_ref(), &mut message);
    message[question.clone()].copy_from_slice(reply.get(question)?);
    Some(message)
}
