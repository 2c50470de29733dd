//! Follows one look-up as a pod would make it, for `dnsebpf explain`.
//!
//! `pod` finds the pod, `resolv_conf` is the file that kubelet gave it, and `asker` tells who answers
//! it. Each name that `search` calls for goes through the real chain with a tracer, and to cluster DNS.
//! `steps` puts the trace into words, with the lines of configuration behind it.

mod asker;
mod pod;
mod resolv_conf;
mod search;
mod steps;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use self::asker::Situation;
use self::search::Search;
use super::protocol::explain::{ClusterDnsAnswer, ExplainReply, ExplainRequest, Lookup};
use super::replies::Replies;
use crate::client::{Client, ClientId, Transport};
use crate::compare::{Summary, ask_cluster_dns};
use crate::config::Addresses;
use crate::resolve::resolve_traced;
use crate::runtime::Instance;
use crate::wire::{Edns, Query, RecordType, type_name};

/// Longer than libc waits, and shorter than the command line does.
const PATIENCE: Duration = Duration::from_secs(8);
/// Once cluster DNS has been silent, so that each further name does not wait as long.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// What glibc offers under `options edns0`.
const UDP_SIZE: u16 = 1200;

pub async fn send(
    instance: &Instance,
    replies: &mut Replies,
    request: ExplainRequest,
) -> Result<()> {
    let qtype = RecordType::from(request.qtype);
    let is_transfer = matches!(qtype, RecordType::AXFR | RecordType::IXFR);
    ensure!(!is_transfer, "a zone transfer cannot be explained");
    let situation = Situation::of(instance, &request).await?;
    let asker = &situation.asker;
    let mut search = Search::new(&request.name, &asker.search, asker.ndots, request.libc)?;
    replies.send([ExplainReply::Asker(asker.clone())]).await?;

    let mut patience = PATIENCE;
    while let Some(name) = search.next_name() {
        let mut query = Query::new(name, qtype);
        query.edns = situation.has_edns.then(|| Edns::new(UDP_SIZE, false));
        let lookup = look_up(instance, &situation, query, patience).await?;
        search.note(lookup.answer_from(asker.answered_by));
        if lookup.cluster_dns.answer().is_none() {
            patience = SHORT_PATIENCE;
        }
        replies.send([ExplainReply::Lookup(lookup.into())]).await?;
    }
    Ok(())
}

/// `patience` is how long to wait for cluster DNS.
async fn look_up(
    instance: &Instance,
    situation: &Situation,
    query: Query,
    patience: Duration,
) -> Result<Lookup> {
    // With no `await` between them, these are of the same load.
    let (routing, applied) = (instance.routing(), instance.applied.load_full());
    let client = Client {
        id: ClientId::Daemon,
        address: SocketAddr::new(situation.source, 0),
        local: SocketAddr::new(situation.asker.server, instance.settings.port),
        transport: Transport::Udp,
    };
    let view = situation.view(&routing, client.local);
    let ours = resolve_traced(query.clone(), client, view, PATIENCE);
    let theirs = cluster_dns_answer(&routing.config.addresses, &query, patience);
    let ((response, trace), cluster_dns) = tokio::join!(ours, theirs);
    let steps = spawn_blocking(move || steps::describe(trace, &applied.provenance)).await?;
    let answer = Summary::of(&query, &response.answer);
    Ok(Lookup {
        name: query.name().to_string(),
        qtype: type_name(query.qtype).into_owned(),
        steps,
        differs: cluster_dns.answer().map(|theirs| *theirs != answer),
        answer,
        ttl: response.answer.min_ttl(),
        error: response.error,
        cluster_dns,
    })
}

async fn cluster_dns_answer(
    addresses: &Addresses,
    query: &Query,
    patience: Duration,
) -> ClusterDnsAnswer {
    match tokio::time::timeout(patience, ask_cluster_dns(addresses, query)).await {
        Ok(Ok(reply)) => ClusterDnsAnswer::Reply {
            answer: Summary::of(query, &reply.answer),
            server: reply.server,
            latency_us: reply.latency.as_micros() as u64,
        },
        Ok(Err(error)) => ClusterDnsAnswer::Error(format!("{error:#}")),
        Err(_) => ClusterDnsAnswer::Error(format!("no reply in {patience:?}")),
    }
}
