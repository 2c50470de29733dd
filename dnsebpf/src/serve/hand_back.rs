//! Hands a UDP query that the daemon cannot answer back to the kernel, which sends it to the fallback
//! as the client's own.
//!
//! The daemon does not know whether the fault is its own or everyone's. So it holds back what it
//! would have replied, and sends that only if the fallback turns out to be silent too.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dnsebpf_common::names::NameEntry;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::batch::Path;
use super::job::Reply;
use super::udp::UdpListener;
use super::{ListenerKind, Server};
use crate::client::Transport;
use crate::dataplane::{ClusterDns, Dataplane, Fallback, HandedBack};
use crate::metrics::{Labelled, counters};
use crate::resolve::forward::Reach;
use crate::resolve::{BoxFuture, Plugin, Response};
use crate::wire::{Query, ResponseCode};

/// When a query is handed back if cluster DNS is silent. By then a second replica has been asked
/// and the first one probed, but no backup upstream has been asked.
const CLUSTER_DNS_WAIT: Duration = Duration::from_millis(550);
/// The same for other upstreams. By then a third one has been asked, and a backup.
const UPSTREAM_WAIT: Duration = Duration::from_millis(850);
/// Cluster DNS is probed more often than this while it fails, so if it only refuses, it is never
/// silent for this long.
const LONG_SILENCE: Duration = Duration::from_secs(2);
/// An answer with records is seldom worse than the fallback's, so it is held back only this long.
const RECORDS_HOLD: Duration = Duration::from_millis(250);
/// How many replies can be held back. Beyond that, a query gets the fallback's reply or none.
const MAX_HELD_REPLIES: usize = 1024;
/// A longer query might need to be fragmented on its way to the fallback.
const MAX_QUERY_LEN: usize = 1232;

static HANDED_BACK: LazyLock<Labelled<1, Counter>> = LazyLock::new(|| {
    let help = "UDP queries that the daemon handed back to take the fallback";
    counters("dnsebpf_handed_back_queries", help)
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    /// The daemon got no answer.
    Failed,
    /// Its upstreams are silent. The daemon goes on asking them.
    Silence,
    /// The client has used up its share of the daemon.
    Overload,
}

impl Reason {
    const NAMES: [&str; 3] = ["failed", "silence", "overload"];
}

/// What the decisions about one query depend on.
#[derive(Clone, Copy, Debug)]
struct Facts {
    /// The configuration gives the name an answer that the fallback may not know.
    is_configured: bool,
    is_in_cluster: bool,
    serves_stale: bool,
    /// `None` if the name is not forwarded.
    reach: Option<Reach>,
    cluster_dns: ClusterDns,
    fallback_works: bool,
}

impl Facts {
    /// An upstream that replies to anything is only slow, and its answer is the right one.
    fn is_overdue(&self, waited: Duration) -> bool {
        self.reach.is_some_and(|reach| {
            if self.is_configured {
                waited >= UPSTREAM_WAIT && reach.all_fail && !self.serves_stale
            } else if reach.is_cluster_dns {
                self.is_cut_off() || waited >= CLUSTER_DNS_WAIT && reach.silent_for >= waited
            } else {
                waited >= UPSTREAM_WAIT && reach.silent_for >= waited
            }
        })
    }

    /// Whether pods may reach cluster DNS while we do not. An expired answer or a backup upstream's
    /// would then be worse than theirs.
    fn is_cut_off(&self) -> bool {
        let cluster_dns = self.cluster_dns;
        let is_silent_for_us = |reach: Reach| {
            let is_not_failing_aloud = reach.silent_for >= LONG_SILENCE || self.fallback_works;
            reach.is_cluster_dns
                && (cluster_dns.was_silent || cluster_dns.fails_probes && is_not_failing_aloud)
        };
        !self.is_configured && self.reach.is_some_and(is_silent_for_us)
    }

    fn reason_to_hold(&self, response: &Response) -> Option<Reason> {
        let asked_cluster_dns = self.reach.is_some_and(|reach| reach.is_cluster_dns);
        // Cluster DNS may say no to the node, and yes to its pods.
        let is_turned_away =
            self.cluster_dns.fails_probes && asked_cluster_dns && !response.is_definite()
                || self.is_in_cluster
                    && !self.is_configured
                    && response.answer.rcode == ResponseCode::Refused;
        match response.made_by()? {
            Plugin::Admission => (!self.is_configured).then_some(Reason::Overload),
            _ if is_own_failure(response) => Some(Reason::Failed),
            Plugin::Forward | Plugin::Cache if self.is_cut_off() => Some(Reason::Failed),
            Plugin::Forward if is_turned_away && response.error.is_none() => Some(Reason::Failed),
            _ => None,
        }
    }
}

/// Other directives' failures, and `max_concurrent`'s refusals, are what the operator asked for.
fn is_own_failure(response: &Response) -> bool {
    response.error.is_some()
        && response.answer.rcode == ResponseCode::ServFail
        && matches!(
            response.made_by(),
            Some(Plugin::Forward | Plugin::Kubernetes)
        )
}

/// One steered socket's means of handing queries back.
pub(super) struct HandBack {
    server: Arc<Server>,
    kind: ListenerKind,
    dataplane: Arc<Dataplane>,
    held_replies: Semaphore,
    counts: [Counter; 3],
}

impl HandBack {
    /// `None` for a socket on the host.
    pub fn new(server: &Arc<Server>, kind: ListenerKind) -> Option<Arc<Self>> {
        let is_steered = matches!(kind, ListenerKind::Steered { .. });
        let counter = |reason: &str| HANDED_BACK.get_or_create_owned(&[("reason", reason.into())]);
        Some(Arc::new(Self {
            dataplane: server.instance.dataplane.clone().filter(|_| is_steered)?,
            server: server.clone(),
            kind,
            held_replies: Semaphore::new(MAX_HELD_REPLIES),
            counts: Reason::NAMES.map(counter),
        }))
    }

    pub fn fallback(&self) -> &Fallback {
        self.dataplane.fallback()
    }

    /// Hands back a query that there is no time to resolve. False if the fallback cannot take it.
    pub fn shed(&self, listener: &UdpListener, query: &[u8], path: Path) -> bool {
        let may_shed = self
            .facts(query, path)
            .is_some_and(|facts| !facts.is_configured);
        if may_shed {
            self.hand_back(listener, query, path, Reason::Overload);
        }
        may_shed
    }

    /// Waits for the reply, and hands the query back meanwhile if its upstreams are silent.
    pub async fn supervise(
        self: Arc<Self>,
        listener: Arc<UdpListener>,
        query: Box<[u8]>,
        path: Path,
        mut work: BoxFuture<'static, Reply>,
    ) {
        let started = Instant::now();
        let waits = [Duration::ZERO, CLUSTER_DNS_WAIT, UPSTREAM_WAIT];
        let first = usize::from(!self.fallback().cluster_dns().is_in_doubt());
        for &wait in &waits[first..] {
            if let Ok(reply) = timeout_at(started + wait, &mut work).await {
                return self.settle(&listener, &query, path, reply, None);
            }
            let Some(facts) = self
                .facts(&query, path)
                .filter(|facts| facts.is_overdue(wait))
            else {
                continue;
            };
            let handed_back = self.hand_back(&listener, &query, path, Reason::Silence);
            let is_same_server = facts.reach.is_some_and(|reach| reach.is_cluster_dns);
            return tokio::select! {
                biased;
                reply = &mut work => self.settle(&listener, &query, path, reply, Some(handed_back)),
                // There is no better answer to wait for, and the name need not go to a backup upstream.
                true = self.fallback().answers_after(handed_back), if is_same_server && wait > Duration::ZERO => {}
            };
        }
        self.settle(&listener, &query, path, work.await, None);
    }

    /// Sends the reply, unless the fallback may have a better one.
    pub fn settle(
        self: &Arc<Self>,
        listener: &Arc<UdpListener>,
        query: &[u8],
        path: Path,
        reply: Reply,
        handed_back: Option<HandedBack>,
    ) {
        let Some(reason) = self.reason_to_hold(query, path, &reply) else {
            return listener.queue_reply(reply, path);
        };
        let handed_back =
            handed_back.unwrap_or_else(|| self.hand_back(listener, query, path, reason));
        if self.fallback().is_silent() {
            return listener.queue_reply(reply, path);
        }
        if reason == Reason::Overload {
            return reply.discard();
        }
        let (this, listener) = (self.clone(), listener.clone());
        tokio::spawn(async move {
            let Ok(_held) = this.held_replies.try_acquire() else {
                return reply.discard();
            };
            let has_records = reply
                .response()
                .is_some_and(|response| response.answer.counts()[0] > 0);
            tokio::select! {
                biased;
                has_answered = this.fallback().answers_after(handed_back) => if has_answered {
                    return reply.discard();
                },
                () = sleep_until(handed_back.at + RECORDS_HOLD), if has_records => {}
            }
            listener.queue_reply(reply, path);
        });
    }

    fn reason_to_hold(&self, query: &[u8], path: Path, reply: &Reply) -> Option<Reason> {
        let response = reply.response()?;
        if response.is_definite() && !self.fallback().cluster_dns().is_in_doubt() {
            return None;
        }
        self.facts(query, path)?.reason_to_hold(response)
    }

    /// `None` if this query has no fallback.
    fn facts(&self, packet: &[u8], path: Path) -> Option<Facts> {
        let query = Query::parse(packet)
            .ok()
            .filter(|_| packet.len() <= MAX_QUERY_LEN)?;
        let origin = (self.server).origin(self.kind, path.peer, path.local, Transport::Udp)?;
        let names = self.dataplane.names().names();
        let entry = names.find(origin.view.scope()?, query.name().suffixes());
        let has = |flag| entry.is_some_and(|entry| entry.flags & flag != 0);
        if !self
            .dataplane
            .has_fallback(path.local, has(NameEntry::IN_CLUSTER))
        {
            return None;
        }
        let block = &origin.view.route(&query)?.block;
        let cache = block.config.cache.as_ref();
        Some(Facts {
            is_configured: has(NameEntry::CONFIGURED),
            is_in_cluster: has(NameEntry::IN_CLUSTER),
            serves_stale: cache.is_some_and(|cache| cache.serve_stale.is_some()),
            reach: block.reach(query.name()),
            cluster_dns: self.fallback().cluster_dns(),
            fallback_works: self.fallback().has_answered_lately(),
        })
    }

    fn hand_back(
        &self,
        listener: &UdpListener,
        query: &[u8],
        path: Path,
        reason: Reason,
    ) -> HandedBack {
        self.counts[reason as usize].inc();
        if reason != Reason::Overload {
            self.fallback().suspicion.notify_one();
        }
        // The count is read first, since the answer may be there before the send returns.
        let handed_back = self.fallback().note_hand_back();
        listener.queue(path, |out| out.extend_from_slice(query));
        handed_back
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Answer;

    const SILENT: Reach = Reach {
        is_cluster_dns: false,
        silent_for: Duration::MAX,
        primaries_fail: false,
        all_fail: false,
    };
    const CLUSTER_DNS: Reach = Reach {
        is_cluster_dns: true,
        ..SILENT
    };

    fn facts(reach: Reach) -> Facts {
        Facts {
            is_configured: false,
            is_in_cluster: false,
            serves_stale: false,
            reach: Some(reach),
            cluster_dns: ClusterDns::default(),
            fallback_works: false,
        }
    }

    fn wait_of(facts: Facts) -> Option<Duration> {
        let waits = [Duration::ZERO, CLUSTER_DNS_WAIT, UPSTREAM_WAIT];
        waits.into_iter().find(|&wait| facts.is_overdue(wait))
    }

    fn from(plugin: Plugin, response: impl Into<Response>) -> Response {
        Response {
            plugin: plugin.name(),
            ..response.into()
        }
    }

    #[test]
    fn a_silent_upstream_is_given_up_and_a_slow_one_is_not() {
        assert_eq!(wait_of(facts(CLUSTER_DNS)), Some(CLUSTER_DNS_WAIT));
        assert_eq!(wait_of(facts(SILENT)), Some(UPSTREAM_WAIT));
        for reach in [SILENT, CLUSTER_DNS] {
            let silent_for = Duration::from_millis(400);
            assert_eq!(
                wait_of(facts(Reach {
                    silent_for,
                    ..reach
                })),
                None
            );
        }
    }

    #[test]
    fn a_stub_zone_is_given_up_only_once_its_probes_fail_and_never_for_an_expired_answer() {
        let stub = |all_fail, serves_stale| Facts {
            is_configured: true,
            serves_stale,
            ..facts(Reach { all_fail, ..SILENT })
        };
        assert_eq!(wait_of(stub(false, false)), None);
        assert_eq!(wait_of(stub(true, false)), Some(UPSTREAM_WAIT));
        assert_eq!(wait_of(stub(true, true)), None);
    }

    #[test]
    fn what_the_upstream_or_the_operator_says_is_not_held_back() {
        let refusal = Response::error(ResponseCode::Refused, "max_concurrent");
        for response in [
            from(Plugin::Forward, Answer::empty(ResponseCode::ServFail)),
            from(Plugin::Forward, refusal),
            from(Plugin::Hosts, Response::failure("no fallthrough")),
            Response::failure("no directive answered"),
        ] {
            assert_eq!(facts(CLUSTER_DNS).reason_to_hold(&response), None);
        }
        let timeout = from(Plugin::Forward, Response::failure("timed out"));
        assert_eq!(facts(SILENT).reason_to_hold(&timeout), Some(Reason::Failed));
    }

    #[test]
    fn a_backups_answer_is_held_back_unless_cluster_dns_is_failing_everyone_aloud() {
        let answer = from(Plugin::Forward, Answer::empty(ResponseCode::NXDomain));
        let is_held = |silent_for, fallback_works| {
            let facts = Facts {
                cluster_dns: ClusterDns {
                    was_silent: false,
                    fails_probes: true,
                },
                fallback_works,
                ..facts(Reach {
                    silent_for,
                    ..CLUSTER_DNS
                })
            };
            facts.reason_to_hold(&answer).is_some()
        };
        assert!(is_held(LONG_SILENCE, false));
        assert!(is_held(Duration::ZERO, true));
        assert!(!is_held(Duration::ZERO, false));
    }
}
