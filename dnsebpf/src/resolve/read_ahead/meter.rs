//! Counts what is read ahead, and how much of it clients then ask for.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep_until};

use crate::cache::{PartitionId, Question};
use crate::metrics::register;
use crate::resolve::SharedCache;

/// The kernel does not report hits, so an answer's count of them is read this long after it came.
const USE_WINDOW: Duration = Duration::from_secs(1);
/// Beyond this many answers, the oldest is looked at early.
const MAX_WATCHED: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub fetched: Counter,
    pub used: Counter,
    pub skipped: Counter,
}

impl Counts {
    /// The counters that the metrics page shows.
    pub fn registered() -> Self {
        static COUNTS: LazyLock<Counts> = LazyLock::new(|| Counts {
            fetched: register(
                "dnsebpf_read_ahead_fetched",
                "Questions that were fetched because a client's search was expected to reach them",
                Counter::default(),
            ),
            used: register(
                "dnsebpf_read_ahead_used",
                "Questions that were read ahead, and that a client asked within a second",
                Counter::default(),
            ),
            skipped: register(
                "dnsebpf_read_ahead_skipped",
                "Questions that were not read ahead, because the daemon or an upstream was busy or failing",
                Counter::default(),
            ),
        });
        COUNTS.clone()
    }
}

struct Watched {
    until: Instant,
    partition: PartitionId,
    question: Question,
}

pub(super) struct Meter {
    pub counts: Counts,
    cache: Arc<SharedCache>,
    watched: Mutex<VecDeque<Watched>>,
}

impl Meter {
    pub fn new(counts: Counts, cache: Arc<SharedCache>) -> Arc<Self> {
        Arc::new(Self {
            counts,
            cache,
            watched: Mutex::default(),
        })
    }

    /// Counts an answer that has just been stored as used, if it gets a hit.
    pub fn watch(self: &Arc<Self>, partition: PartitionId, question: Question) {
        let mut watched = self.watched.lock();
        if watched.is_empty() {
            tokio::spawn(self.clone().look_at_each_in_time());
        }
        watched.push_back(Watched {
            until: Instant::now() + USE_WINDOW,
            partition,
            question,
        });
        if watched.len() > MAX_WATCHED {
            self.look_at_oldest(&mut watched);
        }
    }

    async fn look_at_each_in_time(self: Arc<Self>) {
        loop {
            let next = {
                let (mut watched, now) = (self.watched.lock(), Instant::now());
                while watched.front().is_some_and(|oldest| oldest.until <= now) {
                    self.look_at_oldest(&mut watched);
                }
                let Some(oldest) = watched.front() else {
                    return;
                };
                oldest.until
            };
            sleep_until(next).await;
        }
    }

    fn look_at_oldest(&self, watched: &mut VecDeque<Watched>) {
        let (mut store, now) = (self.cache.store(), self.cache.clock().now_ns());
        if let Some(oldest) = watched.pop_front()
            && let Some(cached) = store.get(oldest.partition, &oldest.question, now)
            && cached.has_been_hit()
        {
            self.counts.used.inc();
        }
    }
}
