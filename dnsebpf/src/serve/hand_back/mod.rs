//! Hands a UDP query that the daemon cannot answer back to the kernel, which sends it to the fallback
//! as the client's own.
//!
//! The daemon does not know whether the fault is its own or everyone's. So it holds back what it
//! would have replied, and sends that only if the fallback turns out to be silent too.
//!
//! A query that came over TCP cannot be handed back. Its connection is closed after the reply, so
//! that the client's next one takes the fallback.

mod facts;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dnsebpf_common::names::NameEntry;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tokio::time::{sleep_until, timeout_at};

use self::facts::{CHECKS, Facts, Reason};
use super::batch::Path;
use super::job::Reply;
use super::started::Started;
use super::udp::UdpListener;
use super::{ListenerKind, Origin, Server};
use crate::dataplane::{Dataplane, Fallback, HandedBack};
use crate::metrics::{Labelled, counters};
use crate::observe::Transaction;
use crate::observe::cause::SILENT_CLUSTER_DNS;
use crate::resolve::{Plugin, Response, View};
use crate::wire::{Flags, Query};

/// An answer with records is seldom worse than the fallback's, so it is held back only this long.
const RECORDS_HOLD: Duration = Duration::from_millis(250);
/// How many replies can be held back. Beyond that, a query gets the fallback's reply or none.
const MAX_HELD_REPLIES: usize = 1024;
/// A longer query might need to be fragmented on its way to the fallback.
const MAX_HANDED_BACK_LEN: usize = 1232;

static HANDED_BACK: LazyLock<Labelled<1, Counter>> = LazyLock::new(|| {
    let help = "UDP queries that the daemon handed back to take the fallback";
    counters("dnsebpf_handed_back_queries", help)
});

/// One steered socket's means of handing queries back.
pub(super) struct HandBack {
    dataplane: Arc<Dataplane>,
    held_replies: Semaphore,
    counts: [Counter; Reason::NAMES.len()],
}

impl HandBack {
    /// `None` for a socket on the host.
    pub fn new(server: &Server, kind: ListenerKind) -> Option<Arc<Self>> {
        let is_steered = matches!(kind, ListenerKind::Steered { .. });
        let counter = |reason: &str| HANDED_BACK.get_or_create_owned(&[("reason", reason.into())]);
        Some(Arc::new(Self {
            dataplane: server.instance.dataplane.clone().filter(|_| is_steered)?,
            held_replies: Semaphore::new(MAX_HELD_REPLIES),
            counts: Reason::NAMES.map(counter),
        }))
    }

    pub fn fallback(&self) -> &Fallback {
        self.dataplane.fallback()
    }

    /// Hands back a query that there is no time to resolve. False if the fallback cannot take it.
    pub fn shed(&self, listener: &UdpListener, query: &[u8], path: Path, view: &View) -> bool {
        let may_shed = self
            .facts_of_datagram(query, path, view)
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
        origin: Origin,
        mut work: Started<Reply>,
    ) {
        let started = origin.received;
        let first = usize::from(!self.fallback().cluster_dns().is_in_doubt());
        for &wait in &CHECKS[first..] {
            if let Ok(reply) = timeout_at(started + wait, &mut work).await {
                return self.settle(&listener, &query, path, reply, None);
            }
            let Some(facts) = self
                .facts_of_datagram(&query, path, &origin.view)
                .filter(|facts| facts.is_overdue(wait))
            else {
                continue;
            };
            let handed_back = self.hand_back(&listener, &query, path, Reason::Silence);
            let is_same_server = facts.reach.is_some_and(|reach| reach.is_cluster_dns);
            // Boxed, so that the usual query's task stays small.
            let after_hand_back = async {
                tokio::select! {
                    biased;
                    reply = &mut work => self.settle(&listener, &query, path, reply, Some(handed_back)),
                    // There is no better answer to wait for, and the name need not go to a backup upstream.
                    true = self.fallback().answers_after(handed_back), if is_same_server && wait > Duration::ZERO => {
                        record_abandoned(&query, &origin, started.elapsed());
                    }
                }
            };
            return Box::pin(after_hand_back).await;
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
        let reason = self.reason_to_hold(path, &reply);
        let Some(reason) = reason.filter(|_| query.len() <= MAX_HANDED_BACK_LEN) else {
            return listener.queue_reply(reply, path);
        };
        // If the fallback has come back since the query went there, it gets the query again.
        let handed_back = handed_back
            .filter(|earlier| !earlier.is_in_silence || self.fallback().is_silent())
            .unwrap_or_else(|| self.hand_back(listener, query, path, reason));
        if self.fallback().is_silent_now() {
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
            let has_records = reply.response().is_some_and(has_records);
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

    /// Returns whether the connection should end after this reply. If the fallback may know the
    /// name, a denial becomes SERVFAIL, which makes the client try again.
    pub fn settle_on_connection(&self, path: Path, reply: &mut Reply) -> bool {
        if self.reason_to_hold(path, reply) != Some(Reason::Failed) || self.fallback().is_silent() {
            return false;
        }
        self.fallback().suspicion.notify_one();
        if let Reply::Resolved(_, response) = reply
            && response.is_definite()
            && !has_records(response)
        {
            *response = Response {
                plugin: response.plugin,
                ..Response::failure("cluster DNS is silent, and only it can deny the name")
            };
        }
        true
    }

    fn reason_to_hold(&self, path: Path, reply: &Reply) -> Option<Reason> {
        let Reply::Resolved(job, response) = reply else {
            return None;
        };
        if !response.is_definite() {
            // Only a probe can tell one failing name from a cluster DNS that fails the node.
            self.fallback().suspicion.notify_one();
        } else if !self.fallback().cluster_dns().is_in_doubt() {
            return None;
        }
        let request = job.request();
        let facts = self.facts(request.query(), path, &request.view)?;
        if request.query().obstacle_to_relaying().is_some() {
            return (!facts.is_configured).then_some(Reason::Unsupported);
        }
        facts.reason_to_hold(response)
    }

    fn facts_of_datagram(&self, packet: &[u8], path: Path, view: &View) -> Option<Facts> {
        let query = Query::parse(packet).ok();
        self.facts(
            &query.filter(|_| packet.len() <= MAX_HANDED_BACK_LEN)?,
            path,
            view,
        )
    }

    /// `None` if this query has no fallback. `view` is the one that resolves it, which a reload may
    /// have replaced.
    fn facts(&self, query: &Query, path: Path, view: &View) -> Option<Facts> {
        let names = self.dataplane.names().names();
        let entry = names.find(view.scope()?, query.name().suffixes());
        let has = |flag| entry.is_some_and(|entry| entry.flags & flag != 0);
        if !self
            .dataplane
            .has_fallback(path.local, has(NameEntry::IN_CLUSTER))
        {
            return None;
        }
        let block = &view.route(query)?.block;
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
        let handed_back = self.fallback().note_hand_back(path.peer.ip());
        listener.queue(path, |out| out.extend_from_slice(query));
        handed_back
    }
}

/// For a query that the fallback answered while the daemon was still waiting.
fn record_abandoned(packet: &[u8], origin: &Origin, duration: Duration) {
    let Ok(query) = Query::parse(packet) else {
        return;
    };
    let response = Response {
        plugin: Plugin::Forward.name(),
        ..Response::failure(SILENT_CLUSTER_DNS)
    };
    let transaction = Transaction {
        client: &origin.client,
        query: &query,
        query_len: packet.len(),
        rcode: response.answer.rcode,
        reply_flags: Flags::default(),
        reply_len: 0,
        duration,
    };
    (origin.view).record_handed_back(origin.view.route(&query), &transaction, &response);
}

fn has_records(response: &Response) -> bool {
    response.answer.counts()[0] > 0
}
