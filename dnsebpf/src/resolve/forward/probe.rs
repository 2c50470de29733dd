//! How a `forward` line handles the daemon's own probes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::Forwarder;
use super::transport::{Failure, Outgoing};
use super::upstream::Upstream;
use crate::config::UpstreamOrigin;
use crate::resolve::Response;
use crate::resolve::probe::Probe;
use crate::wire::{Answer, Query, ResponseCode, rcode_name};

/// One lost packet must not fail a probe.
const RESEND_DELAY: Duration = Duration::from_millis(500);

impl Forwarder {
    /// Asks the upstreams all at once, whatever their health, for the first NOERROR or NXDOMAIN.
    pub(super) async fn probe(&self, query: &Query, probe: &Probe) -> Response {
        let (query, started) = (&Outgoing::probe(query.clone()), Instant::now());
        let mut response = self.probe_once(query, probe).await;
        // It may have been lost just as an outage ended.
        if probe.detects_outage
            && !response.is_definite()
            && self.last_reply() > Some(started + RESEND_DELAY)
        {
            response = self.probe_once(query, probe).await;
        }
        response
    }

    async fn probe_once(&self, query: &Arc<Outgoing>, probe: &Probe) -> Response {
        let started = Instant::now();
        let primaries = self.options.to.iter().zip(&self.primaries);
        let backups = self.options.fallback.iter().zip(&self.backups);
        let mut attempts: FuturesUnordered<_> = primaries
            .chain(backups.filter(|_| probe.detects_outage))
            .filter(|(to, target)| !target.is_looping() && !is_own(to.address, probe))
            .map(|(to, target)| ask(&target.upstream, query).map(move |outcome| (to, outcome)))
            .collect();
        let mut cause = "there is no upstream, other than this cache".to_owned();
        while let Some((to, outcome)) = attempts.next().await {
            cause = match outcome {
                Ok(rcode @ (ResponseCode::NoError | ResponseCode::NXDomain)) => {
                    probe
                        .answered_from_resolv_conf
                        .store(to.origin == UpstreamOrigin::ResolvConf, Ordering::Relaxed);
                    return Answer::empty(rcode).into();
                }
                Ok(rcode) => format!("{} replies {}", to.address, rcode_name(rcode)),
                Err(failure) => format!("{}: {failure}", to.address),
            };
        }
        // Only the node may be cut off, so the fallback has to be tried before any expired answer.
        if let Some(fallback) = &self.fallback
            && probe.detects_outage
            && self.is_cluster_dns_silent_since(started)
        {
            fallback.note_silent_cluster_dns();
        }
        Response::failure(cause)
    }
}

async fn ask(upstream: &Upstream, query: &Arc<Outgoing>) -> Result<ResponseCode, Failure> {
    let resend = async {
        sleep(RESEND_DELAY).await;
        upstream.probe(query).await
    };
    tokio::select! {
        biased;
        outcome = upstream.probe(query) => outcome,
        outcome = resend => outcome,
    }
}

fn is_own(upstream: SocketAddr, probe: &Probe) -> bool {
    probe.own_addresses.iter().any(|own| {
        let covers = own.ip().is_unspecified() && upstream.ip().is_loopback();
        own.port() == upstream.port() && (covers || own.ip() == upstream.ip())
    })
}
