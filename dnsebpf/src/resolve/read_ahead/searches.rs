//! What one client's queries and their answers show of its searches, and which names it will ask next.
//!
//! A search is one *stem* under each domain of the search list in turn: `db.prod` under
//! `default.svc.cluster.local`, then under `svc.cluster.local`, and so on. Nothing here does I/O.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use tokio::time::Instant;

use super::search_list::{DomainId, DomainSet, SearchList};
use crate::config::Zone;
use crate::wire::{Name, ResponseCode};

/// A resolver sends its next name at once, but a pod at its CPU limit can stand still for a period.
const STEP_WINDOW: Duration = Duration::from_millis(250);
/// How many of a client's searches can be followed at a time.
const MAX_DENIALS: usize = 8;
/// Once this many new stems in a row were found under a domain, the next is expected there too.
const FOUND_IN_A_ROW: u8 = 8;
/// An upstream that refuses or fails may be overloaded, so a failed fetch stops others for this long.
const FAILURE_PAUSE: Duration = Duration::from_secs(5);

/// What an answer means to a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::resolve) enum Finding {
    Records,
    /// The name exists, so a search for another type is likely to end here.
    NoData,
    NoName,
}

impl Finding {
    /// `None` for a failure.
    pub fn of(rcode: ResponseCode, answer_records: u16) -> Option<Self> {
        match (rcode, answer_records) {
            (ResponseCode::NoError, 0) => Some(Self::NoData),
            (ResponseCode::NoError, _) => Some(Self::Records),
            (ResponseCode::NXDomain, _) => Some(Self::NoName),
            _ => None,
        }
    }
}

/// A name that the client is expected to ask.
#[derive(Debug)]
pub(super) struct Prediction {
    pub name: Name,
    /// The client itself has sent it, in a search that ended there or later. No other name may
    /// leave the cluster.
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Default)]
struct Search {
    /// The domains under which the client itself has sent the stem.
    sent: DomainSet,
    /// Where the stem was last found.
    end: Option<DomainId>,
}

pub(super) struct Searches {
    list: SearchList,
    /// The names that the client was just denied, oldest first.
    denials: VecDeque<(Name, Instant)>,
    /// By a keyed hash of the stem, which takes less room than the stem.
    by_stem: LruCache<u64, Search>,
    hasher: RandomState,
    /// For each domain, how many new stems in a row were found under it.
    found_in_a_row: [u8; u32::BITS as usize],
    failed_at: Option<Instant>,
}

impl Searches {
    pub fn new(capacity: NonZeroUsize) -> Self {
        let mut searches = Self {
            list: SearchList::default(),
            denials: VecDeque::new(),
            // This allocates nothing until it is used.
            by_stem: LruCache::unbounded(),
            hasher: RandomState::new(),
            found_in_a_row: Default::default(),
            failed_at: None,
        };
        searches.resize(capacity);
        searches
    }

    /// Sets how many stems are remembered.
    pub fn resize(&mut self, capacity: NonZeroUsize) {
        self.by_stem.resize(capacity);
    }

    fn search(&mut self, stem: &[u8]) -> Option<&mut Search> {
        self.by_stem.get_mut(&self.hasher.hash_one(stem))
    }

    fn begin(&mut self, stem: &[u8]) -> &mut Search {
        (self.by_stem).get_or_insert_mut(self.hasher.hash_one(stem), Search::default)
    }

    /// Learns from a query of the client's own. Returns whether it may be a step of a search.
    pub fn note_query(&mut self, name: &Name, cluster: &Zone, now: Instant) -> bool {
        self.denials.retain(|(_, at)| now - *at < STEP_WINDOW);
        self.learn_step(name, cluster);
        let splits = self.list.splits(name);
        if splits.iter().any(|(stem, _)| self.search(stem).is_some()) {
            return true;
        }
        let is_in_cluster = cluster.contains(name.as_wire());
        let first = splits.first().filter(|_| is_in_cluster);
        first.map(|(stem, _)| self.begin(stem)).is_some()
    }

    /// A name that starts like one that was just denied is taken for the same search's next step.
    fn learn_step(&mut self, name: &Name, cluster: &Zone) -> Option<()> {
        let others = self.denials.iter().filter(|(denied, _)| denied != name);
        let shared = others.map(|(denied, _)| (shared_stem_len(denied, name), denied));
        let len = shared
            .clone()
            .map(|(len, _)| len)
            .max()
            .filter(|&len| len > 0)?;
        let domain_of = |name: &Name| Name::from_wire(&name.as_wire()[len..]).ok();
        let mut latest_first = shared.rev().filter(|&(shared, _)| shared == len);
        let [from, to] = latest_first.find_map(|(_, denied)| {
            (self.list).learn(domain_of(denied)?, domain_of(name)?, cluster)
        })?;

        let stem = &name.as_wire()[..len];
        let mut search = *self.begin(stem);
        search.sent.insert(from);
        search.sent.insert(to);
        search.end.take_if(|end| self.list.outranks(*end, to));
        *self.begin(stem) = search;
        Some(())
    }

    /// Learns from a reply to the client.
    pub fn note_reply(&mut self, name: &Name, finding: Finding, now: Instant) {
        self.note_finding(name, finding);
        if finding == Finding::Records {
            // The search is over, so a further query for the stem starts another.
            for (stem, _) in self.list.splits(name) {
                (self.denials).retain(|(denied, _)| !denied.as_wire().starts_with(stem));
            }
            return;
        }
        // glibc goes on after NODATA, but most of those are a found name's AAAA.
        let is_mid_search = (self.denials.iter()).any(|(it, _)| shared_stem_len(it, name) > 0);
        if finding == Finding::NoName || is_mid_search {
            self.denials.retain(|(denied, _)| denied != name);
            if self.denials.len() == MAX_DENIALS {
                self.denials.pop_front();
            }
            self.denials.push_back((name.clone(), now));
        }
    }

    /// Learns where searches end, from any answer.
    pub fn note_finding(&mut self, name: &Name, finding: Finding) {
        for (stem, domain) in self.list.splits(name) {
            let Some(search) = self.by_stem.peek_mut(&self.hasher.hash_one(stem)) else {
                continue;
            };
            let found_in_a_row = &mut self.found_in_a_row[domain.index()];
            match (finding, search.end) {
                (Finding::NoName, None) => *found_in_a_row = 0,
                (Finding::NoName, Some(end)) if end == domain => search.end = None,
                (Finding::Records | Finding::NoData, None) => {
                    *found_in_a_row = found_in_a_row.saturating_add(1);
                    search.end = Some(domain);
                }
                (Finding::Records, Some(end)) if !self.list.outranks(end, domain) => {
                    search.end = Some(domain);
                }
                _ => {}
            }
        }
    }

    pub fn note_failure(&mut self, now: Instant) {
        self.failed_at = Some(now);
    }

    pub fn has_lately_failed(&self, now: Instant) -> bool {
        self.failed_at.is_some_and(|at| now - at < FAILURE_PAUSE)
    }

    /// The names that may follow `name` in a search, in their order.
    pub fn predict(&self, name: &Name) -> Vec<Prediction> {
        let mut predictions = Vec::new();
        for (stem, domain) in self.list.splits(name) {
            let Some(&Search { sent, end }) = self.by_stem.peek(&self.hasher.hash_one(stem)) else {
                continue;
            };
            if end.is_none() && self.found_in_a_row[domain.index()] >= FOUND_IN_A_ROW {
                continue;
            }
            for next in self.list.after(domain) {
                let is_past_end = end.is_some_and(|end| self.list.outranks(end, next));
                let is_on_the_way =
                    end.is_some_and(|end| next == end || self.list.is_before(next, end));
                if !is_past_end && let Some(name) = self.list.join(stem, next) {
                    let is_repeat = is_on_the_way && sent.contains(next);
                    predictions.push(Prediction { name, is_repeat });
                }
            }
        }
        predictions
    }
}

/// The length in wire form of the labels that both names start with.
fn shared_stem_len(one: &Name, other: &Name) -> usize {
    let pairs = one.labels().zip(other.labels());
    let shared = pairs.take_while(|(one, other)| one == other);
    shared.map(|(label, _)| 1 + label.len()).sum()
}
