//! Which cached answers a change makes wrong.
//!
//! Dropping answers means walking the cache, and most changes in a large cluster concern names that
//! nobody on this node has asked for. Two fixed-size sets of hashed topics let those skip the walk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::subject::Subject;
use crate::config::Zones;
use crate::resolve::Invalidator;
use crate::wire::Name;

const WORDS: usize = (1 << u16::BITS) / 64;

#[derive(Clone, Copy)]
pub enum Topic {
    Everything,
    /// A Service or an address. A collision only drops an answer that was still right.
    Hashed(u16),
}

impl Topic {
    pub fn service(namespace: &str, name: &str) -> Self {
        Self::hashed((namespace, name))
    }

    pub fn address(ip: IpAddr) -> Self {
        Self::hashed(ip)
    }

    fn hashed(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self::Hashed(hasher.finish() as u16)
    }

    /// The word and bit that stand for the subject, if it can change without a Namespace changing.
    fn bit_of(subject: &Subject) -> Option<(usize, u64)> {
        match *subject {
            Subject::Service {
                namespace, name, ..
            } => Self::service(namespace, name).bit(),
            Subject::Pod { ip, .. } | Subject::Reverse(ip) => Self::address(ip).bit(),
            _ => None,
        }
    }

    fn bit(self) -> Option<(usize, u64)> {
        match self {
            Self::Everything => None,
            Self::Hashed(hash) => Some((usize::from(hash / 64), 1 << (hash % 64))),
        }
    }
}

/// Follows a store's changes for one server block, and drops that block's outdated answers.
pub struct Subscriber {
    topics: Arc<Mutex<Topics>>,
    /// Wakes the task that drops them. That runs on the DNS runtime, so no query ever waits for the
    /// watch's thread to release the cache.
    flushes: watch::Sender<()>,
}

struct Topics {
    maybe_cached: Vec<u64>,
    /// `None` while nothing cached is stale.
    stale: Option<Vec<u64>>,
    all_stale: bool,
}

impl Subscriber {
    pub fn new(zones: Zones, invalidator: Invalidator) -> Self {
        let topics = Arc::new(Mutex::new(Topics {
            // The cache may hold answers inherited from an earlier process.
            maybe_cached: vec![u64::MAX; WORDS],
            stale: None,
            all_stale: false,
        }));
        let (flushes, requests) = watch::channel(());
        tokio::spawn(flush_on_request(
            requests,
            topics.clone(),
            zones,
            invalidator,
        ));
        Self { topics, flushes }
    }

    /// Call it before reading the store.
    pub fn note_query(&self, subject: &Subject) {
        if let Some((word, bit)) = Topic::bit_of(subject) {
            self.topics.lock().maybe_cached[word] |= bit;
        }
    }

    /// Call it after changing the store.
    pub fn note_changes(&self, changed: &[Topic]) {
        let mut topics = self.topics.lock();
        for topic in changed {
            match topic.bit() {
                None => topics.all_stale = true,
                Some((word, bit)) if topics.maybe_cached[word] & bit != 0 => {
                    topics.maybe_cached[word] &= !bit;
                    topics.stale.get_or_insert_with(|| vec![0; WORDS])[word] |= bit;
                }
                Some(_) => {}
            }
        }
    }

    pub fn flush(&self) {
        self.flushes.send_replace(());
    }
}

/// Changes that come during a walk are gathered for the next. A last one follows the subscriber's
/// end, since the block that replaces it may keep its cache.
async fn flush_on_request(
    mut requests: watch::Receiver<()>,
    topics: Arc<Mutex<Topics>>,
    zones: Zones,
    invalidator: Invalidator,
) {
    let (zones, mut is_subscribed) = (Arc::new(zones), true);
    while is_subscribed {
        is_subscribed = requests.changed().await.is_ok();
        let (all, stale) = {
            let mut topics = topics.lock();
            (std::mem::take(&mut topics.all_stale), topics.stale.take())
        };
        let zones = zones.clone();
        if all {
            let is_ours = move |name: &Name| zones.contains(name.as_wire());
            invalidator.purge(is_ours).await;
        } else if let Some(stale) = stale {
            let is_stale = move |name: &Name| {
                let zone = zones.longest_match(name.as_wire());
                let bit = zone.and_then(|zone| Topic::bit_of(&Subject::of(name, zone)));
                bit.is_some_and(|(word, bit)| stale[word] & bit != 0)
            };
            invalidator.purge(is_stale).await;
        }
    }
}
