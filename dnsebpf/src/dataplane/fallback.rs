//! The daemon's view of the fallback: whether it works for pods, and why queries are sent there.
//!
//! The daemon cannot test the fallback itself, since the node's path to cluster DNS is not the
//! pods'. But the programs count the replies that pods get from it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dnsebpf_common::shared::{SharedBacklog, SharedSteering};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::impairment::Impairment;

/// After this long with no reply to anyone, the fallback counts as silent. That is before a client
/// sends its SYN again, so that the second one reaches the daemon.
const SILENCE: Duration = Duration::from_millis(650);
/// For this long, one answer shows that the fallback works, and one silence that our path may not.
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(2);
/// Silence is forgotten when nothing has been sent for this long, unless the daemon is impaired.
const SILENCE_LIFETIME: Duration = Duration::from_secs(10);
/// For this long, one answer shows that the fallback is of use for outside names.
const OUTSIDE_EVIDENCE_LIFETIME: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How cluster DNS treats the daemon.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClusterDns {
    /// It left a query unanswered a moment ago, and replied to nothing meanwhile.
    pub was_silent: bool,
    /// How long ago that was.
    pub silence_age: Duration,
    pub fails_probes: bool,
}

impl ClusterDns {
    pub fn is_in_doubt(self) -> bool {
        self.was_silent || self.fails_probes
    }
}

/// The count of the fallback's replies at the time that a query was handed back, and that time.
#[derive(Clone, Copy)]
pub(crate) struct HandedBack {
    replies: u64,
    pub at: Instant,
    /// The fallback was silent then, so later replies to others say nothing of this query.
    pub is_in_silence: bool,
}

pub(crate) struct Fallback {
    shared: Arc<dyn AsRef<SharedSteering> + Send + Sync>,
    state: Mutex<State>,
    /// Wakes whoever checks for impairments.
    pub suspicion: Notify,
}

#[derive(Default)]
struct State {
    /// Each with its cause, in the words of the error.
    impairments: BTreeMap<Impairment, String>,
    /// The pods of cluster DNS that stand in for its Service.
    endpoints: Vec<IpAddr>,
    /// The configuration answers names that the fallback may not know.
    has_configured_names: bool,
    replies: u64,
    answers: u64,
    connections: u64,
    last_answer: Option<Instant>,
    /// When a query last ended with no reply from cluster DNS, to it or to any other.
    last_silence: Option<Instant>,
    unanswered: Option<Unanswered>,
}

/// When the queries and connections since the fallback's last reply were sent.
#[derive(Clone, Copy)]
struct Unanswered {
    first: Instant,
    /// The first since the latest pause. One lost packet says little about a later query.
    first_recent: Instant,
    last: Instant,
    /// Who sent the recent ones, if one client did. Its names may be ones that nobody answers.
    only_client: Option<IpAddr>,
}

impl State {
    fn note_sent(&mut self, client: Option<IpAddr>, now: Instant) {
        let unanswered = self.unanswered.get_or_insert(Unanswered {
            first: now,
            first_recent: now,
            last: now,
            only_client: client,
        });
        if now - unanswered.last > EVIDENCE_LIFETIME {
            (unanswered.first_recent, unanswered.only_client) = (now, client);
        } else if client.is_some()
            && unanswered
                .only_client
                .is_some_and(|only| Some(only) != client)
        {
            (unanswered.first_recent, unanswered.only_client) = (now, None);
        }
        unanswered.last = now;
    }

    fn is_silent(&self) -> bool {
        (self.unanswered).is_some_and(|sent| sent.first.elapsed() >= SILENCE)
    }

    fn is_awaited(&self) -> bool {
        (self.unanswered).is_some_and(|sent| sent.first_recent.elapsed() < SILENCE)
    }

    fn has_answered_within(&self, time: Duration) -> bool {
        self.last_answer.is_some_and(|at| at.elapsed() < time)
    }

    fn fails_connections(&self) -> bool {
        self.impairments.keys().any(|impairment| match impairment {
            Impairment::ClusterDns | Impairment::Sockets => true,
            // Where nobody has outside names, a bypass would only cost the configured ones.
            Impairment::Upstreams => {
                !self.has_configured_names || self.has_answered_within(OUTSIDE_EVIDENCE_LIFETIME)
            }
            // A slow daemon still answers over TCP.
            Impairment::Cpu => false,
        })
    }
}

impl Fallback {
    pub fn new(shared: Arc<impl AsRef<SharedSteering> + Send + Sync + 'static>) -> Self {
        Self {
            shared,
            state: Mutex::default(),
            suspicion: Notify::new(),
        }
    }

    #[cfg(test)]
    pub fn without_programs() -> Self {
        Self::new(Arc::new(Box::<SharedSteering>::default()))
    }

    fn shared(&self) -> &SharedSteering {
        (*self.shared).as_ref()
    }

    pub fn backlog(&self, ipv6: bool) -> &SharedBacklog {
        &self.shared().backlogs[usize::from(ipv6)]
    }

    /// Also reads the programs' counts, and tells the programs where new connections go.
    fn with_state<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        let (shared, now) = (self.shared(), Instant::now());
        let state = &mut *self.state.lock();
        let connections = shared.connections_bypassed.load(Relaxed);
        if std::mem::replace(&mut state.connections, connections) != connections {
            state.note_sent(None, now);
        }
        let answers = shared.fallback_answers.load(Relaxed);
        if std::mem::replace(&mut state.answers, answers) != answers {
            state.last_answer = Some(now);
        }
        let replies = shared.fallback_replies.load(Relaxed);
        if std::mem::replace(&mut state.replies, replies) != replies {
            state.unanswered = None;
        }
        if !state.fails_connections() {
            (state.unanswered).take_if(|sent| now - sent.last > SILENCE_LIFETIME);
        }
        let result = access(state);
        let bypass = state.fails_connections() && !state.is_silent();
        shared.bypass_connections.store(bypass.into(), Relaxed);
        result
    }

    pub fn note_hand_back(&self, client: IpAddr) -> HandedBack {
        self.with_state(|state| {
            let (replies, at) = (state.replies, Instant::now());
            state.note_sent(Some(client), at);
            let is_in_silence = !state.is_awaited();
            HandedBack {
                replies,
                at,
                is_in_silence,
            }
        })
    }

    /// Waits until the fallback has replied to someone since `query`, or counts as silent.
    pub async fn answers_after(&self, query: HandedBack) -> bool {
        loop {
            let verdict = self.with_state(|state| {
                let has_answered = state.replies != query.replies;
                (has_answered || !state.is_awaited()).then_some(has_answered)
            });
            match verdict {
                Some(has_answered) => return has_answered,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub fn is_silent(&self) -> bool {
        self.with_state(|state| state.is_silent())
    }

    /// Whether it has left recent queries unanswered for too long to hold a reply back for it.
    pub fn is_silent_now(&self) -> bool {
        self.with_state(|state| state.is_silent() && !state.is_awaited())
    }

    pub fn has_answered_lately(&self) -> bool {
        self.with_state(|state| state.has_answered_within(EVIDENCE_LIFETIME) && !state.is_silent())
    }

    pub fn set_has_configured_names(&self, has_any: bool) {
        self.with_state(|state| state.has_configured_names = has_any);
    }

    /// Records an impairment's cause, or its absence. Call it often, since it also notices when the
    /// fallback falls silent.
    pub fn set_impairment(&self, impairment: Impairment, cause: Option<String>) {
        let summary = impairment.summary();
        self.with_state(|state| match cause {
            Some(cause) => {
                if state
                    .impairments
                    .insert(impairment, cause.clone())
                    .is_none()
                {
                    tracing::warn!("{summary}: {cause}. Queries take the fallback where they can");
                }
            }
            None => {
                if state.impairments.remove(&impairment).is_some() {
                    tracing::info!("this has ended: {summary}");
                    // What was silent during one outage need not be so in the next.
                    if state.is_silent() {
                        state.unanswered = None;
                    }
                }
            }
        });
    }

    pub fn note_silent_cluster_dns(&self) {
        self.state.lock().last_silence = Some(Instant::now());
        self.suspicion.notify_one();
    }

    pub fn cluster_dns(&self) -> ClusterDns {
        let state = self.state.lock();
        let silence_age = state.last_silence.map_or(Duration::MAX, |at| at.elapsed());
        ClusterDns {
            was_silent: silence_age < EVIDENCE_LIFETIME,
            silence_age,
            fails_probes: state.impairments.contains_key(&Impairment::ClusterDns),
        }
    }

    pub fn endpoints(&self) -> Vec<IpAddr> {
        self.state.lock().endpoints.clone()
    }

    pub fn set_endpoints(&self, endpoints: Vec<IpAddr>) {
        self.state.lock().endpoints = endpoints;
    }

    pub fn has(&self, impairment: Impairment) -> bool {
        self.state.lock().impairments.contains_key(&impairment)
    }

    pub fn impairments(&self) -> BTreeMap<Impairment, String> {
        self.state.lock().impairments.clone()
    }
}

#[cfg(test)]
mod tests {
    use dnsebpf_common::shared::add;

    use super::*;

    const POD: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 244, 0, 2));

    fn fallback() -> Fallback {
        Fallback::without_programs()
    }

    fn count_answer(fallback: &Fallback) {
        add(&fallback.shared().fallback_answers, 1);
        add(&fallback.shared().fallback_replies, 1);
    }

    fn bypasses_connections(fallback: &Fallback) -> bool {
        fallback.set_impairment(Impairment::Sockets, None);
        fallback.shared().bypass_connections.load(Relaxed) != 0
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_first_queries_wait_to_learn_that_it_is_silent() {
        let (fallback, started) = (fallback(), Instant::now());
        for _ in 0..3 {
            assert!(!fallback.answers_after(fallback.note_hand_back(POD)).await);
            assert_eq!(started.elapsed().as_millis(), 660);
        }
        let query = fallback.note_hand_back(POD);
        count_answer(&fallback);
        assert!(fallback.answers_after(query).await);
        assert!(fallback.has_answered_lately());
    }

    #[tokio::test(start_paused = true)]
    async fn the_end_of_an_impairment_releases_no_held_reply() {
        let (fallback, started) = (fallback(), Instant::now());
        fallback.set_impairment(Impairment::Sockets, Some(String::new()));
        let query = fallback.note_hand_back(POD);
        fallback.set_impairment(Impairment::Sockets, None);
        fallback.answers_after(query).await;
        assert!(started.elapsed() >= SILENCE);
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_failing_name_nor_an_old_loss_releases_the_next_reply() {
        let fallback = fallback();
        fallback.set_impairment(Impairment::ClusterDns, Some(String::new()));
        fallback.note_hand_back(POD);
        add(&fallback.shared().fallback_replies, 1);
        sleep(SILENCE).await;
        assert!(!fallback.is_silent() && !fallback.has_answered_lately());

        fallback.note_hand_back(POD);
        sleep(2 * EVIDENCE_LIFETIME).await;
        fallback.note_hand_back(POD);
        assert!(!fallback.is_silent_now());
    }

    #[tokio::test(start_paused = true)]
    async fn configured_names_keep_their_connections_where_nobody_has_outside_names() {
        let fallback = fallback();
        fallback.set_impairment(Impairment::Upstreams, Some(String::new()));
        assert!(bypasses_connections(&fallback));
        fallback.set_has_configured_names(true);
        assert!(!bypasses_connections(&fallback));
        count_answer(&fallback);
        assert!(bypasses_connections(&fallback));
    }

    #[tokio::test(start_paused = true)]
    async fn one_pods_unanswered_names_release_no_reply_of_anothers() {
        let fallback = fallback();
        fallback.note_hand_back(POD);
        sleep(SILENCE).await;
        fallback.note_hand_back(POD);
        assert!(fallback.is_silent_now());
        fallback.note_hand_back([10, 244, 0, 3].into());
        assert!(!fallback.is_silent_now());
        sleep(SILENCE).await;
        fallback.note_hand_back([10, 244, 0, 4].into());
        assert!(fallback.is_silent_now());
    }

    #[tokio::test(start_paused = true)]
    async fn one_lost_query_is_forgotten() {
        let fallback = fallback();
        fallback.note_hand_back(POD);
        sleep(SILENCE_LIFETIME).await;
        assert!(fallback.is_silent());
        sleep(POLL_INTERVAL).await;
        assert!(!fallback.is_silent());
    }

    #[tokio::test(start_paused = true)]
    async fn connections_bypass_an_impaired_daemon_unless_the_fallback_is_silent_too() {
        let fallback = fallback();
        fallback.set_impairment(Impairment::Cpu, Some(String::new()));
        assert!(!bypasses_connections(&fallback));
        fallback.set_impairment(Impairment::ClusterDns, Some(String::new()));
        add(&fallback.shared().connections_bypassed, 1);
        assert!(bypasses_connections(&fallback));
        for wait in [SILENCE, Duration::from_secs(3600)] {
            sleep(wait).await;
            assert!(!bypasses_connections(&fallback));
        }
        count_answer(&fallback);
        assert!(bypasses_connections(&fallback));
        fallback.set_impairment(Impairment::ClusterDns, None);
        assert!(!bypasses_connections(&fallback));
    }
}
