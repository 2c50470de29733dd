//! One query's attempts at its upstreams. A slow attempt is hedged by another, and the first good
//! answer wins.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::Forwarder;
use super::metrics::METRICS;
use super::order::Order;
use super::schedule::Schedule;
use super::target::Target;
use super::transport::{Failure, Outgoing};
use crate::client::Transport;
use crate::resolve::{BoxFuture, Response};
use crate::wire::{Answer, ResponseCode};

/// When a query fails. This is within the five seconds after which libc asks again.
const DEADLINE: Duration = Duration::from_millis(3500);
/// How long the primary upstreams have before a backup is asked too.
const BACKUP_DELAY: Duration = Duration::from_millis(700);
/// After this many errors no further upstream is asked, so that a broken name does not reach
/// every replica of cluster DNS.
const MAX_REFUSALS: usize = 3;

struct Attempt<'a> {
    target: &'a Arc<Target>,
    is_backup: bool,
    /// The server's count of replies when it was asked.
    replies: u64,
    outcome: BoxFuture<'a, Result<Answer, Failure>>,
}

pub enum Ending {
    Response(Response),
    /// No primary upstream answered, and a backup denies the name.
    BackupDenial {
        denial: Answer,
        refusal: Option<Answer>,
    },
}

pub struct HedgedQuery<'a> {
    forwarder: &'a Forwarder,
    query: &'a Arc<Outgoing>,
    transport: Transport,
    primary: Schedule<'a>,
    backup: Schedule<'a>,
    attempts: SmallVec<[Attempt<'a>; 2]>,
    failures: u32,
    /// What to reply if no good answer comes, best first.
    denial: Option<Answer>,
    refusal: Option<Answer>,
    error: Option<String>,
}

impl<'a> HedgedQuery<'a> {
    pub async fn run(
        forwarder: &'a Forwarder,
        query: &'a Arc<Outgoing>,
        transport: Transport,
    ) -> Ending {
        let mut now = Instant::now();
        let deadline = now + DEADLINE;
        let mut hedged = Self::new(forwarder, query, transport, now);
        let mut timer = std::pin::pin!(sleep_until(deadline));
        while now < deadline {
            hedged.start_attempts(now);
            let events = [hedged.primary.next_event(), hedged.backup.next_event()];
            if hedged.attempts.is_empty()
                && hedged.primary.is_exhausted()
                && hedged.backup.is_exhausted()
            {
                break;
            }
            timer
                .as_mut()
                .reset(events.into_iter().flatten().fold(deadline, Instant::min));
            let finished = poll_fn(|context| match hedged.poll_attempts(context) {
                Poll::Ready(finished) => Poll::Ready(Some(finished)),
                Poll::Pending => timer.as_mut().poll(context).map(|()| None),
            })
            .await;
            if let Some((attempt, outcome)) = finished
                && let Some(answer) = hedged.judge(&attempt, outcome)
            {
                return Ending::Response(answer.into());
            }
            if hedged.denial.is_some() && !hedged.awaits_live_upstream() {
                break;
            }
            now = Instant::now();
        }
        match hedged.denial.take() {
            Some(denial) => Ending::BackupDenial {
                denial,
                refusal: hedged.refusal.take(),
            },
            None => Ending::Response(hedged.give_up()),
        }
    }

    fn new(
        forwarder: &'a Forwarder,
        query: &'a Arc<Outgoing>,
        transport: Transport,
        now: Instant,
    ) -> Self {
        let options = &forwarder.options;
        let mut primary = Schedule::new(&forwarder.primaries, &forwarder.order, now);
        let mut backup = Schedule::new(&forwarder.backups, &Order::Sequential, now);
        let mut error = None;
        if !primary.all_down {
            backup.begin_at(now + BACKUP_DELAY);
        } else if !primary.is_exhausted() {
            METRICS.all_down.inc();
            if options.failfast_all_unhealthy_upstreams {
                primary.stop();
                error = Some("no healthy upstream".to_owned());
            }
        }
        Self {
            forwarder,
            query,
            transport,
            primary,
            backup,
            attempts: SmallVec::new(),
            failures: 0,
            denial: None,
            refusal: None,
            error,
        }
    }

    fn start_attempts(&mut self, now: Instant) {
        if self.primary.is_exhausted() {
            self.backup.begin_at(now);
        }
        for (schedule, is_backup) in [(&mut self.primary, false), (&mut self.backup, true)] {
            if let Some(target) = schedule.take_due(now) {
                self.attempts.push(Attempt {
                    target,
                    is_backup,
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
        let schedule = if attempt.is_backup {
            &mut self.backup
        } else {
            &mut self.primary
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
            Ok(answer) if !attempt.is_backup => return Some(answer),
            // A backup knows no private names, so its denial is held back in case a primary is
            // only slow.
            Ok(answer) if answer.counts()[0] == 0 => {
                schedule.stop();
                self.denial = Some(answer);
                return None;
            }
            Ok(answer) => {
                METRICS.backup_answers.inc();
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

    /// Whether a primary that has yet to answer this query has answered others since it was asked.
    fn awaits_live_upstream(&self) -> bool {
        self.attempts.iter().any(|attempt| {
            !attempt.is_backup && attempt.target.upstream.health.replies() != attempt.replies
        })
    }

    fn give_up(self) -> Response {
        if let Some(answer) = self.refusal {
            return answer.into();
        }
        if let Some(silent) = self.attempts.first() {
            let address = silent.target.upstream.address;
            return Response::failure(format_args!("{address}: {}", Failure::TimedOut));
        }
        if let Some(error) = self.error {
            return Response::failure(error);
        }
        if self.forwarder.all_targets().next().is_some() {
            return Response::failure("every upstream loops back to us");
        }
        Response::failure("there is no upstream")
    }
}
