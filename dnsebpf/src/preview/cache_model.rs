//! Whether the cache would have held a question's answer, worked out with no query to an upstream.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Prefetch;

/// How long an answer is taken to last until one has been seen.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(1);

/// What one query would have cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Hit,
    /// A hit, for which the answer would have been fetched ahead of time.
    Prefetched,
    Miss,
}

pub(super) struct CacheModel {
    /// The last answer's. It is zero for one that is not cached.
    lifetime: Duration,
    /// Cluster DNS counts its own cached TTLs down, so a refresh gets the longest that it gives.
    longest: Duration,
    fetched_at: Instant,
    expires_at: Instant,
    /// The answer to the last miss has not been seen, so `expires_at` is a guess.
    awaits_answer: bool,
    /// Hits with no gap longer than the prefetch window, and when the last one was.
    streak: u32,
    last_hit: Option<Instant>,
}

impl CacheModel {
    pub fn new(now: Instant) -> Self {
        Self {
            lifetime: UNKNOWN_LIFETIME,
            longest: Duration::ZERO,
            fetched_at: now,
            expires_at: now,
            awaits_answer: false,
            streak: 0,
            last_hit: None,
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        now < self.expires_at
    }

    pub fn ask(&mut self, prefetch: Option<&Prefetch>, now: Instant) -> Cost {
        let cost = if self.is_fresh(now) {
            Cost::Hit
        } else if prefetch.is_some_and(|it| self.is_popular(it))
            && now < self.expires_at + self.longest
        {
            (self.fetched_at, self.awaits_answer) = (self.expires_at, false);
            self.expires_at += self.longest;
            Cost::Prefetched
        } else {
            (self.fetched_at, self.expires_at) = (now, now + self.lifetime);
            self.awaits_answer = true;
            return Cost::Miss;
        };
        let is_idle = |window| self.last_hit.is_none_or(|at| now - at > window);
        if prefetch.is_some_and(|prefetch| is_idle(prefetch.window)) {
            self.streak = 0;
        }
        (self.streak, self.last_hit) = (self.streak.saturating_add(1), Some(now));
        cost
    }

    /// As the cache judges it when the answer is about to expire.
    fn is_popular(&self, prefetch: &Prefetch) -> bool {
        let is_recent = |at| at >= self.fetched_at && self.expires_at - at <= prefetch.window;
        self.streak >= prefetch.hits && self.last_hit.is_some_and(is_recent)
    }

    /// Notes how long the cache would keep an answer that was just given.
    pub fn learn(&mut self, lifetime: Duration) {
        self.lifetime = lifetime;
        self.longest = if lifetime.is_zero() {
            lifetime
        } else {
            self.longest.max(lifetime)
        };
        if std::mem::take(&mut self.awaits_answer) {
            self.expires_at = self.fetched_at + lifetime;
        }
    }
}
