//! The pods and names of each interval that are busiest, fail most or are slowest.

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::client_filter::ClientFilter;
use super::protocol::Control;
use super::protocol::top::{Counts, SHORTEST_INTERVAL, TopFrame, TopReply, TopRequest, TopRow};
use super::replies::Replies;
use super::tally::Tally;
use crate::observe::tap::{Details, Watch, Watcher};
use crate::observe::{Directory, Outcome, Transaction, Trouble};
use crate::runtime::Instance;
use crate::wire::ResponseCode;

struct Interval {
    filter: ClientFilter,
    tally: Tally,
}

impl Watcher for Interval {
    fn see(&mut self, transaction: &Transaction, details: &Details) {
        let client = transaction.client.id;
        if !self.filter.admits(client) {
            return;
        }
        let trouble = details.trouble(transaction);
        let latency_us = transaction.duration.as_micros() as u64;
        let is_denied = transaction.rcode == ResponseCode::NXDomain && !details.is_handed_back;
        let counts = Counts {
            queries: 1,
            kernel_hits: (details.outcome == Outcome::KernelHit).into(),
            misses: (details.outcome == Outcome::Miss).into(),
            nxdomain: is_denied.into(),
            errors: trouble.is_some_and(Trouble::is_failure).into(),
            slow: (trouble == Some(Trouble::Slow)).into(),
            total_latency_us: latency_us,
            slowest_us: latency_us,
        };
        self.tally.add(client, transaction.query.name(), &counts);
    }
}

pub async fn stream(instance: &Instance, replies: &mut Replies, request: TopRequest) -> Result<()> {
    let (rows, sort) = (request.rows, request.sort.unwrap_or_default());
    let filter = ClientFilter::new(request.pod, request.namespace);
    if !request.may_be_absent {
        filter.ensure_present()?;
    }
    let tally = Tally::new(sort);
    let mut watch = Watch::start(Interval { filter, tally }, instance.dataplane.as_deref());
    let mut since = Instant::now();
    replies.send([Control::Watching]).await?;
    loop {
        sleep(request.interval.max(SHORTEST_INTERVAL)).await;
        let seen = std::mem::replace(&mut watch.watcher.lock().tally, Tally::new(sort));
        let now = Instant::now();
        let row = |name, counts| TopRow { name, counts };
        let frame = TopFrame {
            seconds: (now - since).as_secs_f64(),
            total: seen.total,
            unattributed: watch.take_lost(),
            pods: (seen.first_clients(rows).into_iter())
                .map(|(client, counts)| row(Directory::current().label(client), counts))
                .collect(),
            names: (seen.first_names(rows).into_iter())
                .map(|(name, counts)| row(name.to_string(), counts))
                .collect(),
        };
        since = now;
        replies.send([TopReply::Top(frame)]).await?;
    }
}
