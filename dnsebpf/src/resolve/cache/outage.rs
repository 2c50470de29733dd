//! `serve_stale outage`: expired answers, but only while the cluster's zone goes unanswered.
//!
//! One slow or failing name says nothing about cluster DNS, and its reply is relayed as ever. So
//! when the refresh of an expired entry is late or fails, a probe of the zone decides.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};

use super::Caching;
use super::miss::STALE_WAIT;
use crate::cache::{Kind, Question};
use crate::config::{self, Zone};
use crate::dataplane::Fallback;
use crate::resolve::admission::Weight;
use crate::resolve::probe::Probe;
use crate::resolve::{Next, Request, Response, SharedState};
use crate::wire::ResponseCode;

/// Ample for a healthy cluster DNS. In an outage, each name of a search list costs two of these.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// How long a successful probe stands, and how often the zone is probed while a refresh is late.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// For this long after a failed probe, the next one is not waited out.
const OUTAGE_MEMORY: Duration = Duration::from_secs(30);
/// How many of a block's failed questions are remembered.
const MAX_FAILURES: usize = 32;

/// One block's probes of the zone. One runs at a time.
pub(in crate::resolve) struct OutageDetector {
    zone: Zone,
    fallback: Option<Arc<Fallback>>,
    probing: Arc<Mutex<Probing>>,
    /// The questions that last got SERVFAIL, oldest first.
    failures: Mutex<VecDeque<(Question, Instant)>>,
}

#[derive(Default)]
struct Probing {
    /// Will say whether the zone is down.
    running: Option<Arc<SetOnce<bool>>>,
    /// When the last probe ended, if it failed.
    failed_at: Option<Instant>,
    /// When the last probe ended, if it succeeded.
    succeeded_at: Option<Instant>,
}

impl OutageDetector {
    pub fn new(shared: &SharedState) -> Self {
        Self {
            zone: shared.cluster_domain.clone(),
            fallback: shared.fallback.clone(),
            probing: Arc::default(),
            failures: Mutex::default(),
        }
    }

    fn is_known_up(&self) -> bool {
        let succeeded_at = self.probing.lock().succeeded_at;
        succeeded_at.is_some_and(|at| at.elapsed() < PROBE_INTERVAL)
    }

    fn was_down(&self) -> bool {
        let failed_at = self.probing.lock().failed_at;
        failed_at.is_some_and(|at| at.elapsed() < OUTAGE_MEMORY)
    }

    /// Whether the last outage goes on, judged without waiting for a probe.
    fn seems_still_down(&self, request: &Request) -> bool {
        let question = Probe::question(&self.zone);
        let route = request.view.route(&question);
        let reach = route.and_then(|route| route.block.reach(question.name()));
        if !self.was_down() || reach.is_some_and(|reach| reach.silent_for < SHORT_WAIT) {
            return false;
        }
        // This time only the node may be cut off, so the fallback has to be tried first.
        if let Some(fallback) = &self.fallback
            && reach.is_some_and(|reach| reach.is_cluster_dns)
        {
            fallback.note_silent_cluster_dns();
        }
        true
    }

    /// Joins the running probe, or starts one.
    fn probe(&self, request: &Request) -> Arc<SetOnce<bool>> {
        let start = || {
            let probe = Probe {
                detects_outage: true,
                ..Probe::default()
            };
            let running = probe.run(request.view.clone(), Probe::question(&self.zone));
            let outcome = Arc::new(SetOnce::new());
            let (probing, shared) = (self.probing.clone(), outcome.clone());
            tokio::spawn(async move {
                let is_down = running.await.is_failure();
                *probing.lock() = Probing {
                    running: None,
                    failed_at: is_down.then(Instant::now),
                    succeeded_at: (!is_down).then(Instant::now),
                };
                let _ = shared.set(is_down);
            });
            outcome
        };
        self.probing
            .lock()
            .running
            .get_or_insert_with(start)
            .clone()
    }
}

impl Caching {
    /// Treats an expired entry as a miss, unless that is late or fails while the zone is down.
    pub(super) async fn resolve_expired(
        &self,
        settings: &config::Cache,
        request: &Request,
        next: Next<'_>,
    ) -> Response {
        let in_outage = self.while_late(request, || self.expired_if_down(request));
        let question = Question::of(request.query());
        let response = tokio::select! {
            biased;
            response = self.resolve_miss(settings, request, next, question) => response,
            expired = in_outage => return expired,
        };
        if shows_life(&response) {
            return response;
        }
        if let Some(expired) = self.expired_if_down(request).await {
            return expired;
        }
        let is_servfail =
            response.error.is_none() && response.answer.rcode == ResponseCode::ServFail;
        if is_servfail && !settings.servfail.is_zero() && self.outage.is_known_up() {
            self.forget_expired(request);
        }
        response
    }

    /// Once a refresh counts as late, tries `check` at intervals until it gives something.
    pub(super) async fn while_late<T, F: Future<Output = Option<T>>>(
        &self,
        request: &Request,
        check: impl Fn() -> F,
    ) -> T {
        // Names outside the zone may have upstreams that still work, such as backups.
        let is_in_zone = self.outage.zone.contains(request.query().name().as_wire());
        sleep(if is_in_zone { SHORT_WAIT } else { STALE_WAIT }).await;
        loop {
            if let Some(found) = check().await {
                return found;
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Whether this is a question's first SERVFAIL for a while. libc asks again at once, and would
    /// have had a second chance without us, so only a repeated one is cached.
    pub(super) fn may_be_passing_failure(&self, question: &Question, response: &Response) -> bool {
        let settings = self.settings.as_ref();
        let Some(settings) = settings.filter(|settings| settings.is_stale_only_in_outage()) else {
            return false;
        };
        if response.error.is_some() || response.answer.rcode != ResponseCode::ServFail {
            return false;
        }
        let mut failures = self.outage.failures.lock();
        failures.retain(|(_, at)| at.elapsed() < settings.servfail);
        if failures.iter().any(|(failed, _)| failed == question) {
            return false;
        }
        if failures.len() == MAX_FAILURES {
            failures.pop_front();
        }
        failures.push_back((question.clone(), Instant::now()));
        true
    }

    /// No failure is stored over an older answer. With that gone, the name's next SERVFAIL is cached.
    fn forget_expired(&self, request: &Request) {
        let (question, now) = (Question::of(request.query()), self.now());
        let mut state = self.cache.lock();
        let cached = state.store.get(self.partition, &question, now);
        if cached.is_some_and(|cached| !cached.entry.is_fresh(now)) {
            state.store.remove(self.partition, &question);
        }
    }

    /// Whether `response` is a backup upstream's denial of a name that had records before the
    /// outage. A backup knows no private names, so those records are worth more.
    pub(super) async fn is_denial_in_outage(
        &self,
        settings: &config::Cache,
        request: &Request,
        response: &Response,
    ) -> bool {
        let (true, Some(route)) = (settings.is_stale_only_in_outage(), request.route()) else {
            return false;
        };
        let query = request.query();
        let mut forwards = route.block.config.forward.iter();
        let forward = forwards.find(|forward| forward.takes(query.name().as_wire()));
        let had_records = || {
            let mut state = self.cache.lock();
            let cached = (state.store).get(self.partition, &Question::of(query), self.now());
            cached.is_some_and(|cached| cached.entry.kind == Kind::Success)
        };
        response.is_definite()
            && response.answer.counts()[0] == 0
            && Kind::of(query, &response.answer) == Kind::Denial
            && forward.is_some_and(|forward| !forward.fallback.is_empty())
            && had_records()
            && self.is_down(request).await
    }

    /// The entry is looked up only now, since it may have been dropped or refreshed meanwhile.
    async fn expired_if_down(&self, request: &Request) -> Option<Response> {
        if !self.is_down(request).await {
            return None;
        }
        let (question, now) = (Question::of(request.query()), self.now());
        let mut state = self.cache.lock();
        let mut cached = state.store.get(self.partition, &question, now)?;
        Some(self.respond_stale(&mut cached, request, now))
    }

    pub(super) async fn is_down(&self, request: &Request) -> bool {
        if self.outage.is_known_up() {
            return false;
        }
        let probe = self.outage.probe(request);
        let Some(_permit) = self.admission.admit(request, Weight::Follower) else {
            return self.outage.seems_still_down(request);
        };
        if timeout(SHORT_WAIT, probe.wait()).await.is_err() && self.outage.seems_still_down(request)
        {
            return true;
        }
        *probe.wait().await
    }
}

/// A server that refuses is not down, and may well answer the pod itself.
pub(super) fn shows_life(response: &Response) -> bool {
    let is_refused = response.error.is_none() && response.answer.rcode == ResponseCode::Refused;
    response.is_definite() || is_refused
}
