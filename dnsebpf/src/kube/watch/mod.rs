//! Lists and watches one set of objects, and keeps doing so through outages.
//!
//! The `kube` crate's watcher is not used, because it holds each page of a list whole.
//!
//! The API accepts a watch from a version that it has not reached, as after etcd is restored from a
//! snapshot, and then sends nothing. So a watch that did not end as usual resumes only after its
//! version has been compared with the store's. The store may also have passed that version again
//! by then, with other contents. Only a list shows that, so one follows each outage, at leisure.

pub mod response;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ::kube::Client;
use ::kube::client::Body;
use ::kube::core::WatchEvent;
use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::info;

use self::response::{
    ApiError, Items, failure_of, is_busy, is_gone, is_refusal, retry_after, send,
};
use super::client::{CONNECT_TIMEOUT, WATCH_TIMEOUT};
use super::health::{Failure, Health};
use super::object::Object;
use super::query::{Detail, Query};
use super::relist;
use super::split::{Item, Splitter};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Refusals are retried slowly, because roles seldom change and each refusal is written to the
/// cluster's audit log. This also bounds `Retry-After`.
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(300);
/// A watch that ends sooner than this does not reset the pause between attempts.
const STEADY_WATCH: Duration = Duration::from_secs(10);
/// A watch works once it has given an event, or lasted this long.
const WORKING_WATCH: Duration = Duration::from_secs(1);
/// When this many have ended since a watch last worked, lists take their place.
const MAX_ENDED_WATCHES: u32 = 3;
const LONGEST_PAUSE_BETWEEN_LISTS: Duration = Duration::from_secs(30);
/// No restore is this quick, so a shorter outage needs no list.
const SHORTEST_RESTORE: Duration = Duration::from_secs(2);

thread_local! {
    /// Rights are granted together, and with only some of them pods are left to the CNI. So a watch
    /// that is no longer refused has the other refused ones try again. All run on one thread.
    static RIGHT_GRANTED: Arc<Notify> = Arc::default();
}

pub enum Change {
    /// Every object follows, and then [`Self::ListEnded`], unless the list fails.
    ListStarted,
    Put(Box<Object>),
    /// An object exists, but is too large to read. Only the start of its metadata can be relied on.
    TooLarge(Box<Object>),
    Remove(Box<Object>),
    /// Any object that the list lacked was deleted while the watch was down.
    ListEnded,
    /// Changes are being followed, until [`Self::Failed`]. The last list was asked for at this time.
    Following(std::time::Instant),
    Failed(Failure),
}

struct Watcher {
    client: Client,
    query: Query,
    report: Box<dyn FnMut(Change) + Send>,
    health: Health,
    /// The resource version to watch from. `None` if a list must come first.
    version: Option<String>,
    /// Whether the store may have been restored to an earlier version.
    must_check_version: bool,
    /// The token of the page at which a list was interrupted.
    next_page: Option<String>,
    listed_at: Instant,
    objects_listed: usize,
    relist_at: Option<Instant>,
    outage_since: Option<Instant>,
    /// How many watches have ended since one last worked.
    ended_watches: u32,
    next_pause: Duration,
    /// Whether it is failing because of a refusal.
    is_refused: bool,
}

pub async fn follow(
    client: Client,
    query: Query,
    mut relists: relist::Requests,
    report: Box<dyn FnMut(Change) + Send>,
) {
    let mut watcher = Watcher {
        health: Health::of(&query),
        client,
        query,
        report,
        version: None,
        must_check_version: false,
        next_page: None,
        listed_at: Instant::now(),
        objects_listed: 0,
        relist_at: None,
        outage_since: None,
        ended_watches: 0,
        next_pause: FIRST_RETRY,
        is_refused: false,
    };
    let right_granted = RIGHT_GRANTED.with(Arc::clone);
    loop {
        let outcome = match watcher.version.clone() {
            None => watcher.list(&mut relists).await.map(|()| Next::AtOnce),
            Some(version) => watcher.watch(&version, &mut relists).await,
        };
        if !matches!(outcome, Ok(Next::AtOnce)) {
            let pause = watcher.note_setback(outcome.err());
            if watcher.is_refused {
                let _ = timeout(pause, right_granted.notified()).await;
            } else {
                sleep(pause).await;
            }
        }
    }
}

/// Lists the objects once. Those that are too large to read are left out.
pub async fn list_once(client: &Client, query: &Query, mut put: impl FnMut(Object)) -> Result<()> {
    let mut token = None;
    loop {
        let mut items = Items::new(send(client, query.list(token)?).await?, Splitter::of_list());
        while let Some(item) = items.next().await? {
            if !item.is_truncated {
                put(*parse_object(&item, query.detail)?);
            }
        }
        let metadata = items.into_metadata().await?;
        token = metadata.continue_.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(());
        }
    }
}

enum Next {
    AtOnce,
    AfterPause,
}

/// `due` outlives the future, so that a watch that is renewed does not put the list off.
async fn wait_for_relist(requests: &mut relist::Requests, due: &mut Option<Instant>) {
    loop {
        tokio::select! {
            Ok(()) = requests.changed() => bring_forward(due, *requests.borrow()),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => return,
            else => std::future::pending().await,
        }
    }
}

fn bring_forward(due: &mut Option<Instant>, wait: Duration) {
    let wanted = Instant::now() + wait;
    *due = Some(due.map_or(wanted, |due| due.min(wanted)));
}

impl Watcher {
    async fn list(&mut self, relists: &mut relist::Requests) -> Result<()> {
        if self.next_page.is_none() {
            relists.mark_unchanged();
            (self.listed_at, self.objects_listed) = (Instant::now(), 0);
        }
        loop {
            let token = self.next_page.take();
            let sent = send(&self.client, self.query.list(token.clone())?).await;
            // A long list from a busy server might never end, if it started anew each time.
            if sent.as_ref().is_err_and(is_busy) {
                self.next_page.clone_from(&token);
            }
            let mut items = Items::new(sent?, Splitter::of_list());
            if token.is_none() {
                (self.report)(Change::ListStarted);
            }
            while let Some(item) = items.next().await? {
                let object = parse_object(&item, self.query.detail)?;
                (self.report)(put(object, item)?);
                self.objects_listed += 1;
            }
            let metadata = items.into_metadata().await?;
            self.next_page = metadata.continue_.filter(|token| !token.is_empty());
            if self.next_page.is_none() {
                let version = metadata.resource_version.filter(|v| !v.is_empty());
                self.version = Some(version.context("the list has no resource version")?);
                (self.relist_at, self.outage_since) = (None, None);
                self.must_check_version = false;
                if std::mem::take(&mut self.is_refused) {
                    RIGHT_GRANTED.with(|granted| granted.notify_waiters());
                }
                (self.report)(Change::ListEnded);
                (self.report)(Change::Following(self.listed_at.into_std()));
                return Ok(());
            }
        }
    }

    async fn watch(&mut self, version: &str, relists: &mut relist::Requests) -> Result<Next> {
        if self.must_check_version && !self.store_has_reached(version).await? {
            self.version = None;
            return Ok(Next::AtOnce);
        }
        self.must_check_version = true;
        let started = Instant::now();
        let body = send(&self.client, self.query.watch(version)?).await?;
        let outage = self.outage_since.take().map(|since| since.elapsed());
        if outage.is_some_and(|outage| outage >= SHORTEST_RESTORE) {
            let wait = relist::wait_after_outage(self.objects_listed);
            bring_forward(&mut self.relist_at, wait);
        }
        let mut relist_at = self.relist_at;
        let outcome = tokio::select! {
            outcome = self.read_events(body, started) => Some(outcome),
            () = wait_for_relist(relists, &mut relist_at) => None,
        };
        self.relist_at = relist_at;
        let is_steady = started.elapsed() >= STEADY_WATCH;
        if is_steady {
            self.next_pause = FIRST_RETRY;
        }
        let Some(outcome) = outcome else {
            self.version = None;
            return Ok(Next::AtOnce);
        };
        // An expired version is counted where it is handled.
        if !outcome.as_ref().is_err_and(|e| is_busy(e) || is_gone(e)) {
            self.ended_watches = self.ended_watches.saturating_add(1);
        }
        outcome?;
        Ok(if is_steady {
            Next::AtOnce
        } else {
            Next::AfterPause
        })
    }

    /// Returns false also if we may not ask. A list then settles it.
    async fn store_has_reached(&mut self, version: &str) -> Result<bool> {
        let body = match send(&self.client, self.query.current_version()?).await {
            Err(error) if is_refusal(&error) => return Ok(false),
            sent => sent?,
        };
        let metadata = Items::new(body, Splitter::of_list())
            .into_metadata()
            .await?;
        let current = metadata.resource_version.unwrap_or_default();
        Ok(!self.has_gone_back(version, &current))
    }

    /// Versions that are not numbers cannot be compared.
    fn has_gone_back(&self, from: &str, to: &str) -> bool {
        let numbers = from.parse::<u128>().ok().zip(to.parse::<u128>().ok());
        let has_gone_back = numbers.is_some_and(|(from, to)| to < from);
        if has_gone_back {
            info!(
                "listing {} again: the API went back from version {from} to {to}",
                self.query
            );
        }
        has_gone_back
    }

    async fn read_events(&mut self, body: Body, started: Instant) -> Result<()> {
        if self.ended_watches < MAX_ENDED_WATCHES {
            self.recover();
        }
        let mut events = Items::new(body, Splitter::of_watch());
        let overdue = started + WATCH_TIMEOUT + CONNECT_TIMEOUT;
        let (mut deadline, mut has_had_event) = (started + WORKING_WATCH, false);
        while self.version.is_some() {
            match timeout_at(deadline, events.next()).await {
                Ok(Ok(Some(event))) => {
                    self.apply(event)?;
                    has_had_event = true;
                }
                Err(_) if deadline < overdue => {}
                Ok(Ok(None)) => {
                    // Even an idle watch gets bookmarks, unless it is ahead of the store.
                    let has_run_its_term = started.elapsed() >= WATCH_TIMEOUT;
                    self.must_check_version = !(has_had_event && has_run_its_term);
                    break;
                }
                // A broken connection is no failure. If the API is down, the next request fails.
                Ok(Err(_)) | Err(_) => break,
            }
            if deadline < overdue {
                (deadline, self.ended_watches) = (overdue, 0);
                self.recover();
            }
        }
        Ok(())
    }

    /// An error leaves no version, so a list comes next. The same event would come again otherwise.
    fn apply(&mut self, event: Item) -> Result<()> {
        let previous = self.version.take().unwrap_or_default();
        let (version, change) = match parse_event(&event, self.query.detail)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (
                object.metadata.resource_version.clone(),
                Some(put(object, event)?),
            ),
            WatchEvent::Deleted(object) => (
                object.metadata.resource_version.clone(),
                Some(Change::Remove(object)),
            ),
            WatchEvent::Bookmark(bookmark) => (Some(bookmark.metadata.resource_version), None),
            WatchEvent::Error(status) => {
                let error = ApiError::of(*status).into();
                self.version = is_busy(&error).then_some(previous);
                return Err(error);
            }
        };
        if let Some(change) = change {
            (self.report)(change);
        }
        let version = version.filter(|version| !version.is_empty());
        let version = version.context("an event has no resource version")?;
        if !self.has_gone_back(&previous, &version) {
            self.version = Some(version);
        }
        Ok(())
    }

    fn recover(&mut self) {
        self.health.recover();
        self.is_refused = false;
        (self.report)(Change::Following(self.listed_at.into_std()));
    }

    /// Takes a failure, or with `None` a watch that ended early. Returns how long to pause.
    fn note_setback(&mut self, mut error: Option<anyhow::Error>) -> Duration {
        // This is routine: our resource version has expired.
        if error.take_if(|error| is_gone(error)).is_some() {
            self.version = None;
            self.ended_watches = self.ended_watches.saturating_add(1);
        }
        let (mut asked_for, mut longest) = (Duration::ZERO, LONGEST_RETRY);
        if self.ended_watches >= MAX_ENDED_WATCHES {
            (self.version, longest) = (None, LONGEST_PAUSE_BETWEEN_LISTS);
            error.get_or_insert_with(|| anyhow!("each watch ends or expires at once"));
        }
        if let Some(error) = error {
            asked_for = retry_after(&error).min(LONGEST_RETRY_WHEN_REFUSED);
            if !is_busy(&error) {
                self.outage_since.get_or_insert_with(Instant::now);
            }
            let failure = failure_of(&error);
            self.is_refused = failure.refused;
            if failure.refused {
                longest = LONGEST_RETRY_WHEN_REFUSED;
            }
            self.health.fail(&failure);
            (self.report)(Change::Failed(failure));
        }
        let pause = self.next_pause.min(longest);
        self.next_pause = pause * 2;
        // The random part comes on top, or all nodes would return to a busy server together.
        asked_for + pause.mul_f64(rand::random_range(0.5..1.0))
    }
}

fn parse_object(item: &Item, detail: Detail) -> Result<Box<Object>> {
    Ok(match detail {
        Detail::Fields => serde_json::from_slice(&item.json)?,
        Detail::Metadata | Detail::Whole => {
            Object::whole(serde_json::from_slice(&item.json)?)?.into()
        }
    })
}

fn parse_event(event: &Item, detail: Detail) -> Result<WatchEvent<Box<Object>>> {
    if detail == Detail::Fields {
        return Ok(serde_json::from_slice(&event.json)?);
    }
    let whole = |json| Object::whole(json).map(Box::new);
    Ok(match serde_json::from_slice(&event.json)? {
        WatchEvent::Added(json) => WatchEvent::Added(whole(json)?),
        WatchEvent::Modified(json) => WatchEvent::Modified(whole(json)?),
        WatchEvent::Deleted(json) => WatchEvent::Deleted(whole(json)?),
        WatchEvent::Bookmark(bookmark) => WatchEvent::Bookmark(bookmark),
        WatchEvent::Error(status) => WatchEvent::Error(status),
    })
}

fn put(object: Box<Object>, item: Item) -> Result<Change> {
    ensure!(!object.name().is_empty(), "an object has no name");
    Ok(if item.is_truncated {
        Change::TooLarge(object)
    } else {
        Change::Put(object)
    })
}
