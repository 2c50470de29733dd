//! TCP, TLS and HTTPS connections to one upstream.
//!
//! Some servers, CoreDNS among them, answer one query at a time on each connection, so a slow name
//! holds up all that follow it. Hence a busy connection carries one client's queries only, no client
//! may take all the connections, and a query stuck behind another is sent again on a free one.
//!
//! HTTP/2 has no such queue, so there all clients share as few connections as will do.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::channel::{Channel, PendingReply};
use super::connection::{Dialer, failure_of};
use super::pool_choice::{Choice, Pipelining, STALL, Summary, shares_write};
use super::{Failure, Outgoing};
use crate::client::ClientId;
use crate::wire::Answer;

const MAX_TCP_CONNECTIONS: usize = 192;
const MAX_TLS_CONNECTIONS: usize = 32;
/// How long a query waits behind another before it looks for a connection of its own.
const RESEND_DELAY: Duration = Duration::from_millis(50);
/// How long what we learn of a server holds. Its address may come to lead to another server.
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
    /// Where the channel that took the last query was. It may have closed or moved since.
    last_used: usize,
    /// Until then, the server counts as slow enough that queries should not queue for it.
    slow_until: Option<Instant>,
    /// How many queries the server last answered before it closed a busy connection.
    cut_off_after: u32,
    /// The server's limit on queries for each connection, once it has closed two at the same
    /// count, and the time until which we keep to it.
    query_limit: Option<(u32, Instant)>,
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
        mut now: Instant,
    ) -> Result<Answer, Failure> {
        let alone = (query.goes_alone()).then(|| self.submit(query, now, Pipelining::Forbidden));
        let mut reply = (alone.flatten())
            .or_else(|| self.submit(query, now, Pipelining::Allowed))
            .ok_or(Failure::Overloaded)?;
        let mut delay = RESEND_DELAY;
        // Under a packet budget, no second copy is sent.
        while reply.queued_behind && self.dialer.budget.is_none() {
            tokio::select! {
                biased;
                outcome = &mut reply => return outcome,
                () = sleep_until(now + delay) => delay *= 3,
            }
            if self.streams().is_some() {
                break;
            }
            now = Instant::now();
            self.state.lock().slow_until = Some(now + MEMORY);
            let Some(stalled_since) = reply.blocked_since() else {
                break;
            };
            // A connection that still gives replies is only busy, and a copy would add to the load.
            if now.saturating_duration_since(stalled_since) > STALL
                && let Some(second) = self.submit(query, now, Pipelining::Forbidden)
            {
                // A fixed order lets a simulation's seed repeat its run.
                return tokio::select! {
                    biased;
                    outcome = reply => outcome,
                    outcome = second => outcome,
                };
            }
        }
        reply.await
    }

    /// How many queries a connection carries side by side, if it is multiplexed.
    fn streams(&self) -> Option<usize> {
        self.dialer.https.as_ref()?.streams()
    }

    fn submit(
        self: &Arc<Self>,
        query: &Arc<Outgoing>,
        now: Instant,
        pipelining: Pipelining,
    ) -> Option<PendingReply> {
        let mut state = self.state.lock();
        match self.choose(&state, query.client, now, pipelining)? {
            Choice::Open => {
                state.last_used = state.channels.len();
                self.dialer.counters.opened.inc();
                let channel = Channel::new(now);
                let reply = channel.submit(query, now);
                state.channels.push(Arc::clone(&channel));
                tokio::spawn(Arc::clone(self).run(channel));
                Some(reply)
            }
            Choice::Reuse(index) => {
                state.last_used = index;
                self.dialer.counters.reused.inc();
                let channel = &state.channels[index];
                let reply = channel.submit(query, now);
                if let Some((limit, until)) = state.query_limit
                    && now < until
                    && channel.load().sent >= limit
                {
                    channel.retire();
                }
                Some(reply)
            }
        }
    }

    fn choose(
        &self,
        state: &State,
        client: ClientId,
        now: Instant,
        pipelining: Pipelining,
    ) -> Option<Choice> {
        let was_slow = state.slow_until.is_some_and(|until| now < until);
        // Most queries of a batch join the write of the one before, which needs no look at the others.
        if pipelining == Pipelining::Allowed
            && !was_slow
            && self.dialer.https.is_none()
            && let Some(last) = state.channels.get(state.last_used)
            && shares_write(&last.load(), client, now)
        {
            return Some(Choice::Reuse(state.last_used));
        }
        let (summary, limit) = (self.summarise(state, client, now), self.max_connections);
        let room = limit - state.channels.len();
        let multiplexed = summary.choose_multiplexed(limit);
        multiplexed.or_else(|| summary.choose(limit, room, was_slow, pipelining))
    }

    /// Also retires the idle connections beyond `max_idle_conns`.
    fn summarise(&self, state: &State, client: ClientId, now: Instant) -> Summary {
        let mut summary = Summary::new(self.streams());
        for (index, channel) in state.channels.iter().enumerate() {
            let load = channel.load();
            if load.unanswered > 0 || !load.accepting {
                summary.add_busy(index, &load, client, now);
            } else if summary.idle < self.max_idle_connections {
                summary.add_idle(index);
            } else {
                channel.retire();
            }
        }
        summary
    }

    /// Runs one connection to its end, and learns from how it ended.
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
