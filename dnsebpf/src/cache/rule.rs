//! Rules that outdate entries from the moment they are added, long before a walk has met them all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, EntryMut, PartitionId, Question, Scopes};

/// Where an entry may no longer answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outdated {
    /// In these scopes of the kernel's cache. The store keeps it.
    In(Scopes),
    Everywhere,
}

impl Outdated {
    pub const NOWHERE: Self = Self::In(Scopes::NONE);
}

type Judge = dyn Fn(PartitionId, &Question, &Entry) -> Outdated + Send + Sync;

/// While a store has a rule, it neither gives out, takes in nor publishes what the rule outdates.
pub(crate) struct Rule {
    judge: Box<Judge>,
    removed: AtomicUsize,
}

impl Rule {
    /// `judge` runs under the cache's lock.
    pub fn new(
        judge: impl Fn(PartitionId, &Question, &Entry) -> Outdated + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            judge: Box::new(judge),
            removed: AtomicUsize::new(0),
        })
    }

    /// Withdraws the entry's outdated copies from the kernel. False if the entry itself must go.
    pub fn apply(&self, id: PartitionId, cached: &mut EntryMut) -> bool {
        let Outdated::In(scopes) = (self.judge)(id, cached.question, cached.entry) else {
            self.removed.fetch_add(1, Relaxed);
            return false;
        };
        cached.bar_from(scopes);
        true
    }

    /// How many entries it has removed, or kept from being stored.
    pub fn removed(&self) -> usize {
        self.removed.load(Relaxed)
    }
}
