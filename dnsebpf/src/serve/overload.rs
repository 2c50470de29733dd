//! What a UDP listener does when queries come faster than it can answer them, even with refusals.
//!
//! The programs send most such queries to the fallback before they get here. For the rest, the
//! socket's queue would overflow and lose every client's queries alike. So we shed those of whoever
//! is filling the queue, which costs far less than resolving them.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use super::batch::BATCH;
use super::socket_memory::QueueState;
use crate::client::ClientId;
use crate::metrics::{Labelled, counters};
use crate::observe::recent::Limit;

/// While the queue is long, a client with this many queries in one batch is taken to be a cause.
const HEAVY: usize = BATCH / 5;

/// For this long after shedding, a far shorter queue starts it again.
const FLOOD_MEMORY: Duration = Duration::from_secs(2);

static DROPPED: LazyLock<Labelled<1, Counter>> = LazyLock::new(|| {
    let help = "UDP queries lost because the daemon could not keep up";
    counters("dnsebpf_dropped_queries", help)
});

pub(super) struct Overload {
    is_shedding: bool,
    last_shed_at: Option<Instant>,
    overflows_seen: u32,
    shed: Counter,
    overflows: Counter,
}

impl Overload {
    pub fn new() -> Self {
        let counter = |reason: &str| DROPPED.get_or_create_owned(&[("reason", reason.into())]);
        Self {
            is_shedding: false,
            last_shed_at: None,
            overflows_seen: 0,
            shed: counter("shed"),
            overflows: counter("overflow"),
        }
    }

    /// Call it after a batch that emptied the queue. Only this ends shedding.
    pub fn note_empty_queue(&mut self) {
        self.is_shedding = false;
    }

    /// Call it after a batch that left more in the queue.
    pub fn note_backlog(&mut self, queue: &QueueState) {
        // A burst may use most of the queue. A flood may not, since other work stalls us at times.
        let is_flood = self
            .last_shed_at
            .is_some_and(|at| at.elapsed() < FLOOD_MEMORY);
        let eighths = if is_flood { 1 } else { 5 };
        self.is_shedding |= queue.used > queue.capacity / 8 * eighths;
        if self.is_shedding {
            self.last_shed_at = Some(Instant::now());
        }
        let seen = std::mem::replace(&mut self.overflows_seen, queue.overflows);
        let overflows = queue.overflows.wrapping_sub(seen).into();
        self.overflows.inc_by(overflows);
        Limit::Queue.count(None, overflows);
    }

    pub fn is_shedding(&self) -> bool {
        self.is_shedding
    }

    /// Whether to shed a query of `client`, given the senders of its whole batch while shedding.
    pub fn sheds(&self, client: ClientId, batch: &[ClientId]) -> bool {
        batch.iter().filter(|&&other| other == client).count() >= HEAVY
    }

    /// Counts a shed query that the fallback could not take.
    pub fn count_discarded(&self) {
        self.shed.inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(percent_full: u32) -> QueueState {
        QueueState {
            used: percent_full * 80,
            capacity: 8000,
            overflows: 0,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_may_fill_most_of_the_queue_and_a_flood_little_of_it() {
        let mut overload = Overload::new();
        let mut sheds_at = |percent_full| {
            overload.note_empty_queue();
            overload.note_backlog(&queue(percent_full));
            overload.is_shedding()
        };
        assert!(!sheds_at(60));
        assert!(sheds_at(65));
        assert!(!sheds_at(10));
        assert!(sheds_at(15));
        tokio::time::sleep(FLOOD_MEMORY).await;
        assert!(!sheds_at(60));
    }

    #[test]
    fn what_the_kernel_dropped_is_kept_for_status() {
        let mut overload = Overload::new();
        for overflows in [0, 4, 9] {
            overload.note_backlog(&QueueState {
                overflows,
                ..queue(100)
            });
        }
        assert_eq!(Limit::Queue.excess().map(|excess| excess.count), Some(9));
    }

    #[test]
    fn shedding_lasts_until_the_queue_is_empty_and_spares_quiet_clients() {
        let mut overload = Overload::new();
        overload.note_backlog(&queue(90));
        overload.note_backlog(&queue(1));
        assert!(overload.is_shedding());

        let [noisy, quiet] = [1, 2].map(ClientId::Interface);
        let batch = [vec![noisy; BATCH - 2], vec![quiet; 2]].concat();
        assert!(overload.sheds(noisy, &batch));
        assert!(!overload.sheds(quiet, &batch));
    }
}
