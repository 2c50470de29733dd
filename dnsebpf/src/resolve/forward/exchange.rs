//! One query's attempts at its upstreams. They overlap, and the first good answer wins.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::Forwarder;
use super::metrics::METRICS;
use super::schedule::Schedule;
use super::target::Target;
use super::transport::{Failure, Outgoing};
use crate::config::Policy;
use crate::resolve::{BoxFuture, Response, Transport};
use crate::wire::{Answer, ResponseCode};

/// Inside the five seconds after which libc asks again.
const DEADLINE: Duration = Duration::from_millis(3500);
/// How long the upstreams proper have before the fallback is asked too.
const FALLBACK_DELAY: Duration = Duration::from_millis(700);
/// A name that fails everywhere is not taken to every one of cluster DNS's replicas.
const MAX_REFUSALS: usize = 3;

struct Attempt<'a> {
    target: &'a Arc<Target>,
    is_fallback: bool,
    /// The server's count of replies when it was asked.
    replies: u64,
    outcome: BoxFuture<'a, Result<Answer, Failure>>,
}

pub struct Exchange<'a> {
    forwarder: &'a Forwarder,
    query: &'a Arc<Outgoing>,
    transport: Transport,
    proper: Schedule<'a>,
    fallback: Schedule<'a>,
    attempts: SmallVec<[Attempt<'a>; 2]>,
    failures: u32,
    /// What to say if nothing better comes.
    denial: Option<Answer>,
    refusal: Option<Answer>,
    error: Option<String>,
}

impl<'a> Exchange<'a> {
    pub async fn run(
        forwarder: &'a Forwarder,
        query: &'a Arc<Outgoing>,
        transport: Transport,
    ) -> Response {
        let mut now = Instant::now();
        let deadline = now + DEADLINE;
        let mut exchange = Self::new(forwarder, query, transport, now);
        let mut timer = std::pin::pin!(sleep_until(deadline));
        while now < deadline {
            exchange.start_attempts(now);
            let events = [exchange.proper.next_event(), exchange.fallback.next_event()];
            if exchange.attempts.is_empty()
                && exchange.proper.is_spent()
                && exchange.fallback.is_spent()
            {
                break;
            }
            timer
                .as_mut()
                .reset(events.into_iter().flatten().fold(deadline, Instant::min));
            let finished = poll_fn(|context| match exchange.poll_attempts(context) {
                Poll::Ready(finished) => Poll::Ready(Some(finished)),
                Poll::Pending => timer.as_mut().poll(context).map(|()| None),
            })
            .await;
            if let Some((attempt, outcome)) = finished
                && let Some(answer) = exchange.judge(&attempt, outcome)
            {
                return answer.into();
            }
            if exchange.denial.is_some() && !exchange.awaits_live_upstream() {
                break;
            }
            now = Instant::now();
        }
        exchange.give_up()
    }

    fn new(
        forwarder: &'a Forwarder,
        query: &'a Arc<Outgoing>,
        transport: Transport,
        now: Instant,
    ) -> Self {
        let options = &forwarder.options;
        let turn = forwarder.turn.fetch_add(1, Relaxed);
        let mut proper = Schedule::new(&forwarder.targets, options.policy, turn, now);
        let mut fallback = Schedule::new(&forwarder.fallbacks, Policy::Sequential, turn, now);
        let mut error = None;
        if !proper.all_down {
            fallback.begin_at(now + FALLBACK_DELAY);
        } else if !proper.is_spent() {
            METRICS.all_down.inc();
            if options.failfast_all_unhealthy_upstreams {
                proper.stop();
                error = Some("no healthy upstream".to_owned());
            }
        }
        Self {
            forwarder,
            query,
            transport,
            proper,
            fallback,
            attempts: SmallVec::new(),
            failures: 0,
            denial: None,
            refusal: None,
            error,
        }
    }

    fn start_attempts(&mut self, now: Instant) {
        if self.proper.is_spent() {
            self.fallback.begin_at(now);
        }
        for (schedule, is_fallback) in [(&mut self.proper, false), (&mut self.fallback, true)] {
            if let Some(target) = schedule.take_due(now) {
                self.attempts.push(Attempt {
                    target,
                    is_fallback,
                    replies: target.upstream.health.replies(),
                    outcome: Box::pin(target.upstream.ask(self.query, self.transport)),
                });
            }
        }
    }

    fn poll_attempts(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<(Attempt<'a>, Result<Answer, Failure>)> {
        for index in 0..self.attempts.len() {
            if let Poll::Ready(outcome) = self.attempts[index].outcome.as_mut().poll(context) {
                return Poll::Ready((self.attempts.remove(index), outcome));
            }
        }
        Poll::Pending
    }

    /// Returns the answer if it settles the query.
    fn judge(&mut self, attempt: &Attempt, outcome: Result<Answer, Failure>) -> Option<Answer> {
        let options = &self.forwarder.options;
        let schedule = match attempt.is_fallback {
            false => &mut self.proper,
            true => &mut self.fallback,
        };
        match outcome {
            Ok(answer) if options.failover.contains(&answer.rcode.into()) => {
                self.refusal = Some(answer);
            }
            Ok(answer)
                if matches!(answer.rcode, ResponseCode::ServFail | ResponseCode::Refused) =>
            {
                schedule.refusals += 1;
                if schedule.refusals >= MAX_REFUSALS {
                    schedule.stop();
                }
                self.refusal.get_or_insert(answer);
            }
            Ok(answer) if !attempt.is_fallback => return Some(answer),
            // The fallback knows nothing of private names, so its denial waits for a slow answer.
            Ok(answer) if answer.counts()[0] == 0 => {
                schedule.stop();
                self.denial = Some(answer);
                return None;
            }
            Ok(answer) => {
                METRICS.fallbacks.inc();
                return Some(answer);
            }
            Err(failure) => {
                self.failures += 1;
                let most = options.max_connect_attempts;
                if most.is_some_and(|most| most > 0 && self.failures >= most) {
                    schedule.stop();
                }
                self.error = Some(format!("{}: {failure}", attempt.target.upstream.address));
            }
        }
        schedule.drop_target(attempt.target, Instant::now());
        attempt.target.suspect(attempt.replies);
        None
    }

    fn awaits_live_upstream(&self) -> bool {
        self.attempts.iter().any(|attempt| {
            !attempt.is_fallback && attempt.target.upstream.health.replies() != attempt.replies
        })
    }

    fn give_up(self) -> Response {
        if self.denial.is_some() {
            METRICS.fallbacks.inc();
        }
        if let Some(answer) = self.denial.or(self.refusal) {
            return answer.into();
        }
        let silent = self
            .attempts
            .first()
            .map(|attempt| attempt.target.upstream.address);
        let timeout = silent.map(|address| format!("{address}: {}", Failure::TimedOut));
        Response::failure(timeout.or(self.error).unwrap_or_else(|| {
            match self.forwarder.all_targets().next() {
                Some(_) => "every upstream loops back to us".to_owned(),
                None => "there is no upstream".to_owned(),
            }
        }))
    }
}
