//! Many queries in flight on one socket, told apart by random IDs.

use std::collections::hash_map::Entry;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::{Failure, Outgoing};
use crate::client::ClientId;
use crate::observe::dnstap::{Sockets, TappedQuery};
use crate::wire::Answer;
use crate::wire::framing::messages;

/// Far below the 65,536 IDs there are, so that a free one is found at once.
const MAX_UNANSWERED: usize = 1024;

/// Passes queries from the tasks that ask to the one task that owns the socket, and replies back.
pub struct Channel {
    state: Mutex<State>,
    /// Tells the socket's task that there is something to send, or that it may be finished.
    pub wake: Notify,
    pub opened: Instant,
}

struct State {
    /// By ID. A query stays here after its asker gives up, so that the ID is not used again.
    unanswered: HashMap<u16, SentQuery>,
    /// Queries not yet written, each after its two-byte length.
    outbox: Vec<u8>,
    /// Whether dnstap is to see any of those.
    outbox_has_tap: bool,
    last_goes_alone: bool,
    /// How many [`PendingReply`]s there are.
    waiters: usize,
    sent: u32,
    answered: u32,
    reordered: bool,
    client: ClientId,
    progressed: Instant,
    retired: bool,
    closed: bool,
}

struct SentQuery {
    query: Arc<Outgoing>,
    /// How many queries were sent before it.
    position: u32,
    outcome: oneshot::Sender<Result<Answer, Failure>>,
    tapped: Option<Box<TappedQuery>>,
}

/// What a pool needs to know to choose between channels.
#[derive(Clone, Copy)]
pub struct Load {
    pub unanswered: usize,
    pub sent: u32,
    pub answered: u32,
    /// Whether a reply has ever overtaken another.
    pub reordered: bool,
    /// Whether a further query would share a write with an earlier one.
    pub unflushed: bool,
    /// Whether the last query should have no other behind it.
    pub last_goes_alone: bool,
    /// Who asked last.
    pub client: ClientId,
    /// When the last reply came, or when a query was last sent on the channel while it was idle.
    pub progressed: Instant,
    pub accepting: bool,
}

impl Channel {
    pub fn new(now: Instant) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                unanswered: HashMap::default(),
                outbox: Vec::new(),
                outbox_has_tap: false,
                last_goes_alone: false,
                waiters: 0,
                sent: 0,
                answered: 0,
                reordered: false,
                client: ClientId::Daemon,
                progressed: now,
                retired: false,
                closed: false,
            }),
            wake: Notify::new(),
            opened: now,
        })
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        Load {
            unanswered: state.unanswered.len(),
            sent: state.sent,
            answered: state.answered,
            reordered: state.reordered,
            unflushed: !state.outbox.is_empty(),
            last_goes_alone: state.last_goes_alone,
            client: state.client,
            progressed: state.progressed,
            accepting: !state.retired && state.unanswered.len() < MAX_UNANSWERED,
        }
    }

    /// Queues `query` under a fresh ID. The caller has seen that the channel is accepting.
    pub fn submit(self: &Arc<Self>, query: &Arc<Outgoing>, now: Instant) -> PendingReply {
        let (outcome, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        let position = state.sent;
        state.waiters += 1;
        if !state.closed {
            let mut id = query.own_id().unwrap_or_else(rand::random);
            while state.unanswered.contains_key(&id) {
                id = rand::random();
            }
            if state.unanswered.is_empty() {
                state.progressed = now;
            }
            if state.outbox.is_empty() {
                self.wake.notify_one();
            }
            query.append_frame(id, &mut state.outbox);
            state.outbox_has_tap |= query.tap.is_some();
            state.last_goes_alone = query.goes_alone();
            state.sent += 1;
            state.client = query.client;
            let query = Arc::clone(query);
            let sent = SentQuery {
                query,
                position,
                outcome,
                tapped: None,
            };
            state.unanswered.insert(id, sent);
        }
        PendingReply {
            queued_behind: position > state.answered,
            channel: Arc::clone(self),
            position,
            receiver,
        }
    }

    /// Swaps the queued frames into `frames`, whose allocation is used again.
    /// `sockets` is called only for dnstap.
    pub fn take_outbox(&self, frames: &mut Vec<u8>, sockets: impl FnOnce() -> Sockets) {
        frames.clear();
        let mut state = self.state.lock();
        std::mem::swap(&mut state.outbox, frames);
        if std::mem::take(&mut state.outbox_has_tap) {
            state.tap_queries(frames, sockets());
        }
    }

    /// Hands `message` to the query that it answers. Returns false if there is none, which leaves
    /// the query waiting for its true reply.
    pub fn deliver(&self, message: &[u8], now: Instant) -> bool {
        self.deliver_aged(message, 0, now)
    }

    /// Does the same with a reply that a cache on the way has held for `age` seconds.
    pub fn deliver_aged(&self, message: &[u8], age: u32, now: Instant) -> bool {
        let Some(id) = id_of(message) else {
            return false;
        };
        let mut state = self.state.lock();
        let Entry::Occupied(sent) = state.unanswered.entry(id) else {
            return false;
        };
        let Some(mut outcome) = sent.get().query.accept(message) else {
            return false;
        };
        if let (Ok(answer), 1..) = (&mut outcome, age) {
            answer.map_ttls(|ttl| ttl.saturating_sub(age));
        }
        let sent = sent.remove();
        if let Some(tapped) = &sent.tapped {
            tapped.answered(message);
        }
        state.reordered |= sent.position != state.answered;
        state.answered += 1;
        state.progressed = now;
        // The asker may have given up.
        let _ = sent.outcome.send(outcome);
        true
    }

    /// Fails one query, and leaves the others waiting.
    pub fn fail(&self, id: u16, failure: Failure) {
        if let Some(sent) = self.state.lock().unanswered.remove(&id) {
            let _ = sent.outcome.send(Err(failure));
        }
    }

    /// Takes no more queries, and finishes once those in flight have.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        state.retired = true;
        if state.waiters == 0 {
            self.wake.notify_one();
        }
    }

    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.retired && state.waiters == 0
    }

    /// Fails every query that is still waiting.
    pub fn close(&self, failure: &Failure) {
        let mut state = self.state.lock();
        state.retired = true;
        state.closed = true;
        // In the order of sending, so that their retries keep it.
        let mut unanswered: Vec<_> = state.unanswered.drain().map(|(_, sent)| sent).collect();
        unanswered.sort_unstable_by_key(|sent| sent.position);
        for sent in unanswered {
            let _ = sent.outcome.send(Err(failure.clone()));
        }
    }
}

impl State {
    fn tap_queries(&mut self, frames: &[u8], sockets: Sockets) {
        for message in messages(frames) {
            if let Some(sent) = id_of(message).and_then(|id| self.unanswered.get_mut(&id)) {
                sent.tapped = (sent.query.tap.as_ref()).map(|tap| tap.sent(sockets, message));
            }
        }
    }
}

fn id_of(message: &[u8]) -> Option<u16> {
    message.first_chunk().copied().map(u16::from_be_bytes)
}

/// Resolves to the reply to one query. Dropping it gives the query up.
pub struct PendingReply {
    channel: Arc<Channel>,
    position: u32,
    receiver: oneshot::Receiver<Result<Answer, Failure>>,
    /// Whether earlier queries were unanswered when this one was queued.
    pub queued_behind: bool,
}

impl PendingReply {
    /// When the connection last made progress, if this query may be stuck behind an earlier one.
    /// That is so while the server has answered in order, and has not reached it.
    pub fn blocked_since(&self) -> Option<Instant> {
        let state = self.channel.state.lock();
        (!state.reordered && self.position > state.answered).then_some(state.progressed)
    }
}

impl Future for PendingReply {
    type Output = Result<Answer, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = Pin::new(&mut self.receiver).poll(context);
        outcome.map(|outcome| outcome.unwrap_or(Err(Failure::Closed)))
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        state.waiters -= 1;
        if state.waiters == 0 && state.retired {
            self.channel.wake.notify_one();
        }
    }
}
