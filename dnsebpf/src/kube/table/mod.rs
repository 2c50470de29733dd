//! Keeps the current contents of some watches in memory, within one limit.

mod rows;

use std::sync::{Arc, Weak};
use std::time::Duration;

use ::kube::Client;
use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::debug;

use self::rows::Convert;
pub use self::rows::{Progress, Rows};
use super::footprint::Footprint;
use super::ledger::{Fetch, Ledger, REVIEW_INTERVAL};
use super::limits::Allowance;
use super::object::Object;
use super::query::Query;
use super::relist;
use super::watch::{Change, follow, list_once};
use crate::essential;

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_FETCH: Duration = Duration::from_secs(10);

/// Starts watches, each of which notifies `changed`. It must be used on the Kubernetes runtime.
#[derive(Clone)]
pub struct Watches {
    pub client: Client,
    pub changed: Arc<Notify>,
    pub expect_refusals: bool,
}

/// Its watches end with its last clone.
pub struct Table<T>(Arc<Mutex<Rows<T>>>);

pub trait Row: Footprint + PartialEq + Send + 'static {}

impl<T: Footprint + PartialEq + Send + 'static> Row for T {}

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
    pub fn table<T: Row>(
        &self,
        query: Query,
        allowance: Allowance,
        convert: impl Fn(Object) -> Option<T> + Send + 'static,
    ) -> Table<T> {
        let table = self.empty_table(&query.resource.to_string(), allowance);
        self.add(&table, query, convert);
        table
    }

    /// `resource` names the objects in messages and metrics.
    pub fn empty_table<T: Row>(&self, resource: &str, allowance: Allowance) -> Table<T> {
        let rows = Rows::new(Ledger::new(resource, allowance, 0));
        let review_wanted = rows.review_wanted.clone();
        let rows = Arc::new(Mutex::new(rows));
        let reviews = self
            .clone()
            .keep_reviewing(Arc::downgrade(&rows), review_wanted);
        essential::spawn("API limits", reviews);
        Table(rows)
    }

    /// Starts another watch for the table, and returns its index there. A table takes 256.
    pub fn add<T: Row>(
        &self,
        table: &Table<T>,
        query: Query,
        convert: impl Fn(Object) -> Option<T> + Send + 'static,
    ) -> usize {
        let (mut rows, written) = (table.rows(), Arc::downgrade(&table.0));
        let (index, relists) = (rows.free_index(), rows.ledger.relist_requests());
        let apply = move |change| {
            let rows = written.upgrade();
            rows.is_some_and(|rows| rows.lock().apply(index, change))
        };
        let watch = self.watch(query.clone(), relists, apply);
        let task = essential::spawn_owned("API watch", watch);
        rows.add(index, query, Box::new(convert) as Convert<T>, Some(task));
        index
    }

    /// Starts a watch that never ends. `apply` returns whether the change matters.
    pub fn start(
        &self,
        query: Query,
        relists: relist::Requests,
        apply: impl FnMut(Change) -> bool + Send + 'static,
    ) {
        essential::spawn("API watch", self.watch(query, relists, apply));
    }

    fn watch<F: FnMut(Change) -> bool + Send + 'static>(
        &self,
        mut query: Query,
        relists: relist::Requests,
        mut apply: F,
    ) -> impl Future<Output = ()> + use<F> {
        let changed = self.changed.clone();
        let report = move |change| {
            if apply(change) {
                changed.notify_one();
            }
        };
        query.expects_refusal |= self.expect_refusals;
        follow(self.client.clone(), query, relists, Box::new(report))
    }

    /// Has `review` called at intervals, to fetch what there is room for again.
    pub fn review(&self, review: impl Fn() + Send + 'static) {
        essential::spawn("API limits", async move {
            loop {
                sleep(REVIEW_INTERVAL).await;
                review();
            }
        });
    }

    async fn keep_reviewing<T: Row>(self, rows: Weak<Mutex<Rows<T>>>, wanted: Arc<Notify>) {
        loop {
            let _ = timeout(REVIEW_INTERVAL, wanted.notified()).await;
            let Some(table) = rows.upgrade().map(Table) else {
                return;
            };
            let next_fetch = || table.rows().start_fetch();
            let mut has_failed = false;
            while !has_failed && let Some(fetch) = next_fetch() {
                sleep(relist::wait_before_fetch(fetch.objects)).await;
                let fetched = self.fetch(&table, &fetch).await;
                let failure = fetched.inspect_err(|error| debug!("{error:#}"));
                has_failed = failure.is_err();
                table.rows().end_fetch(&fetch, !has_failed);
                self.changed.notify_one();
            }
            table.rows().ledger.review();
            if has_failed {
                sleep(PAUSE_AFTER_FAILED_FETCH).await;
            }
        }
    }

    async fn fetch<T: Row>(&self, table: &Table<T>, fetch: &Fetch) -> Result<()> {
        for &index in &fetch.watches {
            let Some(mut query) = table.rows().query(index).cloned() else {
                continue;
            };
            if !fetch.namespace.is_empty() {
                query = query.within(&fetch.namespace);
            }
            let fill_in = |object| table.rows().fill_in(index, &query.resource, object);
            let listed = timeout(FETCH_TIMEOUT, list_once(&self.client, &query, fill_in)).await;
            let listed = listed.unwrap_or_else(|late| Err(late.into()));
            listed.with_context(|| format!("cannot list {query}"))?;
        }
        Ok(())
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
        self.rows().state()
    }
}
