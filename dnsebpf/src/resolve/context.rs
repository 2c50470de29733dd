//! What a directive is given when it is built.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::wire::Name;

/// Directives are built on the DNS runtime, so they may spawn tasks.
#[derive(Clone, Default)]
pub struct Context {
    pub invalidator: Invalidator,
    pub shared: SharedState,
    pub kubernetes: Option<Arc<super::kubernetes::Feed>>,
}

type Invalidate = dyn Fn(&dyn Fn(&Name) -> bool) + Send + Sync;

/// Drops one block's answers from both cache tiers. It works from any thread.
///
/// Change the data first, then invalidate: a miss that read the old data is then not stored either.
/// Answers that reached a name by rewriting or through a CNAME go with it, in every block.
#[derive(Clone, Default)]
pub struct Invalidator(Option<Arc<Invalidate>>);

impl Invalidator {
    pub fn new(invalidate: impl Fn(&dyn Fn(&Name) -> bool) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(invalidate)))
    }

    /// Drops answers of every type, denials too, for the names that `affected` picks.
    ///
    /// This walks the cache under its lock: batch changes, and take no lock in `affected`.
    pub fn names(&self, affected: impl Fn(&Name) -> bool) {
        if let Some(invalidate) = &self.0 {
            invalidate(&affected);
        }
    }
}

type SharedValues = HashMap<(TypeId, String), Weak<dyn Any + Send + Sync>>;

/// State that several blocks use, or that outlives a change to its block: a watch, a connection pool.
///
/// A reload builds the new blocks before it drops the old. A value lives while someone holds it.
#[derive(Clone, Default)]
pub struct SharedState(Arc<Mutex<SharedValues>>);

impl SharedState {
    pub fn get_or_try_make<T: Any + Send + Sync, E>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<Arc<T>, E>,
    ) -> Result<Arc<T>, E> {
        let key = (TypeId::of::<T>(), key.to_owned());
        let known = self.0.lock().get(&key).and_then(Weak::upgrade);
        if let Some(value) = known.and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        let value = make()?;
        let mut values = self.0.lock();
        values.retain(|_, value| value.strong_count() > 0);
        values.insert(key, Arc::<T>::downgrade(&value));
        Ok(value)
    }
}
