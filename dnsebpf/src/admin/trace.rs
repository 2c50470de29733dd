//! Queries as they are answered.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tokio::time::sleep;

use super::client_filter::ClientFilter;
use super::name_filter::parse_name;
use super::protocol::Control;
use super::protocol::trace::{BATCH_INTERVAL, TraceReply, TraceRequest, TracedQuery};
use super::replies::Replies;
use crate::client::ClientId;
use crate::compare::Summary;
use crate::observe::tap::{Details, Watch, Watcher};
use crate::observe::{Directory, Outcome, Transaction};
use crate::runtime::Instance;
use crate::wire::{Answer, Name, Query, rcode_name, type_name};

/// For each batch. It bounds the time that tracing takes from DNS, at 5,000 lines a second.
const MAX_QUEUED: usize = 500;
const MAX_QUEUED_ANSWER_BYTES: usize = 64 << 10;
/// How much of one answer is shown.
const MAX_RECORDS: usize = 32;
const MAX_RECORD_CHARS: usize = 300;

struct Tracer {
    clients: ClientFilter,
    zone: Name,
    rcodes: Vec<u16>,
    slower_than: Option<Duration>,
    shows_answers: bool,
    queue: Queue,
}

#[derive(Default)]
struct Queue {
    queries: Vec<Queued>,
    answer_bytes: usize,
    skipped: u64,
}

struct Queued {
    client: ClientId,
    line: TracedQuery,
    /// It is put in words only as its line is sent.
    answer: Option<Box<(Query, Answer)>>,
}

impl Tracer {
    fn wants(&self, transaction: &Transaction) -> bool {
        (self.rcodes.is_empty() || self.rcodes.contains(&transaction.rcode.into()))
            && (self.slower_than).is_none_or(|limit| transaction.duration > limit)
            && transaction.query.name().is_within(&self.zone)
            && self.clients.admits(transaction.client.id)
    }
}

impl Watcher for Tracer {
    fn see(&mut self, transaction: &Transaction, details: &Details) {
        if !self.wants(transaction) {
            return;
        }
        let (client, query, queue) = (transaction.client, transaction.query, &mut self.queue);
        if queue.queries.len() == MAX_QUEUED || queue.answer_bytes > MAX_QUEUED_ANSWER_BYTES {
            queue.skipped += 1;
            return;
        }
        let answer = (self.shows_answers && !details.is_handed_back).then(details.answer);
        let answer = answer.flatten().map(|answer| {
            queue.answer_bytes += answer.body().len();
            Box::new((Query::new(query.name().clone(), query.qtype), answer))
        });
        let line = TracedQuery {
            time: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as f64 / 1e6,
            pod: String::new(),
            source: client.address.ip(),
            protocol: client.transport.name().to_owned(),
            name: query.name().to_string(),
            qtype: type_name(query.qtype).into_owned(),
            rcode: rcode_name(transaction.rcode).into_owned(),
            outcome: details.outcome,
            latency_us: (details.outcome != Outcome::KernelHit)
                .then_some(transaction.duration.as_micros() as u64),
            handed_back: details.is_handed_back,
            cause: details.fault(transaction).map(|fault| fault.to_string()),
            answers: None,
        };
        queue.queries.push(Queued {
            client: client.id,
            line,
            answer,
        });
    }
}

impl Queued {
    fn into_reply(self) -> TraceReply {
        TraceReply::Query(Box::new(TracedQuery {
            pod: Directory::current().label(self.client),
            answers: self.answer.map(|held| records(&held.0, &held.1)),
            ..self.line
        }))
    }
}

fn records(query: &Query, answer: &Answer) -> Vec<String> {
    let all = Summary::of(query, answer).records;
    let shortened = |record: &String| match record.char_indices().nth(MAX_RECORD_CHARS) {
        Some((end, _)) => format!("{}...", &record[..end]),
        None => record.clone(),
    };
    let rest = (all.len() > MAX_RECORDS).then(|| format!("({} more)", all.len() - MAX_RECORDS));
    let shown = all.iter().take(MAX_RECORDS).map(shortened);
    shown.chain(rest).collect()
}

pub async fn stream(
    instance: &Instance,
    replies: &mut Replies,
    request: TraceRequest,
) -> Result<()> {
    let tracer = Tracer {
        clients: ClientFilter::new(request.pod, request.namespace),
        zone: parse_name(request.name.as_deref())?,
        rcodes: request.rcodes,
        slower_than: request.slower_than,
        shows_answers: request.answers,
        queue: Queue::default(),
    };
    if !request.may_be_absent {
        tracer.clients.ensure_present()?;
    }
    // Only kernel hits are lost, and none of those is slow.
    let counts_lost = tracer.slower_than.is_none();
    let mut watch = Watch::start(tracer, instance.dataplane.as_deref());
    replies.send([Control::Watching]).await?;
    loop {
        sleep(BATCH_INTERVAL).await;
        let queue = std::mem::take(&mut watch.watcher.lock().queue);
        let skipped = queue.skipped + if counts_lost { watch.take_lost() } else { 0 };
        let lines = queue.queries.into_iter().map(Queued::into_reply);
        replies.send(lines).await?;
        if skipped > 0 {
            replies.send([TraceReply::Skipped(skipped)]).await?;
        }
    }
}
