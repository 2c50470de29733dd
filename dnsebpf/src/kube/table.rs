//! Keeps the current contents of a watch in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use ::kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::object::Object;
use super::watch::{Change, Query, follow};
use crate::essential;

/// Starts watches, each of which notifies `changed`. It must be used on the Kubernetes runtime.
pub struct Watches {
    pub client: Client,
    pub changed: Arc<Notify>,
    pub expect_refusals: bool,
}

pub struct Table<T>(Arc<Mutex<Rows<T>>>);

pub struct Rows<T> {
    by_namespace_and_name: BTreeMap<(String, String), T>,
    pub state: WatchState,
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

impl Watches {
    /// Starts a watch, and returns the table that it fills with what `convert` makes of each
    /// object.
    pub fn table<T: Send + 'static>(
        &self,
        mut query: Query,
        convert: fn(Object) -> Option<T>,
    ) -> Table<T> {
        let rows = Arc::new(Mutex::new(Rows {
            by_namespace_and_name: BTreeMap::new(),
            state: WatchState::Unknown,
        }));
        let (shared, changed) = (rows.clone(), self.changed.clone());
        let apply = move |change| {
            shared.lock().apply(change, convert);
            changed.notify_one();
        };
        query.expects_refusal = self.expect_refusals;
        let watch = follow(self.client.clone(), query, Box::new(apply));
        essential::spawn("API watch", watch);
        Table(rows)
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
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.by_namespace_and_name.values()
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &T> {
        let first = (namespace.to_owned(), String::new());
        let from_here = self.by_namespace_and_name.range(first..);
        from_here
            .take_while(move |(key, _)| key.0 == namespace)
            .map(|(_, row)| row)
    }

    fn apply(&mut self, change: Change, convert: fn(Object) -> Option<T>) {
        let rows = &mut self.by_namespace_and_name;
        let key_of = |object: &Object| (object.namespace().to_owned(), object.name().to_owned());
        match change {
            Change::Put(object) => {
                let key = key_of(&object);
                match convert(*object) {
                    Some(row) => rows.insert(key, row),
                    None => rows.remove(&key),
                };
            }
            Change::Remove(object) => drop(rows.remove(&key_of(&object))),
            Change::Listed(listing) => {
                rows.retain(|(namespace, name), _| listing.contains(namespace, name));
                self.state = WatchState::Listed;
            }
            Change::Failed(failure) if failure.refused => {
                self.state = self.state.max(WatchState::Refused);
            }
            Change::Failed(_) => {}
        }
    }
}
