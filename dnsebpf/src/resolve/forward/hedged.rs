//! One query's attempts at its upstreams.
//!
//! Within a rank, a slow attempt is hedged by another, and the first good answer wins. A lower rank is
//! asked while a higher one is in doubt, but its reply waits until that one has given way.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::Forwarder;
use super::late::Received;
use super::rank::Rank;
use super::retry::Exchange;
use super::schedule::Step;
use super::target::Target;
use super::transport::{Failure, Outgoing, Shape};
use crate::client::Transport;
use crate::resolve::{BoxFuture, Response, pin_in_place};
use crate::wire::ResponseCode;

/// Without `read_timeout`, when a query fails if its upstreams are silent, and when if they are only
/// slow. Both are within the five seconds after which libc asks again.
const DEADLINE: Duration = Duration::from_millis(3500);
const SLOW_DEADLINE: Duration = Duration::from_millis(4400);
/// How long the primary upstreams are in doubt before a backup learns the name.
const BACKUP_DELAY: Duration = Duration::from_millis(700);
/// How many attempts go on after their query. The first may have been lost.
const LATE_ATTEMPTS: usize = 2;

struct Attempt<'a> {
    target: &'a Arc<Target>,
    rank: usize,
    /// The server's count of replies when it was asked.
    replies: u64,
    exchange: BoxFuture<'static, Exchange>,
}

enum Event<'a> {
    Finished(Attempt<'a>, Exchange),
    /// The wait for the reply to an earlier query has ended, in this rank.
    Late(usize, Option<Received>),
    Timer,
}

pub struct Ending {
    pub response: Response,
    pub is_from_backup: bool,
    /// It comes from a lower rank, because a higher one is down.
    pub is_from_stand_in: bool,
}

pub struct HedgedQuery<'a> {
    forwarder: &'a Forwarder,
    query: &'a Arc<Outgoing>,
    transport: Transport,
    started: Instant,
    ranks: Vec<Rank<'a>>,
    attempts: SmallVec<[Attempt<'a>; 2]>,
    late: Option<(usize, BoxFuture<'static, Option<Received>>)>,
    awaits_counting: bool,
    failures: u32,
    /// What to reply if no rank has anything better.
    last_resort: Option<Box<Response>>,
}

impl<'a> HedgedQuery<'a> {
    /// The outcome counts towards its first upstream's recent figures only if `is_counted`.
    pub async fn run(
        forwarder: &'a Forwarder,
        query: &'a Arc<Outgoing>,
        transport: Transport,
        is_counted: bool,
        mut now: Instant,
    ) -> Ending {
        let mut hedged = Self {
            forwarder,
            query,
            transport,
            started: now,
            ranks: forwarder.ranks(query.purpose, now),
            attempts: SmallVec::new(),
            late: None,
            awaits_counting: is_counted,
            failures: 0,
            last_resort: None,
        };
        hedged.find_late_reply();
        let mut timer = std::pin::pin!(sleep_until(now + DEADLINE));
        loop {
            if let Some(ending) = hedged.settle(now) {
                return ending;
            }
            hedged.start_attempts(now);
            timer.as_mut().reset(hedged.next_event(now));
            let event = poll_fn(|context| match hedged.poll(context) {
                Poll::Pending => timer.as_mut().poll(context).map(|()| Event::Timer),
                ready => ready,
            })
            .await;
            now = Instant::now();
            match event {
                Event::Finished(attempt, exchange) => hedged.judge(&attempt, exchange, now),
                Event::Late(rank, received) => hedged.take_late_reply(rank, received),
                Event::Timer => {}
            }
        }
    }

    fn find_late_reply(&mut self) {
        let table = &self.forwarder.late_replies;
        let mut ranks = self.ranks.iter().enumerate();
        let found = ranks
            .find_map(|(index, rank)| Some((index, table.find(&rank.members[0], self.query)?)));
        if let Some((rank, mut reply)) = found {
            match (&mut reply).now_or_never() {
                Some(received) => self.take_late_reply(rank, received),
                None => self.late = Some((rank, reply)),
            }
        }
    }

    fn take_late_reply(&mut self, rank: usize, received: Option<Received>) {
        self.late = None;
        if let Some(received) = received.filter(|it| !self.fails_over(it.answer.rcode)) {
            self.ranks[rank].answer.get_or_insert(received);
        }
    }

    fn fails_over(&self, rcode: ResponseCode) -> bool {
        self.forwarder.options.failover.contains(&rcode.into())
    }

    fn start_attempts(&mut self, now: Instant) {
        for index in 0..self.ranks.len() {
            if !self.may_ask(index, now) {
                continue;
            }
            let has_stand_in = index + 1 < self.ranks.len();
            let rank = &mut self.ranks[index];
            if let Some(step) = rank.advance(self.query, self.transport, has_stand_in, now) {
                let Step {
                    target,
                    first_form,
                    form,
                } = step;
                rank.attempts += 1;
                let is_first = std::mem::take(&mut self.awaits_counting);
                let (asked, query) = (target.clone(), self.query.clone());
                let exchange = pin_in_place(|| asked.ask(query, first_form, form, is_first, now));
                self.attempts.push(Attempt {
                    target,
                    rank: index,
                    replies: target.upstream.health.replies(),
                    exchange,
                });
            }
        }
    }

    fn may_ask(&self, index: usize, now: Instant) -> bool {
        let rank = &self.ranks[index];
        self.ranks[..index].iter().all(|higher| {
            if higher.answer.is_some() || higher.error.is_some() {
                return false;
            }
            // Ranks that are all down take turns, as others do.
            if higher.is_over(now) || higher.is_down() && !rank.is_down() {
                return true;
            }
            let is_early = rank.is_backup && !higher.is_backup && now < self.started + BACKUP_DELAY;
            higher.is_doubted(now) && !is_early
        })
    }

    fn next_event(&self, now: Instant) -> Instant {
        let own = [BACKUP_DELAY, DEADLINE, SLOW_DEADLINE].map(|delay| self.started + delay);
        let ranks = self.ranks.iter().filter_map(|rank| rank.next_event(now));
        let events = own.into_iter().filter(|&at| at > now).chain(ranks);
        events.min().unwrap_or(now + DEADLINE)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Event<'a>> {
        for index in 0..self.attempts.len() {
            if let Poll::Ready(exchange) = self.attempts[index].exchange.as_mut().poll(context) {
                return Poll::Ready(Event::Finished(self.attempts.remove(index), exchange));
            }
        }
        match &mut self.late {
            Some((rank, reply)) => reply.poll_unpin(context).map(|it| Event::Late(*rank, it)),
            None => Poll::Pending,
        }
    }

    fn judge(&mut self, attempt: &Attempt, exchange: Exchange, now: Instant) {
        let target = attempt.target;
        let is_still_asked = (self.attempts.iter()).any(|it| Arc::ptr_eq(it.target, target));
        let lacks_options = exchange.form.shape >= Shape::Plain && self.query.has_options();
        let rcode = exchange.rcode();
        let fails_over = rcode.is_some_and(|rcode| self.fails_over(rcode));
        let is_error = matches!(rcode, Some(ResponseCode::ServFail | ResponseCode::Refused));
        // Neither a reply nor our own limit shows that the upstream is down.
        let may_be_down = matches!(
            exchange.outcome,
            Err(Failure::Io(_) | Failure::TimedOut | Failure::Closed)
        );
        let rank = &mut self.ranks[attempt.rank];
        rank.attempts -= 1;
        let response = match exchange.outcome {
            Ok(answer) if !is_error && !fails_over => {
                rank.answer.get_or_insert(Received { answer, at: now });
                return;
            }
            Ok(answer) => answer.into(),
            Err(failure) => Response::error(
                rcode.unwrap_or(ResponseCode::ServFail),
                format_args!("{}: {failure}", target.upstream.address),
            ),
        };
        target.suspect(attempt.replies);
        // One way of asking has failed, and says nothing about those that are still under way.
        if is_still_asked && (rcode.is_none() || lacks_options) {
            return;
        }
        rank.schedule.drop_target(target, now);
        if fails_over {
            rank.has_failed_over = true;
            self.last_resort = Some(Box::new(response));
        } else if may_be_down {
            self.note_network_failure(attempt.rank, response);
        } else {
            rank.note_error(response);
        }
    }

    fn note_network_failure(&mut self, index: usize, failure: Response) {
        self.failures += 1;
        let most = self.forwarder.options.max_connect_attempts;
        if most.is_some_and(|most| most > 0 && self.failures >= most) {
            let is_backup = self.ranks[index].is_backup;
            let ranks = self.ranks.iter_mut();
            for rank in ranks.filter(|rank| rank.is_backup == is_backup) {
                rank.schedule.stop();
            }
        }
        if !self.ranks.iter().any(|rank| rank.has_failed_over) {
            self.last_resort = Some(Box::new(failure));
        }
    }

    /// Ends the query, if the highest rank that has not given way has replied, or time is up.
    fn settle(&mut self, now: Instant) -> Option<Ending> {
        let is_decisive =
            |rank: &Rank| rank.answer.is_some() || rank.error.is_some() || !rank.gives_way(now);
        let decisive = self.ranks.iter().position(is_decisive);
        let is_late = self.is_late(decisive, now);
        let Some(index) = decisive else {
            let is_over = self.ranks.iter().all(|rank| rank.is_over(now));
            return (is_late || is_over).then(|| self.give_up(None));
        };
        let rank = &mut self.ranks[index];
        let response = match rank.answer.take() {
            Some(received) => received.aged(now).into(),
            None if rank.error.is_some() && (is_late || rank.gives_way(now)) => {
                *rank.error.take()?
            }
            None => return is_late.then(|| self.give_up(decisive)),
        };
        if self.late.as_ref().is_some_and(|(rank, _)| *rank == index) && response.is_definite() {
            (self.forwarder.late_replies).forget(&self.ranks[index].members[0], self.query);
        }
        self.await_late_reply(index);
        Some(Ending {
            response,
            is_from_backup: self.ranks[index].is_backup,
            is_from_stand_in: self.watch_ranks_that_are_down(index, now),
        })
    }

    fn is_late(&self, awaited: Option<usize>, now: Instant) -> bool {
        if now < self.started + DEADLINE || self.forwarder.added.read_timeout().is_some() {
            return false;
        }
        let last_reply = awaited.and_then(|index| self.ranks[index].last_reply());
        last_reply <= Some(self.started) || now >= self.started + SLOW_DEADLINE
    }

    /// Returns whether a rank above `index` was passed over for being down. If so, the cache learns of
    /// its return.
    fn watch_ranks_that_are_down(&self, index: usize, now: Instant) -> bool {
        let higher = self.ranks[..index].iter();
        let down = higher.filter(|rank| !rank.is_overruled(now));
        let mut is_any_down = self.forwarder.primaries.is_empty();
        for member in down.flat_map(|rank| rank.members) {
            if !member.is_looping() {
                let liveness = &member.upstream.liveness;
                liveness.notify_on_return(&self.forwarder.upstream_returned);
                is_any_down = true;
            }
        }
        is_any_down
    }

    /// Goes on waiting for the highest rank that still owes a reply, if that is above `index`.
    fn await_late_reply(&mut self, index: usize) {
        let is_owing = |rank: &Rank| rank.attempts > 0 && !rank.is_down();
        if let Some(owing) = self.ranks[..index].iter().position(is_owing) {
            let attempts = self.attempts.drain(..).filter(|it| it.rank == owing);
            let exchanges = attempts.take(LATE_ATTEMPTS).map(|it| it.exchange);
            let table = &self.forwarder.late_replies;
            table.wait_for(&self.ranks[owing].members[0], self.query, exchanges);
        }
    }

    fn give_up(&mut self, awaited: Option<usize>) -> Ending {
        let mut attempts = self.attempts.iter();
        let silent = attempts.find(|attempt| awaited.is_none_or(|rank| attempt.rank == rank));
        let has_failed_over = self.ranks.iter().any(|rank| rank.has_failed_over);
        let response = match (self.last_resort.take(), silent) {
            (Some(response), _) if has_failed_over || silent.is_none() => *response,
            (_, Some(silent)) => {
                let address = silent.target.upstream.address;
                Response::failure(format_args!("{address}: {}", Failure::TimedOut))
            }
            _ => Response::failure(self.forwarder.why_none_is_asked()),
        };
        self.await_late_reply(self.ranks.len());
        Ending {
            response,
            is_from_backup: false,
            is_from_stand_in: false,
        }
    }
}
