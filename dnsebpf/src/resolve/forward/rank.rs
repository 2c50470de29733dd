//! One query's dealings with one rank: upstreams whose answers are equally right.
//!
//! Under `policy sequential` each upstream is a rank, and otherwise they all are one. Each backup is a
//! further rank. Cluster DNS's replicas always share theirs. A rank *gives way* to the next only if it
//! is down, or if `failover` or `read_timeout` says so.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::late::Received;
use super::liveness::RESEND_DELAY;
use super::schedule::{Schedule, Step};
use super::target::Target;
use super::transport::Outgoing;
use crate::client::Transport;
use crate::resolve::Response;

/// How long a rank may be quiet before it is asked whether it is alive, if another could stand in.
const FIRST_QUESTION_DELAY: Duration = Duration::from_millis(150);
/// The same otherwise, and for further questions. With these, a slow upstream is never quiet for so
/// long that the listener hands its query back.
const QUESTION_INTERVAL: Duration = Duration::from_millis(400);
/// After this many errors no further replica is asked, so that a broken name does not reach them all.
const MAX_ERRORS: usize = 3;

pub struct Rank<'a> {
    pub members: &'a [Arc<Target>],
    pub is_backup: bool,
    pub schedule: Schedule<'a>,
    /// How many of its attempts are under way.
    pub attempts: usize,
    pub answer: Option<Received>,
    /// What is relayed unless a replica does better.
    pub error: Option<Box<Response>>,
    errors: usize,
    /// It replied with a code that `failover` names.
    pub has_failed_over: bool,
    read_timeout: Option<Duration>,
    began: Option<Instant>,
    /// When it was first asked whether it is alive, since its last reply or just before it.
    questioned: Option<Instant>,
    next_question: Option<Instant>,
}

impl<'a> Rank<'a> {
    /// `to_ask` are those of the `members` that this query may go to, in order.
    pub fn new(
        members: &'a [Arc<Target>],
        to_ask: &[&'a Arc<Target>],
        is_backup: bool,
        read_timeout: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self {
            members,
            is_backup,
            schedule: Schedule::new(to_ask, read_timeout, now),
            attempts: 0,
            answer: None,
            error: None,
            errors: 0,
            has_failed_over: false,
            read_timeout,
            began: None,
            questioned: None,
            next_question: None,
        }
    }

    /// Does what is due, and returns the attempt to make if one is.
    pub fn advance(
        &mut self,
        query: &Outgoing,
        transport: Transport,
        has_stand_in: bool,
        now: Instant,
    ) -> Option<Step<'a>> {
        if self.answer.is_some() || self.is_over(now) {
            return None;
        }
        let delay = match self.questioned {
            None if has_stand_in => FIRST_QUESTION_DELAY,
            _ => QUESTION_INTERVAL,
        };
        if self.began.is_none() {
            self.began = Some(now);
            self.next_question = Some(now + delay);
        }
        if self.next_question.is_some_and(|at| at <= now) {
            self.next_question = Some(self.ask_if_alive(delay, now));
        }
        self.schedule.take_due(query, transport, now)
    }

    /// Asks the member that has the query, if all have been quiet for `delay`. If that goes
    /// unanswered, it asks them all. Returns when to do so again.
    fn ask_if_alive(&mut self, delay: Duration, now: Instant) -> Instant {
        let members = self.schedule.remaining();
        let last_reply = self.last_reply();
        // Health checks are asking those that are down.
        let mut members = members.filter(|member| !member.upstream.health.is_down());
        if let Some(since) = self.questioned.filter(|&at| last_reply < Some(at)) {
            members.for_each(|member| member.ask_if_alive(since));
            return now + QUESTION_INTERVAL;
        }
        if let Some(due) = last_reply.map(|at| at + delay).filter(|&due| due > now) {
            return due;
        }
        if let Some(member) = members.next_back() {
            member.ask_if_alive(now);
        }
        self.questioned = Some(now);
        now + RESEND_DELAY
    }

    pub fn note_error(&mut self, error: Response) {
        self.error.get_or_insert_with(|| Box::new(error));
        self.errors += 1;
        if self.errors >= MAX_ERRORS {
            self.schedule.stop();
        }
    }

    pub fn last_reply(&self) -> Option<Instant> {
        let members = self.schedule.remaining();
        let replies = members.filter_map(|member| member.upstream.liveness.last_reply());
        replies.max()
    }

    fn timeout(&self) -> Option<Instant> {
        Some(self.began? + self.read_timeout?)
    }

    /// Whether it gave way because the operator said so, though it is alive.
    pub fn is_overruled(&self, now: Instant) -> bool {
        let has_timed_out = self.timeout().is_some_and(|at| at <= now);
        self.has_failed_over || has_timed_out && self.last_reply() >= self.began
    }

    /// Whether there is nothing more to wait for.
    pub fn is_over(&self, now: Instant) -> bool {
        self.attempts == 0 && self.schedule.remaining().next().is_none()
            || self.timeout().is_some_and(|at| at <= now)
    }

    /// Whether health checks have found all the remaining members down, if there are any.
    pub fn is_down(&self) -> bool {
        let mut members = self.schedule.remaining();
        members.all(|member| member.upstream.health.is_down())
    }

    /// When its first attempt is overdue. A doubt from before this query does not count until then.
    fn overdue_from(&self) -> Option<Instant> {
        Some(self.began? + self.schedule.hedge_delay())
    }

    /// The latest of `time` over the members that are not down, and no earlier than it is overdue.
    fn once_all(&self, time: impl Fn(&Target) -> Option<Instant>) -> Option<Instant> {
        let members = self.schedule.remaining();
        let mut up = members.filter(|member| !member.upstream.health.is_down());
        up.try_fold(self.overdue_from()?, |latest, member| {
            Some(latest.max(time(member)?))
        })
    }

    fn doubted_from(&self) -> Option<Instant> {
        self.once_all(|member| Some(member.upstream.liveness.in_doubt_since()? + RESEND_DELAY))
    }

    fn silent_from(&self) -> Option<Instant> {
        self.once_all(|member| member.upstream.liveness.silent_from())
    }

    /// Whether it looks so likely to give way that the next rank should be asked meanwhile.
    pub fn is_doubted(&self, now: Instant) -> bool {
        self.is_over(now) || self.doubted_from().is_some_and(|at| at <= now)
    }

    pub fn gives_way(&self, now: Instant) -> bool {
        self.is_over(now) || self.is_down() || self.silent_from().is_some_and(|at| at <= now)
    }

    /// The first time after `now` at which it has something to do, or may be judged otherwise.
    pub fn next_event(&self, now: Instant) -> Option<Instant> {
        let overdue_from = self.overdue_from()?;
        let mut events = [
            Some(overdue_from),
            self.schedule.next_event(),
            self.next_question,
            self.timeout(),
            None,
            None,
        ];
        if overdue_from <= now {
            events[4..].copy_from_slice(&[self.doubted_from(), self.silent_from()]);
        }
        events.into_iter().flatten().filter(|&at| at > now).min()
    }
}
