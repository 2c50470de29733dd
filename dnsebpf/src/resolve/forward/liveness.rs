//! Tells a server that is slow with one name from one that is down, by asking it something cheap.
//!
//! From that question until its next reply, to anything, the server is *in doubt*. One that stays in
//! doubt for long enough is *silent*. This takes under a second, where health checks take several.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::transport::Outgoing;
use super::upstream::Upstream;
use crate::client::Transport;
use crate::wire::Query;

/// How long a server is in doubt before it is silent.
const DOUBT_LIMIT: Duration = Duration::from_millis(700);
/// An unanswered question is sent again after this long.
pub const RESEND_DELAY: Duration = Duration::from_millis(250);
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that took long over its last question gets that time again, and this much more.
const MARGIN: Duration = Duration::from_millis(50);
const SLOWNESS_MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Liveness(Mutex<State>);

#[derive(Default)]
struct State {
    last_reply: Option<Instant>,
    doubt: Option<Doubt>,
    /// When it last answered a question, and how long that took.
    last_answer: Option<(Instant, Duration)>,
    on_return: Option<Arc<Notify>>,
}

#[derive(Clone, Copy)]
struct Doubt {
    since: Instant,
    last_question: Instant,
}

impl Liveness {
    pub fn last_reply(&self) -> Option<Instant> {
        self.0.lock().last_reply
    }

    pub fn in_doubt_since(&self) -> Option<Instant> {
        Some(self.0.lock().doubt?.since)
    }

    /// When it is silent, unless it replies first. `None` if it is not in doubt.
    pub fn silent_from(&self) -> Option<Instant> {
        let state = self.0.lock();
        let limit = match state.last_answer {
            Some((at, took)) if at.elapsed() < SLOWNESS_MEMORY => DOUBT_LIMIT.max(took + MARGIN),
            _ => DOUBT_LIMIT,
        };
        Some(state.doubt?.since + limit)
    }

    pub fn note_reply(&self) {
        let mut state = self.0.lock();
        (state.last_reply, state.doubt) = (Some(Instant::now()), None);
        if let Some(waiter) = state.on_return.take() {
            waiter.notify_one();
        }
    }

    /// Wakes `waiter` at the server's next reply.
    pub fn notify_on_return(&self, waiter: &Arc<Notify>) {
        self.0.lock().on_return = Some(waiter.clone());
    }
}

impl Upstream {
    /// Puts the server in doubt from `since`, unless it already is, and asks it `question`.
    pub fn ask_if_alive(self: &Arc<Self>, since: Instant, question: impl FnOnce() -> Query) {
        let (mut state, now) = (self.liveness.0.lock(), Instant::now());
        if (state.doubt).is_some_and(|doubt| now < doubt.last_question + RESEND_DELAY) {
            return;
        }
        state.doubt = Some(Doubt {
            since: state.doubt.map_or(since, |doubt| doubt.since),
            last_question: now,
        });
        let (upstream, question) = (self.clone(), Outgoing::probe(question()));
        tokio::spawn(async move {
            let reply = timeout(QUESTION_TIMEOUT, upstream.send(&question, Transport::Udp));
            if let Ok(Ok(_)) = reply.await {
                upstream.liveness.0.lock().last_answer = Some((Instant::now(), now.elapsed()));
            }
        });
    }
}
