//! Has watches list their objects again, as to fetch those that there was no room for.

use std::time::Duration;

use tokio::sync::watch;

use super::client::WATCH_TIMEOUT;

/// Every node finds room at the same moment. So each waits a random time, of up to this much for
/// each object, to spread the load on the API server.
const SPREAD_PER_OBJECT: Duration = Duration::from_millis(5);
const MIN_SPREAD: Duration = Duration::from_secs(1);
const MAX_SPREAD: Duration = Duration::from_secs(600);
const MAX_FETCH_SPREAD: Duration = Duration::from_secs(5);
/// The list after an outage is only a precaution, and goes to a server that has just recovered.
const SPREAD_PER_OBJECT_AFTER_OUTAGE: Duration = Duration::from_millis(100);
const MAX_SPREAD_AFTER_OUTAGE: Duration = Duration::from_secs(3600);

/// Counts the rounds in which every watch of the group lists once. The first lists are round 1.
pub type Round = u32;

/// Gives a watch the time to wait before it lists again.
pub type Requests = watch::Receiver<Duration>;

pub struct Relists {
    requests: watch::Sender<Duration>,
    round: Round,
    watches: Vec<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    started: Round,
    ended: Round,
}

impl Progress {
    const ENDED: Self = Self {
        started: Round::MAX,
        ended: Round::MAX,
    };
}

impl Relists {
    pub fn new(watches: usize) -> Self {
        Self {
            requests: watch::Sender::default(),
            round: 1,
            watches: vec![Progress::default(); watches],
        }
    }

    pub fn subscribe(&self) -> Requests {
        self.requests.subscribe()
    }

    /// Another watch takes this index, which may be a new one.
    pub fn add(&mut self, watch: usize) {
        let len = self.watches.len().max(watch + 1);
        self.watches.resize(len, Progress::ENDED);
        self.watches[watch] = Progress::default();
    }

    /// No round waits for this watch any more.
    pub fn remove(&mut self, watch: usize) {
        self.watches[watch] = Progress::ENDED;
    }

    pub fn note_start(&mut self, watch: usize) {
        self.watches[watch].started = self.round;
    }

    pub fn note_end(&mut self, watch: usize) {
        self.watches[watch].ended = self.watches[watch].started;
    }

    pub fn has_ended(&self, round: Round) -> bool {
        self.watches.iter().all(|watch| watch.ended >= round)
    }

    pub fn is_idle(&self) -> bool {
        self.has_ended(self.round)
    }

    /// Has each watch list at once. That starts no round, since nothing waits for its end.
    pub fn request_now(&self) {
        self.requests.send_replace(Duration::ZERO);
    }

    /// Starts a round, after a random wait that suits a list of this many objects.
    pub fn request(&mut self, objects: usize) -> Round {
        let wait = random_wait(objects, SPREAD_PER_OBJECT, MIN_SPREAD, MAX_SPREAD);
        self.requests.send_replace(wait);
        self.round += 1;
        self.round
    }
}

/// The wait before one namespace's objects are fetched. Many nodes may get a pod there at once.
pub fn wait_before_fetch(objects: usize) -> Duration {
    random_wait(objects, SPREAD_PER_OBJECT, Duration::ZERO, MAX_FETCH_SPREAD)
}

/// Every watch of every node has had the same outage. With this wait, their lists are no more
/// frequent than their renewals.
pub fn wait_after_outage(objects: usize) -> Duration {
    let per_object = SPREAD_PER_OBJECT_AFTER_OUTAGE;
    random_wait(objects, per_object, WATCH_TIMEOUT, MAX_SPREAD_AFTER_OUTAGE)
}

fn random_wait(objects: usize, per_object: Duration, min: Duration, max: Duration) -> Duration {
    let spread = per_object.saturating_mul(objects.try_into().unwrap_or(u32::MAX));
    spread.clamp(min, max).mul_f64(rand::random())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_outage_a_large_cluster_reads_at_a_rate_that_does_not_grow_with_the_list() {
        for objects in [1000, 20_000] {
            let waits = (0..5000).map(|_| wait_after_outage(objects));
            let in_first_minute = waits.filter(|wait| wait.as_secs() < 60).count();
            let objects_per_second = in_first_minute * objects / 60;
            assert!((25_000..80_000).contains(&objects_per_second), "{objects}");
        }
    }
}
