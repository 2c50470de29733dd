//! Lists and watches one set of objects, and keeps doing so through outages.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use ::kube::runtime::watcher::{self, Event, ListSemantic};
use ::kube::{Api, Client};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::client::{CONNECT_TIMEOUT, WATCH_TIMEOUT};
use super::health::Health;
use super::object::{Kind, Object};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Refusals are retried slowly, because roles seldom change and each refusal is written to the
/// cluster's audit log.
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether we probably lack the right to this watch, so that a refusal is not reported.
    pub expects_refusal: bool,
}

pub enum Change {
    Put(Box<Object>),
    Remove(Box<Object>),
    /// A full list has ended. Any object that it lacks was deleted while the watch was down.
    Listed(Listing),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Whether the API refused the request, because of RBAC or a bad selector. If not, this is an
    /// outage.
    pub refused: bool,
    pub cause: String,
}

/// The objects of one list, as hashes so that a relist of a large cluster takes little memory.
#[derive(Default)]
pub struct Listing {
    hasher: RandomState,
    seen: HashSet<u64>,
}

impl Listing {
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.seen.contains(&self.hasher.hash_one((namespace, name)))
    }

    fn insert(&mut self, namespace: &str, name: &str) {
        self.seen.insert(self.hasher.hash_one((namespace, name)));
    }
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            labels: None,
            fields: None,
            expects_refusal: false,
        }
    }

    pub fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    pub fn labelled(mut self, selector: Option<&str>) -> Self {
        self.labels = selector.map(str::to_owned);
        self
    }

    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        self.fields = Some(format!("{field}={value}"));
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.with_field("metadata.name", name)
    }

    fn config(&self) -> watcher::Config {
        let (list_semantic, page_size) = match self.kind {
            // List from the API server's cache and without pages, as kubelet does. Older servers
            // would scan all Pods in etcd to page one node's.
            Kind::Pod if self.fields.is_some() => (ListSemantic::Any, None),
            Kind::Pod => (ListSemantic::MostRecent, Some(100)),
            Kind::ConfigMap => (ListSemantic::MostRecent, Some(20)),
            // A larger page takes more of our memory, but each page makes etcd count all the keys
            // that remain.
            _ => (ListSemantic::MostRecent, Some(500)),
        };
        watcher::Config {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(WATCH_TIMEOUT.as_secs() as u32),
            list_semantic,
            page_size,
            ..watcher::Config::default()
        }
    }
}

/// Describes the query for logs, as in `pods (spec.nodeName=worker-1)`.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.kind.plural())?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        let mut selectors = self.labels.iter().chain(&self.fields);
        selectors.try_for_each(|selector| write!(f, " ({selector})"))
    }
}

pub async fn follow(client: Client, query: Query, mut report: Box<dyn FnMut(Change) + Send>) {
    let api: Api<Object> = match &query.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &query.kind),
        None => Api::all_with(client, &query.kind),
    };
    let watch = || watcher::watcher(api.clone(), query.config()).boxed();
    let mut events = watch();
    let mut health = Health::of(&query);
    let mut listing = None;
    // While the watch is failing, this is how long to pause after the next failure.
    let mut retry: Option<Duration> = None;
    loop {
        // A resumed watch sends nothing until an object changes. So if it has not failed again by
        // this timeout, it counts as recovered.
        let next = match retry {
            Some(_) if listing.is_none() => timeout(CONNECT_TIMEOUT * 2, events.next()).await,
            _ => Ok(events.next().await),
        };
        match next {
            Ok(None) => return,
            Ok(Some(Ok(Event::Init))) => {
                listing = Some(Listing::default());
                continue;
            }
            Ok(Some(Ok(Event::InitApply(object)))) => {
                if let Some(listing) = &mut listing {
                    listing.insert(object.namespace(), object.name());
                }
                report(Change::Put(object.into()));
                continue;
            }
            Ok(Some(Ok(Event::InitDone))) => {
                report(Change::Listed(listing.take().unwrap_or_default()));
            }
            Ok(Some(Ok(Event::Apply(object)))) => report(Change::Put(object.into())),
            Ok(Some(Ok(Event::Delete(object)))) => report(Change::Remove(object.into())),
            Ok(Some(Err(error))) if status(&error) == Some(410) && retry.is_none() => {
                // 410 Gone is routine: our resource version has expired, and the watcher lists
                // again.
                sleep(FIRST_RETRY).await;
                continue;
            }
            Ok(Some(Err(error))) => {
                let failure = Failure::of(&error);
                let pause = retry.unwrap_or(FIRST_RETRY);
                let longest = if failure.refused {
                    LONGEST_RETRY_WHEN_REFUSED
                } else {
                    LONGEST_RETRY
                };
                retry = Some(longest.min(pause * 2));
                // Start again with a list. After etcd is restored from a backup, the resource
                // version that we would resume from may not exist.
                if matches!(error, watcher::Error::WatchError(_)) {
                    events = watch();
                }
                health.fail(&failure);
                report(Change::Failed(failure));
                sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                continue;
            }
            Err(_quiet) => {}
        }
        if retry.take().is_some() {
            health.recover();
        }
    }
}

impl Failure {
    fn of(error: &watcher::Error) -> Self {
        let root_cause = || anyhow::Chain::new(error).last().map(ToString::to_string);
        let message = api_status(error).map(|status| status.message.clone());
        Self {
            refused: matches!(status(error), Some(400 | 403)),
            cause: message.or_else(root_cause).unwrap_or_default(),
        }
    }
}

fn status(error: &watcher::Error) -> Option<u16> {
    api_status(error).map(|status| status.code)
}

fn api_status(error: &watcher::Error) -> Option<&::kube::core::Status> {
    use ::kube::Error::Api;
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(Api(status))
        | WatchStartFailed(Api(status))
        | WatchFailed(Api(status))
        | WatchError(status) => Some(status),
        _ => None,
    }
}
