//! `policy`: the order in which one query tries the upstreams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::config::Policy;
use crate::resolve::SharedState;

pub enum Order {
    Sequential,
    RoundRobin { queries: AtomicUsize },
    Random(Arc<Mutex<StdRng>>),
}

impl Order {
    pub fn new(policy: Policy, shared: &SharedState) -> Self {
        match policy {
            Policy::Sequential => Self::Sequential,
            Policy::RoundRobin => Self::RoundRobin {
                queries: AtomicUsize::new(0),
            },
            Policy::Random => Self::Random(shared.rng.clone()),
        }
    }

    /// Call it once for each query.
    pub fn apply<T>(&self, upstreams: &mut [T]) {
        match self {
            Self::RoundRobin { queries } => {
                let turn = queries.fetch_add(1, Ordering::Relaxed);
                upstreams.rotate_left(turn % upstreams.len().max(1));
            }
            Self::Random(rng) if upstreams.len() > 1 => upstreams.shuffle(&mut *rng.lock()),
            Self::Random(_) | Self::Sequential => {}
        }
    }
}
