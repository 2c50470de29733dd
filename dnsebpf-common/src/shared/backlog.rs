//! The queries that wait in one of the daemon's UDP sockets, as the programs see them.
//!
//! The programs count what they send in *rounds*. The daemon starts a new round once it has read
//! all that was sent before the present one. So a round's age shows how far behind the daemon is.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{ClientIndex, SharedTally, add};

/// In a round this old, every client takes the fallback.
const STALLED_AFTER_NS: u64 = 80_000_000;
/// A packet that the socket drops wakes nobody, and so leaves its round open. Each client may
/// therefore send two queries in any round, unless this many clients are waiting.
const MANY_SENDERS: u32 = 3;

#[repr(C)]
#[derive(Default)]
pub struct SharedBacklog {
    /// The daemon sets the first four fields.
    pub round: AtomicU32,
    /// How many queries all clients together may send in a round. Zero turns every check off.
    pub room: AtomicU32,
    /// Once a round is this old and has `busy_queries`, its busier clients take the fallback.
    pub busy_after_ns: AtomicU32,
    pub busy_queries: AtomicU32,
    /// When the round's first query was sent.
    pub started_ns: AtomicU64,
    /// How many queries have ever taken the fallback because of this backlog.
    pub bypassed: AtomicU64,
    /// How many clients have sent in this round.
    senders: AtomicU64,
    sent: SharedTally,
}

impl SharedBacklog {
    /// How many queries were sent in this round.
    #[inline(always)]
    pub fn sent(&self) -> u32 {
        self.sent.total(self.round.load(Relaxed))
    }

    /// Whether the client's next query would wait too long, or take another client's room.
    #[inline(always)]
    pub fn is_too_long_for(&self, client: ClientIndex, now_ns: u64) -> bool {
        let (round, room) = (self.round.load(Relaxed), self.room.load(Relaxed));
        let total = self.sent.total(round);
        if room == 0 || total == 0 {
            return false;
        }
        let own = self.sent.of(client, round);
        let age_ns = now_ns.saturating_sub(self.started_ns.load(Relaxed));
        let busy_queries = self.busy_queries.load(Relaxed);
        let is_busy = age_ns > self.busy_after_ns.load(Relaxed).into()
            && total >= busy_queries
            && own >= busy_queries / 8;
        let is_stalled = age_ns > STALLED_AFTER_NS
            && (own >= 2 || self.senders.load(Relaxed) >= MANY_SENDERS.into());
        is_busy || is_stalled || !self.sent.is_within_share(client, round, room)
    }

    #[inline(always)]
    pub fn note_sent(&self, client: ClientIndex, now_ns: u64) {
        let round = self.round.load(Relaxed);
        if self.sent.total(round) == 0 {
            self.started_ns.store(now_ns, Relaxed);
            self.senders.store(0, Relaxed);
        }
        if self.sent.of(client, round) == 0 {
            add(&self.senders, 1);
        }
        self.sent.add(client, round);
    }
}
