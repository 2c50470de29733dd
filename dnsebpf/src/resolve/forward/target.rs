//! An upstream as one `forward` line sees it.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::loops::LoopCheck;
use super::retry::{Exchange, Form};
use super::transport::Outgoing;
use super::upstream::Upstream;
use crate::config::Zone;
use crate::resolve::probe::Probe;
use crate::wire::{Name, Query, RecordType};

pub struct Target {
    pub upstream: Arc<Upstream>,
    /// A zone whose names this `forward` is given.
    pub(super) zone: Name,
    /// The cluster's zone, if the upstream is cluster DNS.
    cluster_zone: Option<Box<Zone>>,
    pub(super) loop_check: LoopCheck,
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
            loop_check: LoopCheck::default(),
        });
        if let Some(permits) = first_checks {
            target.start_first_checks(permits);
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

    /// Starts the checks that a failed or late query calls for. `replies` is the server's count of
    /// replies from when that query was sent.
    #[cold]
    pub fn suspect(self: &Arc<Self>, replies: u64) {
        if self.upstream.health.replies() == replies {
            self.upstream.check_health(|| self.cheap_question());
        }
        self.check_for_loop();
    }
}
