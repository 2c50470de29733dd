//! Keeps one copy of equal values, across blocks and across loads.
//!
//! A reload holds two configurations at once, and most of the new one equals the old. Sharing those
//! parts saves their memory, and makes comparing them a comparison of pointers.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

/// The values that are in use, by their hash. Of two with one hash, only the later is found again.
pub(super) struct Interner<T>(LazyLock<Mutex<HashMap<u64, Weak<T>>>>);

impl<T: Hash + Eq> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// Returns an equal value that is still in use, or else this one.
    pub fn intern(&self, value: T) -> Arc<T> {
        let mut known = self.lock();
        let hash = known.hasher().hash_one(&value);
        if let Some(equal) = known.get(&hash).and_then(Weak::upgrade)
            && *equal == value
        {
            return equal;
        }
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
            // Room for as many again keeps the next walk far off.
            let live = known.len();
            known.reserve(live);
        }
        let value = Arc::new(value);
        known.insert(hash, Arc::downgrade(&value));
        value
    }

    /// Frees what remains of the values that have been dropped.
    pub fn forget_unused(&self) {
        let mut known = self.lock();
        known.retain(|_, value| value.strong_count() > 0);
        known.shrink_to_fit();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Weak<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
