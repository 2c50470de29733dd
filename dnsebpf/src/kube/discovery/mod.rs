//! Finds the kinds of interest that the cluster has, and follows them as CRDs come and go.
//!
//! Discovery cannot be watched. So the names of CRDs are, and discovery is read when one of
//! interest changes. Without that watch it is polled.

mod document;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::document::Reader;
pub use self::document::{Interest, Offer};
use super::health::Health;
use super::limits::Allowance;
use super::object::Object;
use super::query::{Detail, Query};
use super::resource::Kind;
use super::table::{Table, WatchState, Watches};
use super::watch::response::{failure_of, is_refusal, retry_after};
use crate::essential;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A new CRD changes three times in as many milliseconds, and every node sees that at once.
const SPREAD: Duration = Duration::from_millis(200);
/// Discovery lags behind a CRD, so it is read again after this long, and after twice as long each
/// time that it still lacks one.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const PAUSE_WITHOUT_CRDS: Duration = Duration::from_secs(10);
/// Only for a kind that is no CRD.
const PAUSE_WITH_CRDS: Duration = Duration::from_secs(600);

/// The version of each CRD of interest, by its name.
type Crds = BTreeMap<String, String>;

pub struct Discovery {
    crds: Table<String>,
    found: Arc<Mutex<Found>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub state: WatchState,
    pub offers: Vec<Offer>,
    /// Whether a CRD has come since the last read, and discovery now fails.
    pub misses_a_crd: bool,
    /// Whether CRDs were not being followed at the last read. `offers` may then be ahead of them.
    is_polled: bool,
}

impl Found {
    fn has(&self, name: &str) -> bool {
        self.offers.iter().any(|offer| offer.name() == name)
    }
}

impl Discovery {
    pub fn start(watches: &Watches, interest: Interest) -> Self {
        let of_crds = Watches {
            changed: Arc::default(),
            ..watches.clone()
        };
        let query = Query::all(Kind::CustomResourceDefinition);
        let crds = of_crds.table(
            query.reading(Detail::Metadata).optional(),
            Allowance::for_small_watch("New kinds of policy are found by polling."),
            move |crd: Object| {
                let (plural, group) = crd.name().split_once('.')?;
                (interest.is_kind)(group, plural).then_some(())?;
                crd.metadata.resource_version
            },
        );
        let found = Arc::new(Mutex::new(Found {
            state: WatchState::Unknown,
            offers: Vec::new(),
            misses_a_crd: false,
            is_polled: false,
        }));
        let follower = Follower {
            reader: Reader::new(watches.client.clone(), interest),
            health: Health::new("API discovery", "discovery", watches.expect_refusals),
            crds: crds.clone(),
            crds_changed: of_crds.changed,
            crds_at_last_read: BTreeSet::new(),
            found: found.clone(),
            changed: watches.changed.clone(),
        };
        essential::spawn("API discovery", follower.run());
        Self { crds, found }
    }

    pub fn found(&self) -> Found {
        self.found.lock().clone()
    }

    /// Whether discovery or the list of CRDs awaits its first reply.
    pub fn is_pending(&self) -> bool {
        self.found.lock().state.min(self.crds.state()) == WatchState::Unknown
    }

    /// Whether there is a CRD of this name. `None` if CRDs cannot be read.
    pub fn has_crd(&self, name: &str) -> Option<bool> {
        let is_polled = self.found.lock().is_polled;
        let rows = self.crds.rows();
        let is_known = rows.state() == WatchState::Listed
            && (rows.is_following() || !is_polled)
            && rows.is_wholly_complete()
            && rows.missing_rights().is_empty();
        is_known.then(|| rows.get("", name).is_some())
    }

    pub fn missing_rights(&self) -> Vec<String> {
        let mut missing = self.crds.rows().missing_rights();
        if self.found.lock().state == WatchState::Refused {
            missing.push("get /apis and /apis/*".into());
        }
        missing
    }
}

struct Follower {
    reader: Reader,
    health: Health,
    crds: Table<String>,
    crds_changed: Arc<Notify>,
    crds_at_last_read: BTreeSet<String>,
    found: Arc<Mutex<Found>>,
    changed: Arc<Notify>,
}

impl Follower {
    async fn run(mut self) {
        let (mut pause, mut has_crd_changed) = (FIRST_PAUSE, false);
        loop {
            let crds = self.crds();
            let outcome = self.read(crds.as_ref()).await;
            let longest = match (&crds, &outcome) {
                (Some(_), Ok(_)) => PAUSE_WITH_CRDS,
                (_, Err(error)) if is_refusal(error) => PAUSE_WITH_CRDS,
                (_, Err(_)) => LONGEST_RETRY,
                (None, Ok(_)) => PAUSE_WITHOUT_CRDS,
            };
            let wait = match &outcome {
                Ok(true) if !has_crd_changed => longest,
                _ => pause.min(longest),
            };
            pause = wait * 2;
            if let Err(error) = &outcome {
                sleep(retry_after(error).min(PAUSE_WITH_CRDS)).await;
            }
            let due = Instant::now() + wait.mul_f64(rand::random_range(0.5..1.0));
            has_crd_changed = tokio::select! {
                () = sleep_until(due) => false,
                () = self.wait_for_other_crds(&crds) => true,
            };
            if has_crd_changed {
                pause = FIRST_PAUSE;
                sleep(SPREAD.mul_f64(rand::random())).await;
            }
        }
    }

    /// `None` unless their changes are being followed.
    fn crds(&self) -> Option<Crds> {
        let rows = self.crds.rows();
        let crds = rows
            .entries()
            .map(|(id, v)| (id.name.to_owned(), v.clone()));
        (rows.is_following() && rows.is_wholly_complete()).then(|| crds.collect())
    }

    async fn wait_for_other_crds(&self, known: &Option<Crds>) {
        while self.crds() == *known {
            self.crds_changed.notified().await;
            self.changed.notify_one();
        }
    }

    /// Returns whether discovery has every CRD.
    async fn read(&mut self, crds: Option<&Crds>) -> anyhow::Result<bool> {
        let names = || crds.into_iter().flat_map(Crds::keys);
        let groups: Vec<_> = names().filter_map(|n| Some(n.split_once('.')?.1)).collect();
        let held =
            BTreeSet::from_iter(self.crds.rows().entries().map(|(id, _)| id.name.to_owned()));
        let read = timeout(READ_TIMEOUT, self.reader.read(&groups)).await;
        let read = read.unwrap_or_else(|late| Err(late.into()));
        let mut found = self.found.lock();
        let earlier = found.clone();
        let outcome = match read {
            Ok(offers) => {
                self.health.recover();
                found.state = WatchState::Listed;
                found.offers = offers.unwrap_or_else(|| earlier.offers.clone());
                (found.misses_a_crd, found.is_polled) = (false, crds.is_none());
                self.crds_at_last_read = held;
                Ok(names().all(|name| found.has(name)))
            }
            Err(error) => {
                let failure = failure_of(&error);
                self.health.fail(&failure);
                let mut new = held.difference(&self.crds_at_last_read);
                found.misses_a_crd = new.any(|name| !earlier.has(name));
                if failure.refused {
                    found.state = found.state.max(WatchState::Refused);
                }
                Err(error)
            }
        };
        if *found != earlier {
            self.changed.notify_one();
        }
        outcome
    }
}
