//! Lists and watches one set of objects, and keeps doing so through outages.
//!
//! The `kube` crate's watcher is not used, because it holds each page of a list whole.

use std::time::Duration;

use ::kube::Client;
use ::kube::client::Body;
use ::kube::core::{ListMeta, Status, WatchEvent};
use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Limited};
use hyper::header::RETRY_AFTER;
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::health::{Failure, Health};
use super::object::Object;
use super::query::Query;
use super::relist;
use super::split::{Item, Splitter};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Refusals are retried slowly, because roles seldom change and each refusal is written to the
/// cluster's audit log.
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(300);
/// A watch that ends sooner than this does not reset the pause between attempts.
const STEADY_WATCH: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 16 << 10;
const GONE: u16 = 410;

pub enum Change {
    /// Every object follows, and then [`Self::ListEnded`], unless the list fails.
    ListStarted,
    Put(Box<Object>),
    /// An object exists, but is too large to read. Only the start of its metadata can be relied on.
    TooLarge(Box<Object>),
    Remove(Box<Object>),
    /// Any object that the list lacked was deleted while the watch was down.
    ListEnded,
    Failed(Failure),
}

/// What the API said in place of a list or an event.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ApiError {
    code: u16,
    message: String,
    retry_after: Duration,
}

struct Watcher {
    client: Client,
    query: Query,
    report: Box<dyn FnMut(Change) + Send>,
    health: Health,
    /// The resource version to watch from. `None` if a list must come first.
    version: Option<String>,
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
    };
    let mut next_pause = FIRST_RETRY;
    let mut relist_at = None;
    loop {
        let outcome = match watcher.version.clone() {
            None => {
                relists.mark_unchanged();
                relist_at = None;
                match watcher.list().await {
                    Ok(()) => continue,
                    failed => failed,
                }
            }
            Some(version) => {
                let started = Instant::now();
                let outcome = tokio::select! {
                    outcome = watcher.watch(&version) => outcome,
                    () = wait_for_relist(&mut relists, &mut relist_at) => {
                        watcher.version = None;
                        continue;
                    }
                };
                if started.elapsed() >= STEADY_WATCH {
                    next_pause = FIRST_RETRY;
                    if outcome.is_ok() {
                        continue;
                    }
                }
                outcome
            }
        };
        let (mut shortest, mut longest) = (Duration::ZERO, LONGEST_RETRY);
        if let Err(error) = outcome {
            let from_api = error.downcast_ref::<ApiError>();
            shortest = from_api.map_or(shortest, |error| error.retry_after);
            let code = from_api.map(|error| error.code);
            if code == Some(GONE) {
                // This is routine: our resource version has expired.
                watcher.version = None;
            } else {
                let failure = Failure {
                    refused: matches!(code, Some(400 | 403)),
                    cause: error.root_cause().to_string(),
                };
                if failure.refused {
                    longest = LONGEST_RETRY_WHEN_REFUSED;
                }
                watcher.health.fail(&failure);
                (watcher.report)(Change::Failed(failure));
            }
        }
        let pause = next_pause.min(longest);
        next_pause = pause * 2;
        sleep(pause.mul_f64(rand::random_range(0.5..1.0)).max(shortest)).await;
    }
}

/// `due` outlives the future, so that a watch that is renewed does not put the list off.
async fn wait_for_relist(requests: &mut relist::Requests, due: &mut Option<Instant>) {
    if due.is_none() && requests.changed().await.is_ok() {
        *due = Some(Instant::now() + *requests.borrow());
    }
    match *due {
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}

impl Watcher {
    async fn list(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        let mut body = send(&self.client, self.query.list(None)?).await?;
        (self.report)(Change::ListStarted);
        loop {
            let mut items = Items::new(body, Splitter::of_list());
            while let Some(item) = items.next().await? {
                let object = serde_json::from_slice(&item.json)?;
                (self.report)(put(object, item)?);
            }
            let Envelope { metadata } = serde_json::from_slice(items.splitter.envelope())?;
            let Some(token) = metadata.continue_.filter(|token| !token.is_empty()) else {
                let version = metadata.resource_version.filter(|v| !v.is_empty());
                self.version = Some(version.context("the list has no resource version")?);
                (self.report)(Change::ListEnded);
                return Ok(());
            };
            body = send(&self.client, self.query.list(Some(token))?).await?;
        }
    }

    async fn watch(&mut self, version: &str) -> Result<()> {
        let body = send(&self.client, self.query.watch(version)?).await?;
        self.health.recover();
        let mut events = Items::new(body, Splitter::of_watch());
        // A broken connection ends the watch like a timeout. If the API is down, the next one fails.
        while let Ok(Some(event)) = events.next().await {
            // An error here leaves no version, so a list comes next. The same event would come
            // again otherwise, and after etcd is restored from a backup the version may not exist.
            self.version = None;
            self.version = self.apply(event)?.filter(|version| !version.is_empty());
            ensure!(self.version.is_some(), "an event has no resource version");
        }
        Ok(())
    }

    /// Returns the event's resource version.
    fn apply(&mut self, event: Item) -> Result<Option<String>> {
        let (version, change);
        match serde_json::from_slice::<WatchEvent<Box<Object>>>(&event.json)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                version = object.metadata.resource_version.clone();
                change = put(object, event)?;
            }
            WatchEvent::Deleted(object) => {
                version = object.metadata.resource_version.clone();
                change = Change::Remove(object);
            }
            WatchEvent::Bookmark(bookmark) => return Ok(Some(bookmark.metadata.resource_version)),
            WatchEvent::Error(status) => anyhow::bail!(ApiError {
                code: status.code,
                message: status.message,
                retry_after: Duration::ZERO,
            }),
        }
        (self.report)(change);
        Ok(version)
    }
}

fn put(object: Box<Object>, item: Item) -> Result<Change> {
    ensure!(!object.name().is_empty(), "an object has no name");
    Ok(if item.is_truncated {
        Change::TooLarge(object)
    } else {
        Change::Put(object)
    })
}

async fn send(client: &Client, request: hyper::Request<Vec<u8>>) -> Result<Body> {
    let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body = Limited::new(body, MAX_ERROR_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let message = serde_json::from_slice(&body).map(|status: Status| status.message);
    let message = message.ok().filter(|message| !message.is_empty());
    let seconds = head.headers.get(RETRY_AFTER);
    let seconds = seconds.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    anyhow::bail!(ApiError {
        code: head.status.as_u16(),
        message: message.unwrap_or_else(|| head.status.to_string()),
        retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_WHEN_REFUSED),
    })
}

/// The items of one response.
struct Items {
    body: Body,
    unread: Bytes,
    splitter: Splitter,
}

impl Items {
    fn new(body: Body, splitter: Splitter) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            splitter,
        }
    }

    async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            let mut rest = &self.unread[..];
            let item = self.splitter.next_item(&mut rest)?;
            self.unread.advance(self.unread.len() - rest.len());
            if item.is_some() {
                return Ok(item);
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            self.unread = frame?.into_data().unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests;
