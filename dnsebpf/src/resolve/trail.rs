//! What an answer turned out to depend on.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::wire::Name;

/// Filled in by the directives behind the cache while they resolve one miss.
#[derive(Debug)]
pub(super) struct Trail {
    dependencies: Mutex<Dependencies>,
    /// The trail of the miss whose look-up this is. It depends on all that this one does.
    outer: Option<Arc<Trail>>,
}

#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// Other names that were resolved on the way, by rewriting or by following a CNAME.
    pub aliases: Vec<Name>,
    pub client: bool,
    /// Some of the answer is not data of this node's own.
    pub remote: bool,
}

impl Trail {
    pub fn within(outer: Option<Arc<Trail>>) -> Arc<Self> {
        Arc::new(Self {
            dependencies: Mutex::default(),
            outer,
        })
    }

    pub fn note(&self, change: impl Fn(&mut Dependencies)) {
        for trail in std::iter::successors(Some(self), |trail| trail.outer.as_deref()) {
            change(&mut trail.dependencies());
        }
    }

    pub fn dependencies(&self) -> MutexGuard<'_, Dependencies> {
        self.dependencies.lock()
    }
}
