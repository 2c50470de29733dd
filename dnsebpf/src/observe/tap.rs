//! Shows each answered query to the running `top` and `trace` sessions, and counts it for `status`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::transaction::{Outcome, Transaction};
use crate::dataplane::Dataplane;

type Watchers = Vec<Arc<Mutex<dyn Watcher>>>;

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static WATCHERS: Mutex<Watchers> = Mutex::new(Vec::new());
/// The daemon's own answers. The kernel counts its hits itself.
pub(crate) static HITS: AtomicU64 = AtomicU64::new(0);
pub(crate) static MISSES: AtomicU64 = AtomicU64::new(0);

pub trait Watcher: Send + 'static {
    fn see(&mut self, transaction: &Transaction, outcome: Outcome);
}

#[inline]
pub fn record(transaction: &Transaction, outcome: Outcome) {
    match outcome {
        Outcome::KernelHit => {}
        Outcome::Hit | Outcome::Local => _ = HITS.fetch_add(1, Relaxed),
        Outcome::Miss | Outcome::Shed => _ = MISSES.fetch_add(1, Relaxed),
    }
    if IS_WATCHED.load(Relaxed) {
        for watcher in &*WATCHERS.lock() {
            watcher.lock().see(transaction, outcome);
        }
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
        fn see(&mut self, _: &Transaction, _: Outcome) {}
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
