//! The bounded table of the questions that have been seen.

use std::collections::HashMap;

use tokio::time::Instant;

use super::Key;
use super::cache_model::CacheModel;
use super::comparison::Comparison;
use crate::dataplane::Asker;
use crate::wire::Answer;

pub(super) struct Question {
    pub queries: u64,
    /// The latest client, and when it asked. The address that it asked stays the first client's.
    pub asker: Asker,
    pub asked_at: Instant,
    pub cache: CacheModel,
    /// Whether a directive answers it with no upstream.
    pub is_local: bool,
    /// What its answer depends on in the configuration. See `config::Block::origin`.
    pub origin: u64,
    pub comparison: Comparison,
    pub schedule: Schedule,
    /// The latest query's port and ID, if its reply can be compared with ours.
    pub awaited: Option<(u16, u16)>,
    /// The latest such reply since the last round.
    pub reply: Option<Answer>,
    pub is_compared: bool,
    pub has_difference: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Schedule {
    New,
    Due(Instant),
    Running,
}

impl Question {
    pub fn new(asker: Asker, origin: u64, now: Instant) -> Self {
        Self {
            queries: 0,
            asker,
            asked_at: now,
            cache: CacheModel::new(now),
            is_local: false,
            origin,
            comparison: Comparison::default(),
            schedule: Schedule::New,
            awaited: None,
            reply: None,
            is_compared: false,
            has_difference: false,
        }
    }

    pub fn is_notable(&self) -> bool {
        self.has_difference || self.comparison.is_under_way()
    }
}

pub(super) struct Questions {
    pub table: HashMap<Key, Box<Question>>,
    capacity: usize,
    /// How many were dropped whose answer the cache would still have held.
    pub forgotten: u64,
}

impl Questions {
    /// With a long name and a reply, one takes about this much.
    const BYTES_EACH: usize = 1024;
    /// The table is scanned ten times a second.
    const MOST: usize = 32_768;

    pub fn within(bytes: usize) -> Self {
        Self {
            table: HashMap::new(),
            capacity: (bytes / Self::BYTES_EACH).clamp(2, Self::MOST),
            forgotten: 0,
        }
    }

    /// Makes room for one more. Only the client with the most questions loses some, so that its
    /// flood of new names hides no other's.
    pub fn make_room(&mut self, now: Instant) {
        if self.table.len() < self.capacity {
            return;
        }
        let mut by_client: HashMap<_, Vec<_>> = HashMap::new();
        let worth = |question: &Question| (question.is_notable(), question.asked_at);
        for question in self.table.values() {
            let held = by_client.entry(question.asker.interface).or_default();
            held.push(worth(question));
        }
        let Some((client, mut held)) = by_client.into_iter().max_by_key(|(_, held)| held.len())
        else {
            return;
        };
        let middle = (held.len() - 1) / 2;
        let median = *held.select_nth_unstable(middle).1;
        self.table.retain(|_, question| {
            let stays = question.asker.interface != client || worth(question) > median;
            self.forgotten += u64::from(!stays && question.cache.is_fresh(now));
            stays
        });
    }
}
