//! The thread that reads each configuration, builds its routing and frees the old one, so that none
//! of that delays a query.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::trial::{Target, Trials};
use crate::config::{
    self, ApiFacts, Applied, Cluster, Config, Loaded, Loader, POLL_INTERVAL, Proposal, Report, Zone,
};
use crate::dataplane::allocator;
use crate::runtime::{Probed, Routings, Swap};

/// The pause before an edit is tried again. It doubles each time, up to the longest.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);
/// Within this time, the tasks of a routing that was dropped have woken up and ended.
const TASKS_END_WITHIN: Duration = Duration::from_secs(20);

/// Asks the thread that answers queries to apply a load. The reply is false if nothing was applied.
pub(super) struct Job {
    pub prepared: Result<Prepared, Report>,
    pub reply: oneshot::Sender<bool>,
}

/// A load, and the outcome of [`Routings::prepare`] for it.
pub(super) struct Prepared {
    pub loaded: Loaded,
    pub swap: Result<Option<Swap>>,
    pub applied: Arc<Applied>,
    /// What differs from the configuration in force, in words.
    pub changes: String,
}

impl Prepared {
    pub fn new(loaded: Loaded, routings: &mut Routings) -> Self {
        let swap = routings.prepare(&loaded.config);
        let (earlier, provenance) = (routings.applied(), &loaded.warnings.provenance);
        Self {
            swap,
            applied: (earlier.followed_by(provenance.clone(), SystemTime::now())).into(),
            changes: provenance.changes_since(&earlier.provenance),
            loaded,
        }
    }
}

/// What start-up needs to know of the trials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub has_tried_sources: bool,
    /// Whether the sources that were tried are the API's own, and not a saved copy.
    pub has_read_api: bool,
    pub is_corefile_set_aside: bool,
}

/// The main thread's end.
pub(super) struct ConfigThread {
    pub jobs: mpsc::Receiver<Job>,
    pub progress: watch::Receiver<Progress>,
    reload: Arc<Notify>,
}

/// The thread's own end.
pub(super) struct Follower {
    trials: Trials<RunningDaemon>,
    progress: watch::Sender<Progress>,
    reload: Arc<Notify>,
    holds_lock: watch::Receiver<bool>,
    has_read_api: bool,
    cannot_save: bool,
    second_release: Option<Instant>,
}

struct RunningDaemon {
    routings: Routings,
    jobs: mpsc::Sender<Job>,
    cluster: watch::Receiver<Option<Cluster>>,
    api_facts: watch::Receiver<ApiFacts>,
}

impl ConfigThread {
    /// Only the lock's holder saves the configuration.
    pub fn new(
        loader: Loader,
        routings: Routings,
        domain: Zone,
        cluster: watch::Receiver<Option<Cluster>>,
        api_facts: watch::Receiver<ApiFacts>,
        holds_lock: watch::Receiver<bool>,
    ) -> (Self, Follower) {
        let (outbox, jobs) = mpsc::channel(1);
        let (progress, reload) = (watch::Sender::default(), Arc::new(Notify::new()));
        let handle = Self {
            jobs,
            progress: progress.subscribe(),
            reload: reload.clone(),
        };
        let daemon = RunningDaemon {
            routings,
            jobs: outbox,
            cluster,
            api_facts,
        };
        let follower = Follower {
            has_read_api: loader.has_cluster(),
            trials: Trials::new(loader, daemon, domain),
            progress,
            reload,
            holds_lock,
            cannot_save: false,
            second_release: None,
        };
        (handle, follower)
    }

    /// Loads again, and retries what is set aside, even if nothing seems to have changed.
    pub fn reload(&self) {
        self.reload.notify_one();
    }
}

impl Follower {
    pub fn spawn(self, first: Proposal) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        crate::essential::spawn_thread("config", move || runtime.block_on(self.run(first)))?;
        Ok(())
    }

    /// Tries the first load, and then each change, until the daemon has gone.
    pub async fn run(mut self, first: Proposal) {
        self.trials.review(Some(first)).await;
        self.conclude();
        let mut retries = Retries::new();
        while !self.trials.target.jobs.is_closed() {
            let was_settled = !self.trials.is_unsettled();
            let mut has_changed = false;
            tokio::select! {
                biased;
                () = self.reload.notified() => {
                    has_changed = true;
                    retries.due = Instant::now();
                }
                Ok(()) = self.trials.target.cluster.changed() => has_changed = self.take_cluster(),
                Ok(()) = self.holds_lock.changed() => self.conclude(),
                () = sleep(POLL_INTERVAL) => {}
            }
            self.release_memory(false);
            if has_changed || self.trials.loader.changed() {
                self.trials.review(None).await;
                self.conclude();
            }
            if was_settled {
                retries = Retries::new();
            } else if retries.due <= Instant::now() {
                self.trials.retry().await;
                self.conclude();
                retries.postpone();
            }
        }
    }

    /// True if this is the first word from the API.
    fn take_cluster(&mut self) -> bool {
        let Some(cluster) = self.trials.target.cluster.borrow_and_update().clone() else {
            return false;
        };
        let facts = self.trials.target.api_facts.borrow().clone();
        self.trials.loader.set_cluster(cluster);
        self.trials.loader.set_api_facts(facts);
        !std::mem::replace(&mut self.has_read_api, true)
    }

    /// Drops the routings that queries no longer use, and gives the system back what they took, or
    /// what a load has just freed.
    fn release_memory(&mut self, has_loaded: bool) {
        let now = Instant::now();
        let has_dropped = self.trials.target.routings.drop_unused();
        let is_due = self.second_release.take_if(|due| *due <= now).is_some();
        if has_dropped {
            self.second_release = Some(now + TASKS_END_WITHIN);
        }
        if has_loaded || has_dropped || is_due {
            config::forget_unused();
            allocator::release_freed_memory();
        }
    }

    fn conclude(&mut self) {
        self.release_memory(true);
        self.progress.send_replace(Progress {
            has_tried_sources: true,
            has_read_api: self.has_read_api,
            is_corefile_set_aside: self.trials.is_corefile_set_aside,
        });
        if !*self.holds_lock.borrow() {
            return;
        }
        let saved = self.trials.loader.save();
        if let Err(error) = &saved
            && !self.cannot_save
        {
            tracing::warn!("the last good configuration will not outlast a restart: {error:#}");
        }
        self.cannot_save = saved.is_err();
    }
}

struct Retries {
    due: Instant,
    pause: Duration,
}

impl Retries {
    fn new() -> Self {
        Self {
            due: Instant::now() + FIRST_RETRY_PAUSE,
            pause: FIRST_RETRY_PAUSE,
        }
    }

    fn postpone(&mut self) {
        self.pause = LONGEST_RETRY_PAUSE.min(self.pause * 2);
        self.due = Instant::now() + self.pause;
    }
}

impl Target for RunningDaemon {
    async fn probe(&mut self, config: Arc<Config>, waits_for_data: bool) -> Result<Probed, String> {
        let probed = self.routings.probe(&config, waits_for_data).await;
        probed.map_err(|error| format!("{error:#}"))
    }

    async fn apply(&mut self, loaded: Result<Loaded, Report>) -> bool {
        let prepared = loaded.map(|loaded| Prepared::new(loaded, &mut self.routings));
        // So that it is freed on this thread.
        let _replaced = self.routings.applied();
        let (reply, is_applied) = oneshot::channel();
        // Both fail only if the daemon is stopping.
        let _ = self.jobs.send(Job { prepared, reply }).await;
        is_applied.await.unwrap_or(false)
    }

    fn has_news(&self) -> bool {
        self.cluster.has_changed().unwrap_or(false)
    }
}
