//! Many queries in flight on one socket, told apart by random IDs.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::Failure;
use super::Outgoing;
use crate::resolve::ClientId;
use crate::wire::Answer;

/// Far below the 65,536 IDs there are, so that a free one is found at once.
const MAX_UNANSWERED: usize = 1024;

/// The meeting point of the tasks that ask and the one task that owns the socket.
pub struct Channel {
    state: Mutex<State>,
    /// Tells the socket's task that there is something to send, or that it may be finished.
    pub wake: Notify,
    pub opened: Instant,
}

struct State {
    /// A slot outlasts a ticket that gave up, so that its ID is not used again.
    unanswered: HashMap<u16, Slot>,
    /// Queries not yet written, each after its two-byte length.
    outbox: Vec<u8>,
    tickets: usize,
    sent: u32,
    answered: u32,
    reordered: bool,
    client: ClientId,
    progressed: Instant,
    retired: bool,
    closed: bool,
}

struct Slot {
    query: Arc<Outgoing>,
    position: u32,
    outcome: oneshot::Sender<Result<Answer, Failure>>,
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
    /// Who asked last.
    pub client: ClientId,
    /// When the last reply came, or the channel last ceased to be idle.
    pub progressed: Instant,
    pub accepting: bool,
}

impl Channel {
    pub fn new(now: Instant) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                unanswered: HashMap::new(),
                outbox: Vec::new(),
                tickets: 0,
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
            client: state.client,
            progressed: state.progressed,
            accepting: !state.retired && state.unanswered.len() < MAX_UNANSWERED,
        }
    }

    /// Queues `query` under a fresh ID. The caller has seen that the channel is accepting.
    pub fn submit(self: &Arc<Self>, query: &Arc<Outgoing>, now: Instant) -> Ticket {
        let (outcome, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        let position = state.sent;
        state.tickets += 1;
        if !state.closed {
            let id = loop {
                let id = rand::random();
                if !state.unanswered.contains_key(&id) {
                    break id;
                }
            };
            if state.unanswered.is_empty() {
                state.progressed = now;
            }
            if state.outbox.is_empty() {
                self.wake.notify_one();
            }
            query.append_frame(id, &mut state.outbox);
            state.sent += 1;
            state.client = query.client;
            let query = Arc::clone(query);
            let slot = Slot {
                query,
                position,
                outcome,
            };
            state.unanswered.insert(id, slot);
        }
        Ticket {
            queued_behind: position > state.answered,
            channel: Arc::clone(self),
            position,
            receiver,
        }
    }

    /// Swaps the queued frames into `frames`, whose allocation is used again.
    pub fn take_outbox(&self, frames: &mut Vec<u8>) {
        frames.clear();
        std::mem::swap(&mut self.state.lock().outbox, frames);
    }

    /// Hands `message` to the query that it answers. Returns false if there is none, which leaves
    /// the query waiting for its true reply.
    pub fn deliver(&self, message: &[u8], now: Instant) -> bool {
        let Some(id) = message.first_chunk().copied().map(u16::from_be_bytes) else {
            return false;
        };
        let mut state = self.state.lock();
        let slot = state.unanswered.get(&id);
        let outcome = slot.and_then(|slot| slot.query.accept(message));
        let Some((outcome, slot)) = outcome.and_then(|o| Some((o, state.unanswered.remove(&id)?)))
        else {
            return false;
        };
        state.reordered |= slot.position != state.answered;
        state.answered += 1;
        state.progressed = now;
        // The asker may have given up.
        let _ = slot.outcome.send(outcome);
        true
    }

    /// Takes no more queries, and finishes once those in flight have.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        state.retired = true;
        if state.tickets == 0 {
            self.wake.notify_one();
        }
    }

    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.retired && state.tickets == 0
    }

    /// Fails every query that is still waiting.
    pub fn close(&self, failure: &Failure) {
        let mut state = self.state.lock();
        state.retired = true;
        state.closed = true;
        for (_, slot) in state.unanswered.drain() {
            let _ = slot.outcome.send(Err(failure.clone()));
        }
    }
}

/// One query's claim on its reply. Dropping it gives up.
pub struct Ticket {
    channel: Arc<Channel>,
    position: u32,
    receiver: oneshot::Receiver<Result<Answer, Failure>>,
    /// Whether earlier queries were unanswered when this one was queued.
    pub queued_behind: bool,
}

impl Ticket {
    /// When the connection last moved, if a server that takes one query at a time has yet to read this one.
    pub fn blocked_since(&self) -> Option<Instant> {
        let state = self.channel.state.lock();
        (!state.reordered && self.position > state.answered).then_some(state.progressed)
    }
}

impl Future for Ticket {
    type Output = Result<Answer, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = Pin::new(&mut self.receiver).poll(context);
        outcome.map(|outcome| outcome.unwrap_or(Err(Failure::Closed)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        state.tickets -= 1;
        if state.tickets == 0 && state.retired {
            self.channel.wake.notify_one();
        }
    }
}

/// Splits the first whole length-prefixed message from `bytes`.
pub fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(usize::from(u16::from_be_bytes(*length)))
}
