//! The thread that reads configuration, so that no file ever delays a query.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::trial::{Target, Trials};
use crate::config::{Cluster, Config, Loaded, Loader, POLL_INTERVAL, Proposal, Report, Zone};
use crate::runtime::{Probed, Reloader};

/// The pause before an edit is tried again. It doubles each time, up to the longest.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// What this thread asks of the one that answers queries. See [`Target`].
pub(super) enum Job {
    Probe(ProbeJob),
    Apply {
        loaded: Result<Loaded, Report>,
        reply: oneshot::Sender<bool>,
    },
}

pub(super) struct ProbeJob {
    config: Arc<Config>,
    waits_for_data: bool,
    reply: oneshot::Sender<Result<Probed, String>>,
}

impl ProbeJob {
    pub fn start(self, reloader: &mut Reloader) {
        let probing = reloader.probe(&self.config, self.waits_for_data);
        tokio::spawn(async move {
            let probed = probing.await.map_err(|error| format!("{error:#}"));
            let _ = self.reply.send(probed);
        });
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
    trials: Trials<MainThread>,
    progress: watch::Sender<Progress>,
    reload: Arc<Notify>,
    holds_lock: watch::Receiver<bool>,
    has_read_api: bool,
    cannot_save: bool,
}

struct MainThread {
    jobs: mpsc::Sender<Job>,
    cluster: watch::Receiver<Option<Cluster>>,
}

impl ConfigThread {
    /// Only the lock's holder saves the configuration.
    pub fn new(
        loader: Loader,
        domain: Zone,
        cluster: watch::Receiver<Option<Cluster>>,
        holds_lock: watch::Receiver<bool>,
    ) -> (Self, Follower) {
        let (outbox, jobs) = mpsc::channel(1);
        let (progress, reload) = (watch::Sender::default(), Arc::new(Notify::new()));
        let handle = Self {
            jobs,
            progress: progress.subscribe(),
            reload: reload.clone(),
        };
        let main_thread = MainThread {
            jobs: outbox,
            cluster,
        };
        let follower = Follower {
            has_read_api: loader.has_cluster(),
            trials: Trials::new(loader, main_thread, domain),
            progress,
            reload,
            holds_lock,
            cannot_save: false,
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
        self.trials.loader.set_cluster(cluster);
        !std::mem::replace(&mut self.has_read_api, true)
    }

    fn conclude(&mut self) {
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

impl MainThread {
    /// `None` if the daemon is stopping.
    async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        self.jobs.send(job(reply)).await.ok()?;
        replied.await.ok()
    }
}

impl Target for MainThread {
    async fn probe(&mut self, config: Arc<Config>, waits_for_data: bool) -> Result<Probed, String> {
        let job = |reply| {
            Job::Probe(ProbeJob {
                config,
                waits_for_data,
                reply,
            })
        };
        let probed = self.ask(job).await;
        probed.unwrap_or_else(|| Err("its probe did not finish".to_owned()))
    }

    async fn apply(&mut self, loaded: Result<Loaded, Report>) -> bool {
        let applied = self.ask(|reply| Job::Apply { loaded, reply }).await;
        applied.unwrap_or(false)
    }

    fn has_news(&self) -> bool {
        self.cluster.has_changed().unwrap_or(false)
    }
}
