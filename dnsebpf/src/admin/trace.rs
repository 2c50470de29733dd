//! Queries as they are answered.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::protocol::Control;
use super::protocol::trace::{TraceReply, TracedQuery};
use super::replies::Replies;
use crate::client::ClientId;
use crate::observe::tap::{Watch, Watcher};
use crate::observe::transaction::Outcome;
use crate::observe::{Directory, Transaction};
use crate::runtime::Instance;
use crate::wire::{Name, rcode_name, type_name};

/// Together these bound the time that tracing takes from DNS: 5,000 lines a second.
const INTERVAL: Duration = Duration::from_millis(100);
const MAX_QUEUED: usize = 500;

struct Queue {
    clients: Option<Vec<ClientId>>,
    zone: Name,
    queries: Vec<(ClientId, TracedQuery)>,
    skipped: u64,
}

impl Watcher for Queue {
    fn see(&mut self, transaction: &Transaction, outcome: Outcome) {
        let (client, query) = (transaction.client, transaction.query);
        let is_other_pod = self
            .clients
            .as_ref()
            .is_some_and(|ids| !ids.contains(&client.id));
        if is_other_pod || !query.name().is_within(&self.zone) {
            return;
        }
        if self.queries.len() == MAX_QUEUED {
            self.skipped += 1;
            return;
        }
        let time = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let traced = TracedQuery {
            time: time.as_micros() as f64 / 1e6,
            pod: String::new(),
            source: client.address.ip(),
            protocol: client.transport.name().to_owned(),
            name: query.name().to_string(),
            qtype: type_name(query.qtype).into_owned(),
            rcode: rcode_name(transaction.rcode).into_owned(),
            outcome,
            latency_us: (outcome != Outcome::KernelHit)
                .then_some(transaction.duration.as_micros() as u64),
        };
        self.queries.push((client.id, traced));
    }
}

pub async fn stream(
    instance: &Instance,
    replies: &mut Replies,
    pod: Option<&str>,
    zone: Name,
) -> Result<()> {
    let clients = pod.map(|pod| Directory::current().find(pod));
    ensure!(
        clients.as_ref().is_none_or(|ids| !ids.is_empty()),
        "this node has no pod or interface called `{}`: `dnsebpf status` lists them",
        pod.unwrap_or_default()
    );
    let queue = Queue {
        clients,
        zone,
        queries: Vec::new(),
        skipped: 0,
    };
    let mut watch = Watch::start(queue, instance.dataplane.as_deref());
    replies.send([Control::Watching]).await?;
    loop {
        sleep(INTERVAL).await;
        let directory = Directory::current().clone();
        let (queries, skipped) = {
            let queue = &mut *watch.watcher.lock();
            // A pod that is replaced under the same name gets another interface.
            queue.clients = pod.map(|pod| directory.find(pod));
            (
                std::mem::take(&mut queue.queries),
                std::mem::take(&mut queue.skipped),
            )
        };
        let skipped = skipped + watch.take_lost();
        let lines = queries.into_iter().map(|(client, query)| {
            let pod = directory.label(client);
            TraceReply::Query(TracedQuery { pod, ..query })
        });
        replies.send(lines).await?;
        if skipped > 0 {
            replies.send([TraceReply::Skipped(skipped)]).await?;
        }
    }
}
