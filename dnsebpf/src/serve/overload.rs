//! What a UDP listener does when queries come faster than it can answer them, even with refusals.
//!
//! Left alone, the socket's queue would overflow and lose every client's queries alike. Discarding
//! a query costs far less than replying to it, so we discard those of whoever is filling the queue.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use tokio::net::UdpSocket;

use super::batch::{BATCH, queue_state};
use crate::metrics::{Labelled, counters};
use crate::resolve::ClientId;

/// A client with this many queries in one batch of a long queue is a cause of it.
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

    /// Call after each batch. Once shedding starts, it lasts until the queue is empty.
    pub fn assess(&mut self, socket: &UdpSocket, has_more: bool) {
        self.is_shedding &= has_more;
        if has_more && let Ok(queue) = queue_state(socket) {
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
            self.overflows
                .inc_by(queue.overflows.wrapping_sub(seen).into());
        }
    }

    pub fn is_shedding(&self) -> bool {
        self.is_shedding
    }

    /// Whether to discard a query of `client`, given the senders of its whole batch while shedding.
    pub fn sheds(&self, client: ClientId, batch: &[ClientId]) -> bool {
        let sheds = batch.iter().filter(|&&other| other == client).count() >= HEAVY;
        if sheds {
            self.shed.inc();
        }
        sheds
    }
}
