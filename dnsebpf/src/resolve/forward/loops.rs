//! Whether an upstream leads back to the `forward` line that asks it.
//!
//! To find out, we ask it for a name that only we know. If that query reaches the same `forward`
//! again, there is a loop. Reaching another block is no loop, as when cluster DNS asks the host's
//! resolvers through us.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::metrics::METRICS;
use super::target::Target;
use super::transport::Outgoing;
use crate::wire::{Name, Query, RecordType, ResponseCode};

/// The pauses before the checks that `loop` makes at start, while the daemon may not yet listen.
const FIRST_CHECKS_MS: [u64; 7] = [100, 400, 1000, 2000, 4000, 8000, 16_000];
/// After a loop check that a failed query or a known loop caused, the next one waits this long.
const RECHECK: Duration = Duration::from_secs(5);
/// Thousands of targets can start together, and each check takes a socket and memory.
pub const FIRST_CHECKS_AT_ONCE: usize = 64;

pub struct LoopCheck {
    /// The second label of one target's checks. The first is new each time, to pass through caches.
    token: String,
    checks_caught: AtomicU32,
    looping: AtomicBool,
    checking: AtomicBool,
}

impl Default for LoopCheck {
    fn default() -> Self {
        Self {
            token: random_label(),
            checks_caught: AtomicU32::new(0),
            looping: AtomicBool::new(false),
            checking: AtomicBool::new(false),
        }
    }
}

impl Target {
    pub(super) fn start_first_checks(self: &Arc<Self>, permits: Arc<Semaphore>) {
        tokio::spawn(check_until_sure(Arc::downgrade(self), permits));
    }

    pub fn is_looping(&self) -> bool {
        self.loop_check.looping.load(Relaxed)
    }

    /// Whether `query` is one of this target's own checks. If so, the target is marked as looping.
    pub fn catch_check(self: &Arc<Self>, query: &Query) -> bool {
        let caught = query.name().labels().nth(1) == Some(self.loop_check.token.as_bytes());
        self.loop_check
            .checks_caught
            .fetch_add(caught.into(), Relaxed);
        if caught && !self.loop_check.looping.swap(true, Relaxed) {
            METRICS.loops.inc();
            tracing::error!(
                "forwarding loop: upstream {} sends queries for zone {} back to us, so it is skipped",
                self.upstream.address,
                self.zone,
            );
            self.check_for_loop();
        }
        caught
    }

    pub(super) fn check_for_loop(self: &Arc<Self>) {
        if !self.loop_check.checking.swap(true, Relaxed) {
            tokio::spawn(check_while_looping(Arc::downgrade(self)));
        }
    }

    /// Returns whether the upstream resolved the check without coming back to us.
    async fn check(&self) -> bool {
        let (first, token) = (random_label(), self.loop_check.token.as_bytes());
        let labels = [first.as_bytes(), token].into_iter();
        let Ok(name) = Name::from_labels(labels.chain(self.zone.labels())) else {
            return true;
        };
        let check = Outgoing::probe(Query::new(name, RecordType::HINFO));
        let caught = self.loop_check.checks_caught.load(Relaxed);
        let rcode = self.upstream.probe(&check).await;
        let resolved = matches!(rcode, Ok(ResponseCode::NoError | ResponseCode::NXDomain))
            && self.loop_check.checks_caught.load(Relaxed) == caught;
        if resolved && self.loop_check.looping.swap(false, Relaxed) {
            METRICS.loops.dec();
            tracing::info!("upstream {} no longer loops", self.upstream.address);
        }
        resolved
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.is_looping() {
            METRICS.loops.dec();
        }
    }
}

fn random_label() -> String {
    rand::random::<u64>().to_string()
}

async fn check_until_sure(watched: Weak<Target>, permits: Arc<Semaphore>) -> Option<()> {
    for pause in FIRST_CHECKS_MS {
        sleep(Duration::from_millis(pause)).await;
        let _permit = permits.acquire().await;
        let target = watched.upgrade()?;
        // Boxing keeps the task small while it waits.
        if target.is_looping() || Box::pin(target.check()).await {
            break;
        }
    }
    Some(())
}

async fn check_while_looping(watched: Weak<Target>) -> Option<()> {
    loop {
        watched.upgrade()?.check().await;
        sleep(RECHECK).await;
        let target = watched.upgrade()?;
        if !target.is_looping() {
            target.loop_check.checking.store(false, Relaxed);
            return Some(());
        }
    }
}
