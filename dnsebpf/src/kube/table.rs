//! Keeps the current contents of a watch in memory, within a limit.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use ::kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::footprint::{Footprint, allocation, tree_slot};
use super::ledger::{Id, Ledger, REVIEW_INTERVAL};
use super::limits::Allowance;
use super::object::Object;
use super::query::Query;
use super::relist;
use super::watch::{Change, follow};
use crate::essential;

/// Starts watches, each of which notifies `changed`. It must be used on the Kubernetes runtime.
pub struct Watches {
    pub client: Client,
    pub changed: Arc<Notify>,
    pub expect_refusals: bool,
}

pub struct Table<T>(Arc<Mutex<Rows<T>>>);

pub struct Rows<T> {
    /// By `namespace/name`.
    rows: BTreeMap<Box<str>, T>,
    ledger: Ledger,
    state: WatchState,
    listed_at: Option<Instant>,
    is_following: bool,
    changes: u64,
}

/// How far a watch has got. The variants are ordered, so that `min` gives the state of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchState {
    /// Not yet listed, as during an outage.
    Unknown,
    Refused,
    /// Listed at least once. Later failures leave the rows as they were.
    Listed,
}

impl WatchState {
    pub fn after(self, change: &Change) -> Self {
        match change {
            Change::ListEnded => Self::Listed,
            Change::Failed(failure) if failure.refused => self.max(Self::Refused),
            _ => self,
        }
    }
}

impl Watches {
    /// Starts a watch, and returns the table that it fills with what `convert` makes of each
    /// object.
    pub fn table<T: Footprint + PartialEq + Send + 'static>(
        &self,
        query: Query,
        allowance: Allowance,
        convert: impl Fn(Object) -> Option<T> + Send + 'static,
    ) -> Table<T> {
        let ledger = Ledger::new(query.kind.plural(), allowance, 1);
        let relists = ledger.relist_requests();
        let rows = Arc::new(Mutex::new(Rows::new(ledger)));
        let (written, reviewed) = (rows.clone(), rows.clone());
        self.start(query, relists, move |change| {
            written.lock().apply(change, &convert)
        });
        self.review(move || reviewed.lock().ledger.review());
        Table(rows)
    }

    /// Starts a watch. `apply` returns whether the change matters.
    pub fn start(
        &self,
        mut query: Query,
        relists: relist::Requests,
        mut apply: impl FnMut(Change) -> bool + Send + 'static,
    ) {
        let changed = self.changed.clone();
        let report = move |change| {
            if apply(change) {
                changed.notify_one();
            }
        };
        query.expects_refusal |= self.expect_refusals;
        let watch = follow(self.client.clone(), query, relists, Box::new(report));
        essential::spawn("API watch", watch);
    }

    /// Has `review` called at intervals, to fetch what there is room for again.
    pub fn review(&self, review: impl Fn() + Send + 'static) {
        essential::spawn("API limits", async move {
            loop {
                tokio::time::sleep(REVIEW_INTERVAL).await;
                review();
            }
        });
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Table<T> {
    pub fn rows(&self) -> MutexGuard<'_, Rows<T>> {
        self.0.lock()
    }

    pub fn state(&self) -> WatchState {
        self.rows().state
    }
}

impl<T> Rows<T> {
    fn new(ledger: Ledger) -> Self {
        Self {
            rows: BTreeMap::new(),
            ledger,
            state: WatchState::Unknown,
            listed_at: None,
            is_following: false,
            changes: 0,
        }
    }

    /// The rows of each namespace are adjacent.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.rows.values()
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &T> {
        let prefix = format!("{namespace}/");
        let from_here = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        let rows = self.rows.range::<str, _>(from_here);
        rows.take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(_, row)| row)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let mut last = None;
        let namespaces = self.rows.keys().map(|key| id_of(key).namespace);
        namespaces.filter(move |&namespace| last.replace(namespace) != Some(namespace))
    }

    /// When the last whole list was asked for.
    pub fn listed_at(&self) -> Option<Instant> {
        self.listed_at
    }

    pub fn list_now(&self) {
        self.ledger.list_now();
    }

    /// Whether the watch works, as far as we can tell.
    pub fn is_following(&self) -> bool {
        self.is_following
    }

    /// A number that grows whenever a row changes.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn is_wholly_complete(&self) -> bool {
        self.ledger.is_wholly_complete()
    }

    /// If not, some of the namespace's rows are missing or outdated.
    pub fn is_complete(&self, namespace: &str) -> bool {
        self.ledger.is_complete(namespace)
    }

    fn drop_what_is_not_held(&mut self) {
        self.rows.retain(|key, _| self.ledger.holds(id_of(key)));
        self.changes += 1;
    }
}

impl<T: Footprint + PartialEq> Rows<T> {
    /// Returns whether a reader could see a difference.
    fn apply(&mut self, change: Change, convert: &impl Fn(Object) -> Option<T>) -> bool {
        self.state = self.state.after(&change);
        match change {
            Change::ListStarted => {
                self.ledger.start_list(0);
                return false;
            }
            Change::Put(object) => return self.set(key_of(&object), convert(*object)),
            Change::Remove(object) => return self.set(key_of(&object), None),
            Change::TooLarge(object) => {
                self.ledger.record_too_large(id_of(&key_of(&object)));
                self.evict();
            }
            Change::ListEnded => {
                self.ledger.end_list(0);
                self.drop_what_is_not_held();
            }
            Change::Following(listed_at) => {
                let was_following = std::mem::replace(&mut self.is_following, true);
                return self.listed_at.replace(listed_at) != Some(listed_at) || !was_following;
            }
            Change::Failed(_) => self.is_following = false,
        }
        true
    }

    fn set(&mut self, key: Box<str>, row: Option<T>) -> bool {
        let slot = allocation(key.len()) + tree_slot::<(Box<str>, T)>();
        let bytes = row.as_ref().map(|row| slot + row.heap_bytes());
        self.ledger.record(id_of(&key), bytes);
        self.evict();
        let row = row.filter(|_| self.ledger.holds(id_of(&key)));
        let is_changed = self.rows.get(&key) != row.as_ref();
        self.changes += u64::from(is_changed);
        match row {
            Some(row) => self.rows.insert(key, row),
            None => self.rows.remove(&key),
        };
        self.ledger.take_incomplete().is_some() || is_changed
    }

    fn evict(&mut self) {
        if self.ledger.evict() {
            self.drop_what_is_not_held();
        }
    }
}

fn key_of(object: &Object) -> Box<str> {
    [object.namespace(), object.name()].join("/").into()
}

fn id_of(key: &str) -> Id<'_> {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    Id {
        watch: 0,
        namespace,
        name,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::config::Settings;
    use crate::kube::policy::EgressPolicy;

    #[test]
    fn twenty_thousand_policies_of_three_rules_fit_and_a_relist_needs_no_more_room() {
        let allowance = Allowance::for_policies(Settings::MEMORY_LIMIT);
        let mut rows = Rows::new(Ledger::new("tests", allowance.clone(), 1));
        let app = |name| json!({ "matchLabels": { "app.kubernetes.io/name": name } });
        let system = json!({ "matchLabels": { "kubernetes.io/metadata.name": "kube-system" } });
        let outside = json!({ "ipBlock": { "cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"] } });
        let dns = json!([{ "protocol": "UDP", "port": 53 }, { "protocol": "TCP", "port": 53 }]);
        // None of these rules can be left out as irrelevant to DNS.
        let rules = json!([
            { "to": [{ "namespaceSelector": system, "podSelector": app("kube-dns") }], "ports": dns },
            { "to": [{ "podSelector": app("database") }] },
            { "to": [outside] },
        ]);
        let spec = json!({ "podSelector": app("web"), "policyTypes": ["Egress"], "egress": rules });
        let mut policy: Box<Object> = from_value(json!({ "spec": spec })).unwrap();
        let packed = EgressPolicy::pack(*policy.clone());
        policy.spec = Default::default();
        let mut used = Vec::new();
        for _ in 0..2 {
            let convert = |_| packed.clone();
            rows.apply(Change::ListStarted, &convert);
            for number in 0..20_000 {
                policy.metadata.namespace = Some(format!("tenant-{}", number / 20));
                policy.metadata.name = Some(format!("allow-egress-{number}"));
                rows.apply(Change::Put(policy.clone()), &convert);
            }
            used.push(allowance.used());
            rows.apply(Change::ListEnded, &convert);
            assert_eq!(rows.all().count(), 20_000);
        }
        assert_eq!(used[0], used[1]);
        assert_eq!(rows.within("tenant-1").count(), 20);
    }
}
