//! What an answer turned out to depend on, which decides whether and for whom it may be cached.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::wire::Name;

#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// Other names that were resolved on the way, by rewriting or by following a CNAME.
    pub aliases: Vec<Name>,
    /// The answer is for this client alone.
    pub client: bool,
    /// Some of the answer came from an upstream.
    pub remote: bool,
    /// Some of it came from an upstream that stood in for one that is down.
    pub stand_in: bool,
}

/// Collects the dependencies of one miss from the directives behind the cache.
#[derive(Debug)]
pub(super) struct DependencyTracker {
    dependencies: Mutex<Dependencies>,
    /// The tracker of the miss that started this look-up, which depends on all that this one does.
    parent: Option<Arc<DependencyTracker>>,
}

impl DependencyTracker {
    pub fn new(parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            dependencies: Mutex::default(),
            parent,
        })
    }

    /// Applies `change` here and to every ancestor.
    pub fn note(&self, change: impl Fn(&mut Dependencies)) {
        change(&mut self.dependencies());
        if let Some(parent) = &self.parent {
            parent.note(change);
        }
    }

    pub fn dependencies(&self) -> MutexGuard<'_, Dependencies> {
        self.dependencies.lock()
    }

    pub fn take(&self) -> Dependencies {
        std::mem::take(&mut self.dependencies())
    }
}
