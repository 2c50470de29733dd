//! Which of several equal upstreams one query goes to next, in what form, and when.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::retry::Form;
use super::target::Target;
use super::transport::Outgoing;
use crate::client::Transport;

/// How long an upstream has before another is asked too.
const HEDGE_DELAY: Duration = Duration::from_millis(400);
/// How long before the same upstream is asked again. After `QUICK_ATTEMPTS`, also the time between
/// any two attempts.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const QUICK_ATTEMPTS: u32 = 2;
/// After this many, none is asked again. A slow name must not multiply the load on
/// replicas that are struggling.
const MAX_ATTEMPTS: u32 = 5;

pub struct Schedule<'a> {
    /// The upstreams that may yet answer. One that is asked moves to the end.
    queue: SmallVec<[Candidate<'a>; 2]>,
    retry_delay: Duration,
    /// The earliest time for the next attempt.
    due: Instant,
    /// The upstream that was asked last, and its count of replies then. It is cleared when that
    /// attempt fails or is overdue.
    awaited: Option<(&'a Arc<Target>, u64)>,
    attempts: u32,
}

struct Candidate<'a> {
    target: &'a Arc<Target>,
    /// The earliest time to ask it. `None` once it has been asked in every form.
    due: Option<Instant>,
    first_form: Option<Form>,
    attempts: u8,
}

pub struct Step<'a> {
    pub target: &'a Arc<Target>,
    pub first_form: Form,
    pub form: Form,
}

impl<'a> Schedule<'a> {
    pub fn new(targets: &[&'a Arc<Target>], read_timeout: Option<Duration>, now: Instant) -> Self {
        let candidate = |&target| Candidate {
            target,
            due: Some(now),
            first_form: None,
            attempts: 0,
        };
        Self {
            queue: targets.iter().map(candidate).collect(),
            // A short timeout still leaves time for three attempts.
            retry_delay: RETRY_DELAY.min(read_timeout.map_or(RETRY_DELAY, |timeout| timeout / 3)),
            due: now,
            awaited: None,
            attempts: 0,
        }
    }

    pub fn hedge_delay(&self) -> Duration {
        HEDGE_DELAY.min(self.retry_delay)
    }

    /// The upstreams that may yet answer, ending with the one that was asked last.
    pub fn remaining(&self) -> impl DoubleEndedIterator<Item = &'a Arc<Target>> + Clone {
        let targets = self.queue.iter().map(|candidate| candidate.target);
        targets.filter(|target| !target.is_looping())
    }

    pub fn stop(&mut self) {
        self.queue.clear();
    }

    /// When `take_due` next has something to do.
    pub fn next_event(&self) -> Option<Instant> {
        if self.awaited.is_some() {
            return Some(self.due);
        }
        let earliest = self
            .queue
            .iter()
            .filter_map(|candidate| candidate.due)
            .min();
        Some(earliest?.max(self.due))
    }

    /// The attempt to make now, if one is due.
    pub fn take_due(
        &mut self,
        query: &Outgoing,
        transport: Transport,
        now: Instant,
    ) -> Option<Step<'a>> {
        if now < self.due {
            return None;
        }
        if let Some((target, replies)) = self.awaited.take() {
            target.suspect(replies);
        }
        self.queue.retain(|it| !it.target.is_looping());
        let index = self.choose(now)?;
        self.queue[index..].rotate_left(1);
        let candidate = self.queue.last_mut()?;
        let (target, upstream) = (candidate.target, &candidate.target.upstream);
        let first_form = *(candidate.first_form)
            .get_or_insert_with(|| upstream.needs.first_form(query, transport));
        let mut forms = first_form.attempts(upstream.has_udp());
        let form = forms.nth(candidate.attempts.into())?;
        candidate.attempts += 1;
        candidate.due = forms.next().map(|_| now + self.retry_delay);

        self.attempts += 1;
        if self.attempts >= MAX_ATTEMPTS {
            let asked = self.queue.iter_mut().filter(|it| it.attempts > 0);
            asked.for_each(|candidate| candidate.due = None);
        }
        let delay = if self.attempts <= QUICK_ATTEMPTS {
            self.hedge_delay()
        } else {
            self.retry_delay
        };
        self.due = now + delay;
        self.awaited = Some((target, upstream.health.replies()));
        Some(Step {
            target,
            first_form,
            form,
        })
    }

    /// The policy chooses the first. After that, one that is not in doubt goes ahead of the others.
    fn choose(&self, now: Instant) -> Option<usize> {
        let is_doubted = |candidate: &Candidate| {
            self.attempts > 0 && (candidate.target.upstream.liveness.in_doubt_since()).is_some()
        };
        let candidates = self.queue.iter().enumerate();
        let due = candidates.filter(|(_, candidate)| candidate.due.is_some_and(|at| at <= now));
        let (index, _) = due.min_by_key(|(_, candidate)| is_doubted(candidate))?;
        Some(index)
    }

    /// Gives up on `target`, and moves on at once.
    pub fn drop_target(&mut self, target: &Arc<Target>, now: Instant) {
        self.queue.retain(|it| !Arc::ptr_eq(it.target, target));
        self.awaited
            .take_if(|(other, _)| Arc::ptr_eq(other, target));
        if self.awaited.is_none() {
            self.due = now;
        }
    }
}
