//! Watches for what keeps a running daemon from answering, and for its end.

use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::startup::Takeover;
use crate::clock::next_tick;
use crate::config::Zone;
use crate::dataplane::{Audience, Dataplane, Fallback, Impairment};
use crate::resolve::forward::Reach;
use crate::resolve::{Probe, Routing};
use crate::runtime::{Instance, Phase};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two probes of the cluster zone with the same configuration.
const PROBE_PAUSE: Duration = Duration::from_millis(500);
/// The time between probes when cluster DNS is not in use, or replies but queries are handed back.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn watch(instance: Arc<Instance>, dataplane: Arc<Dataplane>) {
    let mut phase = instance.phase.subscribe();
    let _ = phase.wait_for(|phase| phase.is_ready()).await;
    let fallback = dataplane.fallback();
    tokio::join!(
        watch_cluster_dns(&instance, &*dataplane),
        watch_the_node(&instance, fallback)
    );
}

/// A healthy node that is in use sends no probe, so a large cluster's DNS gets no extra load.
pub(super) async fn watch_cluster_dns(instance: &Instance, dataplane: &impl Takeover) {
    let fallback = dataplane.fallback();
    let domain = &instance.settings.cluster_domain;
    let mut last_probe = Instant::now();
    let mut has_just_probed = false;
    loop {
        let pause = async {
            if std::mem::take(&mut has_just_probed) {
                sleep(PROBE_PAUSE).await;
            }
            timeout(PROBE_PAUSE, fallback.suspicion.notified()).await
        };
        let is_suspected = tokio::select! {
            biased;
            suspicion = pause => suspicion.is_ok(),
            // New upstreams may answer, as when the API first supplies them.
            () = instance.routing_changed.notified(), if fallback.has(Impairment::ClusterDns) => false,
        };
        let routing = instance.routing();
        let is_due = reaches(&routing, domain).any(|reach| {
            let is_probe_old = last_probe.elapsed() >= PROBE_INTERVAL;
            if is_suspected {
                is_probe_old || reach.silent_for >= PROBE_PAUSE || reach.primaries_fail
            } else {
                is_probe_old && reach.silent_for >= PROBE_INTERVAL || reach.primaries_fail
            }
        });
        if !(is_due || fallback.has(Impairment::ClusterDns)) {
            continue;
        }
        let cause = routing.failure_to_answer(domain).await;
        drop(routing);
        last_probe = Instant::now();
        let phase = match cause {
            Some(_) => Phase::LocalOnly,
            None => Phase::Serving,
        };
        fallback.set_impairment(Impairment::ClusterDns, cause);
        let has_changed = (instance.phase).send_if_modified(|current| {
            current.is_ready() && std::mem::replace(current, phase) != phase
        });
        // An instance that started with no answer has not steered the ClusterIP yet.
        if has_changed && phase == Phase::Serving {
            dataplane.serve(Audience::Everyone);
        }
        has_just_probed = true;
    }
}

async fn watch_the_node(instance: &Instance, fallback: &Fallback) {
    let root = Zone::root();
    loop {
        let opened = Socket::new(Domain::IPV4, Type::DGRAM, None);
        let cause = opened.err().map(|error| error.to_string());
        fallback.set_impairment(Impairment::Sockets, cause);

        let routing = instance.routing();
        let fails = reaches(&routing, &root).any(|reach| reach.all_fail && !reach.is_cluster_dns);
        drop(routing);
        let cause = fails.then(|| "every one has failed its health check".to_owned());
        fallback.set_impairment(Impairment::Upstreams, cause);

        sleep_until(next_tick(CHECK_INTERVAL)).await;
    }
}

/// The upstreams of a zone, at each steered address that forwards it.
fn reaches<'a>(routing: &'a Routing, zone: &Zone) -> impl Iterator<Item = Reach> + use<'a> {
    let query = Probe::question(zone);
    let views = routing.steered.iter();
    views.filter_map(move |(_, view)| view.route(&query)?.block.reach(query.name()))
}
