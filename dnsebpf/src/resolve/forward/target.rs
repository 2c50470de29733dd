//! An upstream as one `forward` line sees it, and whether it leads back to that line.
//!
//! To find out, we ask it for a name that only we know. If that query reaches the same `forward`
//! again, there is a loop. Reaching another block is no loop, as when cluster DNS asks the host's
//! resolvers through us.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::metrics::METRICS;
use super::retry::{Exchange, Form};
use super::transport::Outgoing;
use super::upstream::Upstream;
use crate::config::Zone;
use crate::resolve::probe::Probe;
use crate::wire::{Name, Query, RecordType, ResponseCode};

/// The pauses before the checks that `loop` makes at start, while the daemon may not yet listen.
const FIRST_CHECKS_MS: [u64; 7] = [100, 400, 1000, 2000, 4000, 8000, 16_000];
/// After a loop check that a failed query or a known loop caused, the next one waits this long.
const RECHECK: Duration = Duration::from_secs(5);
/// Thousands of targets can start together, and each check takes a socket and memory.
pub const FIRST_CHECKS_AT_ONCE: usize = 64;

pub struct Target {
    pub upstream: Arc<Upstream>,
    /// A zone whose names this `forward` is given.
    zone: Name,
    /// The cluster's zone, if the upstream is cluster DNS.
    cluster_zone: Option<Box<Zone>>,
    /// The second label of this target's checks. The first is new each time, to pass through caches.
    token: String,
    checks_caught: AtomicU32,
    looping: AtomicBool,
    checking: AtomicBool,
}

impl Target {
    /// With `first_checks`, it is checked at start, whenever that has a permit for it.
    pub fn new(
        upstream: Arc<Upstream>,
        zone: Name,
        cluster_zone: Option<Zone>,
        first_checks: Option<Arc<Semaphore>>,
    ) -> Arc<Self> {
        let target = Arc::new(Self {
            upstream,
            zone,
            cluster_zone: cluster_zone.map(Box::new),
            token: random_label(),
            checks_caught: AtomicU32::new(0),
            looping: AtomicBool::new(false),
            checking: AtomicBool::new(false),
        });
        if let Some(permits) = first_checks {
            tokio::spawn(check_until_sure(Arc::downgrade(&target), permits));
        }
        target
    }

    pub fn is_replica_of(&self, other: &Self) -> bool {
        self.cluster_zone.is_some() && other.cluster_zone.is_some()
    }

    /// Something that the upstream knows by heart or has cached, and so can answer at once.
    fn cheap_question(&self) -> Query {
        match &self.cluster_zone {
            Some(zone) => Probe::question(zone),
            None => Query::new(self.zone.clone(), RecordType::SOA),
        }
    }

    #[cold]
    pub fn ask_if_alive(&self, since: Instant) {
        self.upstream.ask_if_alive(since, || self.cheap_question());
    }

    /// One attempt, in `form`, at a query that was first put to this upstream in `first_form`.
    /// `is_first` marks the first attempt at any upstream.
    pub async fn ask(
        self: Arc<Self>,
        query: Arc<Outgoing>,
        first_form: Form,
        form: Form,
        is_first: bool,
        started: Instant,
    ) -> Exchange {
        let upstream = &self.upstream;
        let first_attempt = is_first.then(|| upstream.recent.start_query(started));
        let mut exchange = upstream.ask(&query, form).await;
        if upstream.claim_test(&exchange)
            && let Some(shape) = Box::pin(upstream.test_now(self.cheap_question())).await
        {
            exchange = Box::pin(upstream.ask(&query, Form { shape, ..form })).await;
        }
        let now = Instant::now();
        upstream.learn(&query, first_form, &exchange, || self.cheap_question(), now);
        if let Ok(answer) = &mut exchange.outcome {
            answer.set_upstream(upstream.shared_address.clone());
            upstream.metrics.observe(answer.rcode, now - started);
            upstream.recent.note_latency(now - started);
        }
        if let Some(attempt) = first_attempt {
            attempt.finish(&exchange.outcome, now);
        }
        exchange
    }

    pub fn is_looping(&self) -> bool {
        self.looping.load(Relaxed)
    }

    /// Whether `query` is one of this target's own checks. If so, the target is marked as looping.
    pub fn catch_check(self: &Arc<Self>, query: &Query) -> bool {
        let caught = query.name().labels().nth(1) == Some(self.token.as_bytes());
        self.checks_caught.fetch_add(caught.into(), Relaxed);
        if caught && !self.looping.swap(true, Relaxed) {
            METRICS.loops.inc();
            tracing::error!(
                "forwarding loop: upstream {} sends queries for zone {} back to us, so it is skipped",
                self.upstream.address,
                self.zone,
            );
            self.check_for_loop();
        }
        caught
    }

    /// Starts the checks that a failed or late query calls for. `replies` is the server's count of
    /// replies from when that query was sent.
    #[cold]
    pub fn suspect(self: &Arc<Self>, replies: u64) {
        if self.upstream.health.replies() == replies {
            self.upstream.check_health(|| self.cheap_question());
        }
        self.check_for_loop();
    }

    fn check_for_loop(self: &Arc<Self>) {
        if !self.checking.swap(true, Relaxed) {
            tokio::spawn(check_while_looping(Arc::downgrade(self)));
        }
    }

    /// Returns whether the upstream resolved the check without coming back to us.
    async fn check(&self) -> bool {
        let (first, token) = (random_label(), self.token.as_bytes());
        let labels = [first.as_bytes(), token].into_iter();
        let Ok(name) = Name::from_labels(labels.chain(self.zone.labels())) else {
            return true;
        };
        let check = Outgoing::probe(Query::new(name, RecordType::HINFO));
        let caught = self.checks_caught.load(Relaxed);
        let rcode = self.upstream.probe(&check).await;
        let resolved = matches!(rcode, Ok(ResponseCode::NoError | ResponseCode::NXDomain))
            && self.checks_caught.load(Relaxed) == caught;
        if resolved && self.looping.swap(false, Relaxed) {
            METRICS.loops.dec();
            tracing::info!("upstream {} no longer loops", self.upstream.address);
        }
        resolved
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.is_looping() {
            METRICS.loops.dec();
        }
    }
}

fn random_label() -> String {
    rand::random::<u64>().to_string()
}

async fn check_until_sure(watched: Weak<Target>, permits: Arc<Semaphore>) -> Option<()> {
    for pause in FIRST_CHECKS_MS {
        sleep(Duration::from_millis(pause)).await;
        let _permit = permits.acquire().await;
        let target = watched.upgrade()?;
        // Boxing keeps the task small while it waits.
        if target.is_looping() || Box::pin(target.check()).await {
            break;
        }
    }
    Some(())
}

async fn check_while_looping(watched: Weak<Target>) -> Option<()> {
    loop {
        watched.upgrade()?.check().await;
        sleep(RECHECK).await;
        let target = watched.upgrade()?;
        if !target.is_looping() {
            target.checking.store(false, Relaxed);
            return Some(());
        }
    }
}
