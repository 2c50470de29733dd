//! Tells the programs how far behind a steered UDP socket's reader is, so that they can bypass it.
//!
//! `SharedBacklog` describes the rounds, and the programs' side. A daemon that is short of CPU falls
//! behind again as soon as it has caught up, and each time some queries wait. So after one stall it
//! accepts a far shorter queue. If even that waits too long, it leaves the round open for a while,
//! and so stays bypassed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dnsebpf_common::shared::SharedBacklog;

use crate::dataplane::{Fallback, Impairment};

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The age and length of a round past which its busier clients are bypassed.
struct Tolerance {
    after: Duration,
    queries: u32,
}

const NORMAL: Tolerance = Tolerance {
    after: Duration::from_millis(20),
    queries: 64,
};
const AFTER_A_STALL: Tolerance = Tolerance {
    after: Duration::from_millis(3),
    queries: 16,
};

/// A stall is a time this long in which the socket was not read, while this many queries waited.
const STALL: Duration = Duration::from_millis(60);
const STALLED_QUERIES: u32 = 8;
/// How long a stall is remembered.
const STALL_MEMORY: Duration = Duration::from_secs(5);
/// A miss needs two turns on the CPU, so with stalls this long it takes a quarter of a second.
const LONG_STALL: Duration = Duration::from_millis(120);
/// After a long stall the daemon stays bypassed for this many times as long, up to the limit.
const BYPASS_FACTOR: u32 = 12;
const LONGEST_BYPASS: Duration = Duration::from_secs(5);
/// With fewer queries than this between two checks, there is no load to stay bypassed for.
const LIGHT_LOAD: u64 = 20;

/// What a queued datagram takes of a socket's buffer, with the kernel's overhead.
const BYTES_PER_QUERY: usize = 1024;

/// Times are on `CLOCK_MONOTONIC`.
pub(super) struct Backlog<'a> {
    fallback: &'a Fallback,
    shared: &'a SharedBacklog,
    /// How many queries were unread as the round began, and how many have been read since.
    carried_over: u32,
    read: u32,
    last_read: Duration,
    wary_until: Duration,
    bypassed_until: Duration,
    bypassed_at_last_check: u64,
    /// Whether stalls have come one after another, which the operator is told.
    is_short_of_cpu: bool,
}

impl<'a> Backlog<'a> {
    pub fn new(fallback: &'a Fallback, ipv6: bool, buffer_bytes: usize) -> Self {
        let shared = fallback.backlog(ipv6);
        // Two rounds' queries can be in the socket.
        let room = (buffer_bytes / BYTES_PER_QUERY * 2 / 3) as u32;
        let mut backlog = Self {
            fallback,
            shared,
            carried_over: 0,
            read: 0,
            last_read: Duration::ZERO,
            wary_until: Duration::ZERO,
            bypassed_until: Duration::ZERO,
            bypassed_at_last_check: 0,
            is_short_of_cpu: false,
        };
        backlog.start_round(0, Duration::ZERO);
        shared.room.store(room, Relaxed);
        backlog
    }

    /// Call it after each read of the socket.
    pub fn note_read(&mut self, queries: u32, is_empty: bool, now: Duration) {
        if now >= self.bypassed_until && queries >= STALLED_QUERIES && self.shared.sent() > 0 {
            let started = Duration::from_nanos(self.shared.started_ns.load(Relaxed));
            self.note_wait(now.saturating_sub(started.max(self.last_read)), now);
        }
        self.last_read = now;
        self.read = self.read.saturating_add(queries);
        if now < self.bypassed_until {
            return;
        }
        if is_empty {
            self.start_round(0, now);
        } else if self.read >= self.carried_over {
            let sent = self.carried_over.saturating_add(self.shared.sent());
            self.start_round(sent.saturating_sub(self.read), now);
        }
    }

    /// Call it at each [`CHECK_INTERVAL`]. It ends a bypass, and a round whose packets never arrived.
    pub fn check(&mut self, is_empty: bool, now: Duration) {
        let bypassed = self.shared.bypassed.load(Relaxed);
        let before = std::mem::replace(&mut self.bypassed_at_last_check, bypassed);
        if bypassed.wrapping_sub(before) < LIGHT_LOAD {
            self.bypassed_until = self.bypassed_until.min(now);
        }
        if is_empty && now >= self.bypassed_until {
            self.start_round(0, now);
        }
        if now >= self.wary_until && std::mem::take(&mut self.is_short_of_cpu) {
            self.fallback.set_impairment(Impairment::Cpu, None);
        }
    }

    fn note_wait(&mut self, wait: Duration, now: Duration) {
        if wait < STALL {
            return;
        }
        let is_repeated = now < self.wary_until;
        if is_repeated {
            let cause = format!("queries waited {} ms for it to run", wait.as_millis());
            self.fallback.set_impairment(Impairment::Cpu, Some(cause));
            self.is_short_of_cpu = true;
        }
        if is_repeated && wait >= LONG_STALL {
            self.bypassed_until = now + (wait * BYPASS_FACTOR).min(LONGEST_BYPASS);
        }
        self.wary_until = now.max(self.bypassed_until) + STALL_MEMORY;
    }

    fn start_round(&mut self, unread: u32, now: Duration) {
        let tolerance = if now < self.wary_until {
            AFTER_A_STALL
        } else {
            NORMAL
        };
        let shared = self.shared;
        let after_ns = tolerance.after.as_nanos() as u32;
        shared.busy_after_ns.store(after_ns, Relaxed);
        shared.busy_queries.store(tolerance.queries, Relaxed);
        let round = shared.round.load(Relaxed).wrapping_add(1);
        shared.round.store(round, Relaxed);
        (self.carried_over, self.read) = (unread, 0);
    }
}

#[cfg(test)]
mod tests;
