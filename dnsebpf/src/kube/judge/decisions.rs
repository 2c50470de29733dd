//! Asks the model, and remembers its answers for as long as they hold.

use std::time::Instant;

use super::policies::{OVER_LIMIT, PolicyStore, Revision};
use crate::kube::findings::{Reason, Ruling};
use crate::policy::{self, Decision, Facts, Pod};

/// With more objects than this, a pass over all of them would hold up the verdicts on pods.
const MAX_OBJECTS_FOR_QUICK_PASS: usize = 1000;
/// A slow pass is followed by a pause this many times as long.
const REST_PER_PASS: u32 = 4;

/// The model's answers under one reading of the node.
pub struct Decisions {
    pub facts: Facts,
    revision: Revision,
    pods: Vec<(Pod, Ruling)>,
    host: Option<Ruling>,
    allows_any_pod: Option<bool>,
}

impl Decisions {
    /// Takes what still holds out of `earlier`.
    pub fn resume(earlier: &mut Vec<Self>, store: &PolicyStore, facts: Facts) -> Self {
        let revision = store.revision();
        let holds = |it: &Self| it.revision == revision && it.facts == facts;
        match earlier.iter().position(holds) {
            Some(index) => earlier.swap_remove(index),
            None => Self {
                facts,
                revision,
                pods: Vec::new(),
                host: None,
                allows_any_pod: None,
            },
        }
    }

    pub fn on_pods(&mut self, store: &PolicyStore, pods: &[Pod]) -> Vec<Ruling> {
        self.pods.retain(|(known, _)| pods.contains(known));
        let mut new = pods.to_vec();
        new.retain(|pod| self.on_pod(pod).is_none());
        if !new.is_empty() {
            let decisions = policy::decide(store, &self.facts, &new);
            (self.pods).extend(new.into_iter().zip(decisions.into_iter().map(ruling)));
        }
        let rulings = pods.iter().map(|pod| self.on_pod(pod).cloned());
        (rulings.map(|ruling| ruling.unwrap_or(Reason::UnknownPod.into()))).collect()
    }

    fn on_pod(&self, pod: &Pod) -> Option<&Ruling> {
        let known = self.pods.iter().find(|(known, _)| known == pod);
        known.map(|(_, ruling)| ruling)
    }

    pub fn on_host(&mut self, store: &PolicyStore) -> Ruling {
        let decide = || ruling(policy::decide_for_host(store, &self.facts));
        self.host.get_or_insert_with(decide).clone()
    }

    fn allows_any_pod(&mut self, store: &PolicyStore) -> bool {
        let decide = || policy::allows_any_pod(store, &self.facts);
        *self.allows_any_pod.get_or_insert_with(decide)
    }
}

fn ruling(decision: Decision) -> Ruling {
    let mut ruling = Ruling::from(decision);
    if ruling.detail.as_deref() == Some(OVER_LIMIT) {
        ruling.reason = Reason::OverLimit;
    }
    ruling
}

/// Whether any pod may ask, whatever its namespace and labels. That takes a pass over every policy
/// of the cluster, so among many the answer is no until there has been time for one.
#[derive(Default)]
pub struct AnyPod {
    is_put_off: bool,
    rests_until: Option<Instant>,
}

impl AnyPod {
    pub fn is_allowed(
        &mut self,
        all: &mut [Decisions],
        store: &PolicyStore,
        objects: usize,
    ) -> bool {
        if objects <= MAX_OBJECTS_FOR_QUICK_PASS {
            return all.iter_mut().all(|it| it.allows_any_pod(store));
        }
        self.is_put_off = all.iter().any(|it| it.allows_any_pod.is_none());
        all.iter().all(|it| it.allows_any_pod == Some(true))
    }

    /// Makes the pass that was put off, if it is time. Returns whether it did.
    pub fn catch_up(&mut self, all: &mut [Decisions], store: &PolicyStore) -> bool {
        let started = Instant::now();
        if self.rests_until > Some(started) || !std::mem::take(&mut self.is_put_off) {
            return false;
        }
        for decisions in all {
            decisions.allows_any_pod(store);
        }
        self.rests_until = Some(Instant::now() + started.elapsed() * REST_PER_PASS);
        true
    }
}
