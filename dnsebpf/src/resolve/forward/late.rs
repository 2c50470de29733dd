//! Replies that come after their query has ended, kept for the client's retry.
//!
//! The retry takes the reply on its own way through the block, so it is rewritten and cached like
//! any other. A retry that comes first waits for that reply as well as its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout};

use super::retry::Exchange;
use super::target::Target;
use super::transport::Outgoing;
use crate::resolve::BoxFuture;
use crate::wire::Answer;

/// How long a reply is still waited for, and how long from then it is kept.
const WAIT: Duration = Duration::from_secs(8);
const KEEP: Duration = Duration::from_secs(30);
const MAX_QUERIES: usize = 256;
const MAX_QUERIES_PER_CLIENT: usize = 16;
const MAX_REPLY_LEN: usize = 4096;

/// An answer that may have to wait before it is used.
#[derive(Clone)]
pub struct Received {
    pub answer: Answer,
    pub at: Instant,
}

impl Received {
    /// The answer, with the time that it has waited taken off its TTLs.
    pub fn aged(mut self, now: Instant) -> Answer {
        let seconds = (now - self.at).as_millis().div_ceil(1000) as u32;
        if seconds > 0 {
            self.answer.map_ttls(|ttl| ttl.saturating_sub(seconds));
        }
        self.answer
    }

    fn has_expired(&self, now: Instant) -> bool {
        let ttl = self.answer.min_ttl().unwrap_or(1);
        self.at + Duration::from_secs(ttl.into()) <= now
    }
}

type Outcome = SetOnce<Option<Received>>;

/// One table for the whole daemon.
#[derive(Default)]
pub struct LateReplies {
    queries: Mutex<Vec<Abandoned>>,
    /// Spares the usual query the lock.
    len: AtomicUsize,
}

struct Abandoned {
    /// The first member of the rank that was asked, which stands for that rank of that line.
    rank: Weak<Target>,
    query: Arc<Outgoing>,
    outcome: Arc<Outcome>,
    until: Instant,
}

impl Abandoned {
    fn is_for(&self, rank: &Arc<Target>, query: &Outgoing) -> bool {
        self.rank.as_ptr() == Arc::as_ptr(rank) && self.query.asks_the_same_as(query)
    }

    fn is_of_use(&self, now: Instant) -> bool {
        match self.outcome.get() {
            None => true,
            Some(None) => false,
            Some(Some(received)) => now < self.until && !received.has_expired(now),
        }
    }
}

impl LateReplies {
    /// Goes on with these attempts, if there is room.
    pub fn wait_for(
        &self,
        rank: &Arc<Target>,
        query: &Arc<Outgoing>,
        attempts: impl Iterator<Item = BoxFuture<'static, Exchange>>,
    ) {
        self.with_queries(|queries| {
            let own = queries.iter().filter(|it| it.query.client == query.client);
            if queries.len() >= MAX_QUERIES
                || own.count() >= MAX_QUERIES_PER_CLIENT
                || queries.iter().any(|it| it.is_for(rank, query))
            {
                return;
            }
            let (attempts, outcome) = (attempts.collect(), Arc::new(Outcome::new()));
            queries.push(Abandoned {
                rank: Arc::downgrade(rank),
                query: query.clone(),
                outcome: outcome.clone(),
                until: Instant::now() + WAIT + KEEP,
            });
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = outcome.wait() => {}
                    received = timeout(WAIT, first_whole_answer(attempts)) => {
                        let _ = outcome.set(received.ok().flatten());
                    }
                }
            });
        });
    }

    /// The reply to an earlier query like this one, if one has come or may yet.
    pub fn find(
        self: &Arc<Self>,
        rank: &Arc<Target>,
        query: &Outgoing,
    ) -> Option<BoxFuture<'static, Option<Received>>> {
        if self.len.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let outcome = self.with_queries(|queries| {
            let found = queries.iter().find(|it| it.is_for(rank, query))?;
            Some(found.outcome.clone())
        })?;
        let table = self.clone();
        Some(Box::pin(async move {
            let received = outcome.wait().await.clone();
            // It is used once, since only `cache` may answer from the past.
            table.with_queries(|queries| queries.retain(|it| !Arc::ptr_eq(&it.outcome, &outcome)));
            received
        }))
    }

    /// Call it when a newer query has been answered.
    pub fn forget(&self, rank: &Arc<Target>, query: &Outgoing) {
        self.with_queries(|queries| {
            for abandoned in queries.iter().filter(|it| it.is_for(rank, query)) {
                let _ = abandoned.outcome.set(None);
            }
        });
    }

    fn with_queries<T>(&self, access: impl FnOnce(&mut Vec<Abandoned>) -> T) -> T {
        let (mut queries, now) = (self.queries.lock(), Instant::now());
        queries.retain(|query| query.is_of_use(now));
        let result = access(&mut queries);
        self.len.store(queries.len(), Ordering::Relaxed);
        result
    }
}

async fn first_whole_answer(
    mut attempts: FuturesUnordered<BoxFuture<'static, Exchange>>,
) -> Option<Received> {
    loop {
        let exchange = attempts.next().await?;
        if exchange.is_definite()
            && let Ok(answer) = exchange.outcome
            && !answer.is_truncated()
            && answer.body().len() <= MAX_REPLY_LEN
        {
            let at = Instant::now();
            return Some(Received { answer, at });
        }
    }
}
