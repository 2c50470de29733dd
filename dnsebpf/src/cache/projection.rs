//! The kernel's copies of an entry.

use std::num::NonZeroU16;

use dnsebpf_common::{CLUSTER_DNS_SCOPE, Key, MAX_REPLY_LEN, Reply};

use super::{Entry, Question, Retention};

/// The kernel stops counting an entry's hits somewhere above this.
const SATURATED_HITS: u32 = 900;

/// The kernel's cache. It may drop any entry at any time.
pub trait Projection: Send + Sync {
    /// False if the reply was not taken, in which case any older one is gone too.
    fn publish(&self, key: &Key, reply: &Reply) -> bool;
    fn withdraw(&self, key: &Key);
    /// Hits since it was published, or `None` if it is not there. Old ones may fade from the count.
    fn hits(&self, key: &Key) -> Option<u32>;
}

/// The parts of a kernel [`Reply`] that the server block decides.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presentation {
    pub udp_size_cap: u16,
    pub rotate: bool,
    pub log: bool,
    pub label: u32,
    pub origin: u64,
}

/// How a new entry goes to the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Publication {
    /// The scope that the query came by. `None` for a socket on the host, which has no kernel hits.
    pub scope: Option<u8>,
    pub presentation: Presentation,
}

/// A set of kernel scopes: those below 15, and that of cluster DNS's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scopes(u16);

impl Scopes {
    pub const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u16::MAX);
    const CLUSTER_DNS_BIT: u8 = 15;

    fn bit(scope: u8) -> u16 {
        1 << scope.min(Self::CLUSTER_DNS_BIT)
    }

    pub fn with(self, scope: Option<u8>) -> Self {
        Self(self.0 | scope.map_or(0, Self::bit))
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn contains(self, scope: u8) -> bool {
        self.0 & Self::bit(scope) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let bit = NonZeroU16::new(rest)?.trailing_zeros() as u8;
            rest &= rest - 1;
            Some(match bit {
                Self::CLUSTER_DNS_BIT => CLUSTER_DNS_SCOPE,
                scope => scope,
            })
        })
    }
}

/// A stored entry, borrowed together with the kernel's cache so that both can be changed.
pub struct EntryMut<'a> {
    pub question: &'a Question,
    pub entry: &'a mut Entry,
    pub(super) kernel: Option<&'a dyn Projection>,
    pub(super) retention: &'a Retention,
    /// The scopes that a rule keeps it out of.
    pub(super) barred: Scopes,
}

impl EntryMut<'_> {
    pub fn note_hit(&mut self, now: u64) {
        self.note_hits(1, now);
    }

    fn note_hits(&mut self, hits: u32, now: u64) {
        let prefetch = self.retention.prefetch.as_ref();
        self.entry.note_hits(hits, now, prefetch);
    }

    /// Whether it is fresh, or stale and still allowed to be served.
    pub(crate) fn is_servable(&self, now: u64) -> bool {
        now < self.retention.keeps_until(self.entry)
    }

    /// Whether the kernel could answer from this entry in `scope`, but does not have it.
    pub fn is_missing_from(&self, scope: u8) -> bool {
        let Some(kernel) = self.kernel else {
            return false;
        };
        self.entry.body.len() <= MAX_REPLY_LEN && kernel.hits(&self.question.key(scope)).is_none()
    }

    pub fn publish(&mut self, scope: u8, presentation: &Presentation) {
        let Some(kernel) = self.kernel else { return };
        if self.barred.contains(scope) {
            return;
        }
        let entry = &mut *self.entry;
        let reply = Reply {
            flags: entry.header_word,
            counts: entry.counts,
            body: &entry.body,
            expires_ns: entry.expires_ns,
            keep_ttls: entry.keep_ttls,
            udp_size_cap: presentation.udp_size_cap,
            rotate: presentation.rotate,
            log: presentation.log,
            label: presentation.label,
            origin: presentation.origin,
        };
        if kernel.publish(&self.question.key(scope), &reply) {
            entry.scopes = entry.scopes.with(Some(scope));
        }
    }

    /// Takes the entry out of the kernel in each scope that `unwanted` picks.
    pub fn withdraw(&mut self, unwanted: impl Fn(u8) -> bool) {
        let Some(kernel) = self.kernel else { return };
        for scope in self.entry.scopes.iter().filter(|&scope| unwanted(scope)) {
            kernel.withdraw(&self.question.key(scope));
            self.entry.scopes.0 &= !Scopes::bit(scope);
        }
    }

    /// Takes the entry out of `scopes`, and keeps [`Self::publish`] from putting it back.
    pub(super) fn bar_from(&mut self, scopes: Scopes) {
        if scopes != Scopes::NONE {
            self.withdraw(|scope| scopes.contains(scope));
            self.barred.0 |= scopes.0;
        }
    }

    /// Hits in the kernel since the entry was published.
    pub fn kernel_hits(&self) -> u32 {
        let hits = |scope| self.kernel?.hits(&self.question.key(scope));
        self.entry.scopes.iter().filter_map(hits).sum()
    }

    /// Whether a client has had this very answer from the cache, here or in the kernel.
    pub(crate) fn has_been_hit(&self) -> bool {
        self.entry.usage.hit_since_stored || self.kernel_hits() > 0
    }

    /// Whether the kernel still has a copy. Its cache evicts entries without notice.
    pub fn is_held_by_kernel(&self) -> bool {
        let held = |scope| self.kernel?.hits(&self.question.key(scope));
        self.entry.scopes.iter().find_map(held).is_some()
    }

    pub(crate) fn is_held_in(&self, scope: u8) -> bool {
        (self.kernel).is_some_and(|kernel| kernel.hits(&self.question.key(scope)).is_some())
    }

    /// Counts the kernel's new hits as the entry's own.
    pub(super) fn absorb_kernel_hits(&mut self, now: u64) {
        let total = self.kernel_hits();
        let seen = std::mem::replace(&mut self.entry.kernel_hits_seen, total);
        let new = match total.checked_sub(seen) {
            Some(0) if total >= SATURATED_HITS => 1,
            Some(new) => new,
            // The kernel has halved its count, or has a new copy.
            None => total.saturating_sub(seen / 2),
        };
        if new > 0 {
            self.note_hits(new, now);
        }
    }
}
