//! Series that last only as long as what they describe.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::metrics::Labelled;

/// One series of a family, which leaves the page when this is dropped. No two may have the same labels.
pub(crate) struct Series<const N: usize, M: 'static> {
    family: &'static Labelled<N, M>,
    labels: [(&'static str, String); N],
    metric: M,
}

impl<const N: usize, M: Clone> Series<N, M> {
    pub fn new(family: &'static Labelled<N, M>, labels: [(&'static str, String); N]) -> Self {
        Self {
            metric: family.get_or_create_owned(&labels),
            family,
            labels,
        }
    }
}

impl<const N: usize, M> Deref for Series<N, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.metric
    }
}

impl<const N: usize, M> Drop for Series<N, M> {
    fn drop(&mut self) {
        self.family.remove(&self.labels);
    }
}

/// The series of each subject, such as a zone at an address, shared by all who count for it.
///
/// A reload builds the new routing before it drops the old, so a subject that stays keeps its counts.
pub(super) struct Subjects<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K, T> Default for Subjects<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, T> Subjects<K, T> {
    pub fn get_or_insert(&self, key: K, make: impl FnOnce(&K) -> T) -> Arc<T> {
        let mut subjects = self.0.lock();
        if let Some(live) = subjects.get(&key).and_then(Weak::upgrade) {
            return live;
        }
        let subject = Arc::new(make(&key));
        subjects.insert(key, Arc::downgrade(&subject));
        subject
    }

    pub fn forget_unused(&self) {
        let mut subjects = self.0.lock();
        subjects.retain(|_, subject| subject.strong_count() > 0);
        subjects.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let subjects = Subjects::default();
        let held = subjects.get_or_insert(0, |_| "first");
        for key in 1..1000 {
            subjects.get_or_insert(key, |_| "passing");
        }
        subjects.forget_unused();
        assert_eq!(subjects.0.lock().len(), 1);
        assert_eq!(*subjects.get_or_insert(0, |_| "second"), "first");
        drop(held);
        assert_eq!(*subjects.get_or_insert(0, |_| "second"), "second");
    }
}
