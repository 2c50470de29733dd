//! Shows each answered query to the running `top` and `trace` sessions, counts it for `status`, and
//! gives it to the history of failures if something was wrong with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::Trouble;
use super::cause::{Cause, Fault};
use super::history::{self, Incident};
use super::transaction::{Outcome, Transaction};
use crate::dataplane::Dataplane;
use crate::wire::Answer;

type Watchers = Vec<Arc<Mutex<dyn Watcher>>>;

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static WATCHERS: Mutex<Watchers> = Mutex::new(Vec::new());
/// The daemon's own answers. The kernel counts its hits itself.
pub(crate) static HITS: AtomicU64 = AtomicU64::new(0);
pub(crate) static MISSES: AtomicU64 = AtomicU64::new(0);

pub trait Watcher: Send + 'static {
    fn see(&mut self, transaction: &Transaction, details: &Details);
}

/// What a [`Transaction`] does not say. The functions are called only if someone needs to know.
pub(crate) struct Details<'a> {
    pub outcome: Outcome,
    /// The query took the fallback, and the transaction's reply was not sent.
    pub is_handed_back: bool,
    pub answer: &'a dyn Fn() -> Option<Answer>,
    pub cause: &'a dyn Fn() -> Cause,
}

impl Details<'_> {
    /// A query is handed back only if the daemon has no reply that it trusts.
    #[inline]
    pub fn trouble(&self, transaction: &Transaction) -> Option<Trouble> {
        match Trouble::of(transaction.rcode, transaction.duration) {
            None | Some(Trouble::Slow) if self.is_handed_back => Some(Trouble::Failed),
            trouble => trouble,
        }
    }

    pub fn fault(&self, transaction: &Transaction) -> Option<Fault> {
        let (trouble, cause) = (self.trouble(transaction)?, (self.cause)());
        let has_rcode = match self.is_handed_back {
            true => matches!(cause, Cause::Upstream(_) | Cause::Directive(_)),
            // A slow name's answers and denials belong together.
            false => trouble.is_failure(),
        };
        Some(Fault {
            trouble,
            rcode: has_rcode.then(|| transaction.rcode.into()),
            is_handed_back: self.is_handed_back,
            cause,
        })
    }
}

#[inline]
pub(crate) fn record(transaction: &Transaction, details: &Details) {
    match details.outcome {
        Outcome::KernelHit => {}
        Outcome::Hit | Outcome::Local => _ = HITS.fetch_add(1, Relaxed),
        Outcome::Miss | Outcome::Shed => _ = MISSES.fetch_add(1, Relaxed),
    }
    if details.trouble(transaction).is_some() {
        remember(transaction, details);
    }
    if IS_WATCHED.load(Relaxed) {
        for watcher in &*WATCHERS.lock() {
            watcher.lock().see(transaction, details);
        }
    }
}

#[cold]
fn remember(transaction: &Transaction, details: &Details) {
    if let Some(fault) = details.fault(transaction) {
        history::record(Incident {
            client: transaction.client,
            query: Some(transaction.query),
            duration: transaction.duration,
            fault,
        });
    }
}

/// Watches until it is dropped. The kernel reports its hits while any watch lasts.
pub struct Watch<'a, W: Watcher> {
    pub watcher: Arc<Mutex<W>>,
    dataplane: Option<&'a Dataplane>,
    events_lost: u32,
}

impl<'a, W: Watcher> Watch<'a, W> {
    pub fn start(watcher: W, dataplane: Option<&'a Dataplane>) -> Self {
        let watch = Self {
            watcher: Arc::new(Mutex::new(watcher)),
            events_lost: dataplane.map_or(0, Dataplane::events_lost),
            dataplane,
        };
        watch.change(|watchers| watchers.push(watch.watcher.clone()));
        watch
    }

    /// How many kernel hits have found the ring full since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let total = self.dataplane.map_or(0, Dataplane::events_lost);
        total
            .wrapping_sub(std::mem::replace(&mut self.events_lost, total))
            .into()
    }

    fn change(&self, edit: impl FnOnce(&mut Watchers)) {
        let mut watchers = WATCHERS.lock();
        edit(&mut watchers);
        IS_WATCHED.store(!watchers.is_empty(), Relaxed);
        if let Some(dataplane) = self.dataplane {
            dataplane.trace_hits(!watchers.is_empty());
        }
    }
}

impl<W: Watcher> Drop for Watch<'_, W> {
    fn drop(&mut self) {
        let own = Arc::as_ptr(&self.watcher);
        self.change(|watchers| {
            watchers.retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), own))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Watcher for () {
        fn see(&mut self, _: &Transaction, _: &Details) {}
    }

    #[test]
    fn watching_ends_with_the_last_watcher() {
        let (first, second) = (Watch::start((), None), Watch::start((), None));
        drop(first);
        assert!(IS_WATCHED.load(Relaxed));
        drop(second);
        assert!(!IS_WATCHED.load(Relaxed));
    }
}
