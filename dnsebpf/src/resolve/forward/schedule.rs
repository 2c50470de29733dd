//! Which upstream one query goes to next, and when.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::order::Order;
use super::target::Target;

/// How long an upstream has before the next one is asked too.
const HEDGE_DELAY: Duration = Duration::from_millis(400);
/// How long before the same upstream is asked again. After `QUICK_ATTEMPTS`, also the time between
/// any two attempts.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const QUICK_ATTEMPTS: u32 = 2;

pub struct Schedule<'a> {
    /// Each upstream that is left, with the earliest time to ask it.
    queue: SmallVec<[(&'a Arc<Target>, Instant); 4]>,
    /// The earliest time for the next attempt.
    due: Instant,
    /// The upstream that was asked last, and its count of replies then. It is cleared when that
    /// attempt fails or is overdue.
    awaited: Option<(&'a Arc<Target>, u64)>,
    attempts: u32,
    /// How many upstreams replied with an error.
    pub refusals: usize,
    pub all_down: bool,
}

impl<'a> Schedule<'a> {
    /// Leaves out upstreams that loop, and those that are down unless all are.
    pub fn new(targets: &'a [Arc<Target>], order: &Order, due: Instant) -> Self {
        let usable = targets.iter().filter(|target| !target.is_looping());
        let is_up = |target: &Target| !target.upstream.health.is_down();
        let all_down = !usable.clone().any(|target| is_up(target));
        let mut queue: SmallVec<_> = usable
            .filter(|target| all_down || is_up(target))
            .map(|target| (target, due))
            .collect();
        order.apply(&mut queue);
        Self {
            queue,
            due,
            awaited: None,
            attempts: 0,
            refusals: 0,
            all_down,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn stop(&mut self) {
        self.queue.clear();
    }

    /// Sets the time of the first attempt, unless that has been made.
    pub fn begin_at(&mut self, due: Instant) {
        if self.attempts == 0 {
            self.due = due;
        }
    }

    /// When `take_due` next has something to do.
    pub fn next_event(&self) -> Option<Instant> {
        match self.awaited {
            Some(_) => Some(self.due),
            None => Some(self.queue.first()?.1.max(self.due)),
        }
    }

    /// The upstream to ask now, if one is due.
    pub fn take_due(&mut self, now: Instant) -> Option<&'a Arc<Target>> {
        if now < self.due {
            return None;
        }
        if let Some((target, replies)) = self.awaited.take() {
            target.suspect(replies);
        }
        let (target, earliest) = self.queue.first_mut().filter(|(_, at)| *at <= now)?;
        let target = *target;
        *earliest = now + RETRY_DELAY;
        self.queue.rotate_left(1);
        self.attempts += 1;
        let delay = if self.attempts <= QUICK_ATTEMPTS {
            HEDGE_DELAY
        } else {
            RETRY_DELAY
        };
        self.due = now + delay;
        self.awaited = Some((target, target.upstream.health.replies()));
        Some(target)
    }

    /// Gives up on `target`, and moves on at once.
    pub fn drop_target(&mut self, target: &Arc<Target>, now: Instant) {
        self.queue.retain(|(other, _)| !Arc::ptr_eq(other, target));
        self.awaited
            .take_if(|(other, _)| Arc::ptr_eq(other, target));
        if self.awaited.is_none() {
            self.due = now;
        }
    }
}
