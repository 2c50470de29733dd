//! Asks the model, and remembers its answers for as long as they hold.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::store::{OVER_LIMIT, PolicyStore, Revision};
use crate::essential;
use crate::kube::ruling::{Reason, Ruling};
use crate::policy::{self, Decision, Facts, Pod};

/// With more objects than this, a pass over all of them would hold up the verdicts on pods.
const MAX_OBJECTS_FOR_QUICK_PASS: usize = 1000;
/// A slow pass is followed by a pause this many times as long.
const REST_PER_PASS: u32 = 4;

/// The model's answers under one reading of the node.
pub struct Decisions {
    facts: Facts,
    revision: Revision,
    pods: Vec<(Pod, Ruling)>,
    host: Option<Ruling>,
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
}

fn ruling(decision: Decision) -> Ruling {
    let mut ruling = Ruling::from(decision);
    if ruling.detail.as_deref() == Some(OVER_LIMIT) {
        ruling.reason = Reason::OverLimit;
    }
    ruling
}

/// Whether any pod may ask, whatever its namespace and labels. That takes a pass over every policy
/// of the cluster. Among many it runs on another thread, and the answer is no until it has ended.
#[derive(Clone)]
pub struct AnyPod {
    state: Arc<Mutex<Passes>>,
    changed: Arc<Notify>,
}

/// The policies, and each reading of the node.
type Question = (Revision, Vec<Facts>);

#[derive(Default)]
struct Passes {
    last: Option<(Question, bool)>,
    is_busy: bool,
}

impl AnyPod {
    pub fn new(changed: Arc<Notify>) -> Self {
        let state = Arc::default();
        Self { state, changed }
    }

    pub fn is_allowed(&self, all: &[Decisions], store: &PolicyStore, objects: usize) -> bool {
        let readings = Vec::from_iter(all.iter().map(|it| it.facts.clone()));
        let question = (store.revision(), readings);
        let mut state = self.state.lock();
        match &state.last {
            Some((asked, allows)) if *asked == question => *allows,
            _ if objects <= MAX_OBJECTS_FOR_QUICK_PASS => {
                state.last.insert(answer(question, store)).1
            }
            _ => {
                if !std::mem::replace(&mut state.is_busy, true) {
                    let pass = self.clone().make_slow_pass(question, store.clone());
                    essential::spawn("policy pass", pass);
                }
                false
            }
        }
    }

    /// If a policy changes meanwhile, so does the revision, and this answer is never used.
    async fn make_slow_pass(self, question: Question, store: PolicyStore) {
        let started = Instant::now();
        let answered = spawn_blocking(move || answer(question, &store)).await;
        self.state.lock().last = answered.ok();
        self.changed.notify_one();
        sleep(started.elapsed() * REST_PER_PASS).await;
        self.state.lock().is_busy = false;
        self.changed.notify_one();
    }
}

fn answer(question: Question, store: &PolicyStore) -> (Question, bool) {
    let allows = (question.1.iter()).all(|facts| policy::allows_any_pod(store, facts));
    (question, allows)
}
