//! The busiest pods and names of each interval.

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::protocol::Control;
use super::protocol::top::{Counts, SHORTEST_INTERVAL, TopFrame, TopReply, TopRequest, TopRow};
use super::replies::Replies;
use super::tally::Tally;
use crate::client::ClientId;
use crate::observe::tap::{Watch, Watcher};
use crate::observe::transaction::Outcome;
use crate::observe::{Directory, Transaction, Trouble};
use crate::runtime::Instance;
use crate::wire::{Name, ResponseCode};

#[derive(Default)]
struct Interval {
    total: Counts,
    pods: Tally<ClientId>,
    names: Tally<Name>,
}

impl Watcher for Interval {
    fn see(&mut self, transaction: &Transaction, outcome: Outcome) {
        let nxdomain = transaction.rcode == ResponseCode::NXDomain;
        let trouble = Trouble::of(transaction.rcode, transaction.duration);
        let (pod, name) = (
            self.pods.counts(&transaction.client.id),
            self.names.counts(transaction.query.name()),
        );
        for counts in [&mut self.total, pod, name] {
            counts.queries += 1;
            counts.kernel_hits += u64::from(outcome == Outcome::KernelHit);
            counts.misses += u64::from(outcome == Outcome::Miss);
            counts.nxdomain += u64::from(nxdomain);
            counts.errors += u64::from(trouble.is_some_and(Trouble::is_failure));
        }
    }
}

pub async fn stream(
    instance: &Instance,
    replies: &mut Replies,
    TopRequest { interval, rows }: TopRequest,
) -> Result<()> {
    let mut watch = Watch::start(Interval::default(), instance.dataplane.as_deref());
    let mut since = Instant::now();
    replies.send([Control::Watching]).await?;
    loop {
        sleep(interval.max(SHORTEST_INTERVAL)).await;
        let seen = std::mem::take(&mut *watch.watcher.lock());
        let now = Instant::now();
        let directory = Directory::current().clone();
        let pods = seen.pods.busiest(rows).into_iter();
        let names = seen.names.busiest(rows).into_iter();
        let row = |name, counts| TopRow { name, counts };
        let frame = TopFrame {
            seconds: (now - since).as_secs_f64(),
            total: seen.total,
            unattributed: watch.take_lost(),
            pods: pods
                .map(|(client, counts)| row(directory.label(client), counts))
                .collect(),
            names: names
                .map(|(name, counts)| row(name.to_string(), counts))
                .collect(),
        };
        since = now;
        replies.send([TopReply::Top(frame)]).await?;
    }
}
