//! Pipelined TCP and TLS connections to one upstream.
//!
//! Some servers, CoreDNS among them, answer one query at a time on each connection, so a slow name
//! holds up all that follow it. Hence a busy connection carries one client's queries only, no client
//! may take all the connections, and a query stuck behind another is sent again on a free one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Failure;
use super::Outgoing;
use super::channel::{Channel, Load, Ticket};
use super::connection::{Dialer, failure_of};
use crate::resolve::ClientId;
use crate::wire::Answer;

const MAX_TCP_CONNECTIONS: usize = 192;
const MAX_TLS_CONNECTIONS: usize = 32;
/// A connection that owes a reply for this long takes further queries only as a last resort.
const STALL: Duration = Duration::from_millis(25);
/// How long a query waits behind another before it looks for a connection of its own.
const PATIENCE: Duration = Duration::from_millis(50);
/// How many connections one client spreads over before it pipelines.
const SPREAD: usize = 4;
const SPREAD_WHEN_SLOW: usize = 16;
const MAX_QUERIES_PER_WRITE: usize = 64;
/// How long a server's habits are remembered. An address may come to lead to another server.
const MEMORY: Duration = Duration::from_secs(30);

pub struct StreamPool {
    dialer: Dialer,
    max_connections: usize,
    max_idle_connections: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    channels: Vec<Arc<Channel>>,
    /// Until then, the server counts as slow enough that queries should not queue for it.
    slow_until: Option<Instant>,
    /// How many queries the server last answered before it closed a busy connection.
    cut_off_after: u32,
    /// That number once it has been seen twice, and until when it holds.
    query_limit: Option<(u32, Instant)>,
}

/// The connections that one client's query could go on, by index.
#[derive(Default)]
struct Survey {
    idle: Option<usize>,
    idle_count: usize,
    busy: usize,
    held: usize,
    flowing: usize,
    concurrent: bool,
    unflushed: Option<usize>,
    /// Ordered by whose it is, whether it has stalled, and how much it owes.
    best_busy: Option<((bool, bool, usize), usize)>,
}

impl StreamPool {
    pub fn new(dialer: Dialer, max_idle_connections: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            max_connections: match dialer.tls {
                Some(_) => MAX_TLS_CONNECTIONS,
                None => MAX_TCP_CONNECTIONS,
            },
            max_idle_connections: max_idle_connections.unwrap_or(usize::MAX),
            dialer,
            state: Mutex::default(),
        })
    }

    /// Fails with [`Failure::Closed`] where the server closed a connection that had been working.
    pub async fn ask(
        self: &Arc<Self>,
        query: &Arc<Outgoing>,
        now: Instant,
    ) -> Result<Answer, Failure> {
        let mut ticket = self.submit(query, now, true).ok_or(Failure::Overloaded)?;
        let mut patience = PATIENCE;
        // A packet budget has no room for second copies.
        while ticket.queued_behind && self.dialer.budget.is_none() {
            tokio::select! {
                biased;
                outcome = &mut ticket => return outcome,
                () = sleep(patience) => patience *= 3,
            }
            let now = Instant::now();
            self.state.lock().slow_until = Some(now + MEMORY);
            let Some(stalled_since) = ticket.blocked_since() else {
                break;
            };
            // A connection that still moves is only busy, and a copy would add to the load.
            if now.saturating_duration_since(stalled_since) > STALL
                && let Some(second) = self.submit(query, now, false)
            {
                return tokio::select! {
                    outcome = ticket => outcome,
                    outcome = second => outcome,
                };
            }
        }
        ticket.await
    }

    fn submit(
        self: &Arc<Self>,
        query: &Arc<Outgoing>,
        now: Instant,
        may_queue: bool,
    ) -> Option<Ticket> {
        let mut state = self.state.lock();
        let survey = self.survey(&state, query.client, now);
        let slow = !survey.concurrent && state.slow_until.is_some_and(|until| now < until);
        let spread = if slow { SPREAD_WHEN_SLOW } else { SPREAD };
        let has_own = survey.best_busy.is_some_and(|((other, ..), _)| !other);
        // Each client leaves at least as many connections free as it holds.
        let within_share = survey.held < self.max_connections - survey.busy || !has_own;
        let wants_own = within_share && (!may_queue || survey.flowing < spread);
        // Sharing a write saves system calls, and may cost a slow server's client some `PATIENCE`.
        let shares_writes = may_queue && (!slow || survey.flowing >= SPREAD);

        let reused = if shares_writes && survey.unflushed.is_some() {
            survey.unflushed
        } else if wants_own && survey.idle.is_some() {
            survey.idle
        } else if wants_own && state.channels.len() < self.max_connections {
            None
        } else {
            Some(survey.best_busy.filter(|_| may_queue)?.1)
        };
        let Some(index) = reused else {
            let channel = Channel::new(now);
            let ticket = channel.submit(query, now);
            state.channels.push(Arc::clone(&channel));
            self.dialer.counters.opened.inc();
            tokio::spawn(Arc::clone(self).run(channel));
            return Some(ticket);
        };
        self.dialer.counters.reused.inc();
        let channel = &state.channels[index];
        let ticket = channel.submit(query, now);
        if let Some((limit, until)) = state.query_limit
            && now < until
            && channel.load().sent >= limit
        {
            channel.retire();
        }
        Some(ticket)
    }

    fn survey(&self, state: &State, client: ClientId, now: Instant) -> Survey {
        let mut survey = Survey::default();
        for (index, channel) in state.channels.iter().enumerate() {
            let load = channel.load();
            if load.unanswered > 0 || !load.accepting {
                survey.add_busy(index, &load, client, now);
            } else if survey.idle_count < self.max_idle_connections {
                // Always the first, so that those a burst left behind expire.
                survey.idle.get_or_insert(index);
                survey.idle_count += 1;
            } else {
                channel.retire();
            }
        }
        survey
    }

    async fn run(self: Arc<Self>, channel: Arc<Channel>) {
        let ended = self.dialer.run(&channel).await;
        let load = channel.load();
        let mut state = self.state.lock();
        state.channels.retain(|other| !Arc::ptr_eq(other, &channel));
        if ended.is_err() && load.answered > 0 && load.unanswered > 0 {
            if state.cut_off_after == load.answered {
                state.query_limit = Some((load.answered, Instant::now() + MEMORY));
            }
            state.cut_off_after = load.answered;
        }
        channel.close(&failure_of(ended, load.answered));
    }
}

impl Survey {
    fn add_busy(&mut self, index: usize, load: &Load, client: ClientId, now: Instant) {
        let own = load.client == client;
        self.busy += 1;
        self.held += usize::from(own);
        self.concurrent |= load.reordered;
        if !load.accepting {
            return;
        }
        let stalled = now.saturating_duration_since(load.progressed) > STALL;
        if own && !stalled {
            self.flowing += 1;
            if load.unflushed && load.unanswered < MAX_QUERIES_PER_WRITE {
                self.unflushed = Some(index);
            }
        }
        let candidate = ((!own, stalled, load.unanswered), index);
        if self.best_busy.is_none_or(|best| candidate < best) {
            self.best_busy = Some(candidate);
        }
    }
}
