//! Takes the hooks over, in an order that steers no query here before it can be answered.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::config_thread::Progress;
use super::predecessor;
use crate::config::Zone;
use crate::dataplane::{Audience, Dataplane, Fallback, Impairment, Inherited, Mode};
use crate::resolve::{Coverage, Listener, Probe, ProbeOutcome, first_failure};
use crate::runtime::{Instance, Phase, wait_for_data};

const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// A running instance gives way to one that cannot answer only after it has itself failed for this
/// long without a break. A short outage of cluster DNS must not let a faulty upgrade in.
const PREDECESSOR_GRACE: Duration = Duration::from_secs(10);
/// Queries get a turn after this many entries are inherited.
const INHERITED_PER_TURN: usize = 256;

/// What start-up needs of the [`Dataplane`], whose methods of the same names it calls.
pub(super) trait Takeover: Send + Sync + 'static {
    fn has_live_predecessor(&self) -> bool;
    /// See [`predecessor::answers`].
    fn predecessor_answers(
        &self,
        address: SocketAddr,
        domain: &Zone,
    ) -> impl Future<Output = Option<bool>> + Send {
        predecessor::answers(address, domain)
    }
    fn fallback(&self) -> &Fallback;
    fn inherited(&self) -> Vec<Inherited>;
    fn serve(&self, audience: Audience);
    fn take_over(&self) -> Result<()>;
}

impl Takeover for Dataplane {
    fn has_live_predecessor(&self) -> bool {
        Dataplane::has_live_predecessor(self)
    }

    fn fallback(&self) -> &Fallback {
        Dataplane::fallback(self)
    }

    fn inherited(&self) -> Vec<Inherited> {
        Dataplane::inherited(self)
    }

    fn serve(&self, audience: Audience) {
        Dataplane::serve(self, audience);
    }

    fn take_over(&self) -> Result<()> {
        Dataplane::take_over(self)
    }
}

/// Ends once the hooks are taken over. While a running instance is left in charge, `held_back` says
/// why. If the cluster's zone is not answered by then, `impairments` goes on probing it.
pub(super) async fn bring_up(
    instance: &Instance,
    dataplane: Option<&Arc<impl Takeover>>,
    mut trials: watch::Receiver<Progress>,
    held_back: watch::Sender<Option<String>>,
) -> Result<()> {
    // Beside a running instance there is time to wait for the API. The saved sources may lack the
    // very edit that this instance was started for, and new selectors choose no pod until then. On
    // a first start, only the API can say where cluster DNS is.
    let waits_for_api = dataplane.is_some_and(|dataplane| {
        dataplane.has_live_predecessor() || instance.routing().config.addresses.fallback.is_empty()
    });
    let has_read_api = || trials.borrow().has_read_api && !instance.findings.load().awaits_labels();
    wait_for_data(|| instance.routing().unready().is_empty() && (!waits_for_api || has_read_api()))
        .await;
    trials.wait_for(|trials| trials.has_tried_sources).await?;
    let Some(dataplane) = dataplane else {
        announce(instance, Phase::Serving);
        return Ok(());
    };

    let domain = &instance.settings.cluster_domain;
    // A faulty upgrade must not replace an instance that works. Nor may it become ready, which would
    // let the rollout go on to other nodes.
    let mut both_fail_since = None;
    let failure = loop {
        let coverage = instance.routing().steered_coverage(domain).await;
        let progress = *trials.borrow();
        let Some(fault) = reason_to_wait(instance, &**dataplane, &coverage, progress).await else {
            break first_failure(&coverage);
        };
        if !fault.is_shared {
            both_fail_since = None;
        } else if both_fail_since.get_or_insert_with(Instant::now).elapsed() >= PREDECESSOR_GRACE {
            break first_failure(&coverage);
        }
        if held_back.borrow().is_none() {
            warn!("{}, so the running instance keeps the hooks", fault.cause);
            held_back.send_replace(Some(fault.cause));
        }
        sleep(PROBE_PAUSE).await;
    };
    held_back.send_replace(None);
    let phase = match failure {
        Some(_) => Phase::LocalOnly,
        None => Phase::Serving,
    };
    // Pods keep the backup upstreams and expired answers that a running instance gave them.
    let audience = if failure.is_none() || dataplane.has_live_predecessor() {
        Audience::Everyone
    } else {
        warn!(
            "cannot yet answer for {domain}, so queries to the ClusterIP keep their ordinary \
             path. If that is not the cluster's domain, set --cluster-domain"
        );
        Audience::LocalAddresses
    };
    inherit(instance, dataplane).await?;
    let fallback = dataplane.fallback();
    fallback.set_impairment(Impairment::ClusterDns, failure);
    dataplane.serve(audience);
    let hooking = dataplane.clone();
    spawn_blocking(move || hooking.take_over()).await??;
    announce(instance, phase);
    Ok(())
}

/// What makes this instance unfit to replace a running one.
struct Fault {
    cause: String,
    /// Whether the running instance has it too.
    is_shared: bool,
}

/// Why the running instance should keep the hooks, if there is one.
async fn reason_to_wait(
    instance: &Instance,
    dataplane: &impl Takeover,
    coverage: &Coverage,
    trials: Progress,
) -> Option<Fault> {
    // Observing is a way to back out, so it must work whatever is broken.
    if !dataplane.has_live_predecessor() || instance.mode() == Mode::Observe {
        return None;
    }
    let own_fault = |cause| Fault {
        cause,
        is_shared: false,
    };
    if trials.is_corefile_set_aside {
        return Some(own_fault("the Corefile is set aside".to_owned()));
    }
    let (domain, port) = (&instance.settings.cluster_domain, instance.settings.port);
    let ask = |ip| dataplane.predecessor_answers(SocketAddr::new(ip, port), domain);
    // At a ClusterIP, the reply could be cluster DNS's and not the running instance's.
    let local = instance.routing().config.addresses.local.clone();
    let (unserved, served): (Vec<_>, Vec<_>) = local
        .into_iter()
        .partition(|&ip| coverage.get(&Listener::Steered(ip)) == Some(&ProbeOutcome::NotServed));

    if let Some(cause) = first_failure(coverage) {
        let cause = format!("cannot yet answer for {domain} ({cause})");
        if fails_for_want_of_a_block(instance, coverage) {
            return Some(own_fault(cause));
        }
        let replies = join_all(served.into_iter().map(ask)).await;
        return Some(Fault {
            cause,
            is_shared: replies.contains(&Some(false)) && !replies.contains(&Some(true)),
        });
    }
    for ip in unserved {
        if ask(ip).await == Some(true) {
            return Some(own_fault(format!("no server block takes {domain} at {ip}")));
        }
    }
    None
}

/// No outage explains this failure, and pods would be refused with no fallback.
fn fails_for_want_of_a_block(instance: &Instance, coverage: &Coverage) -> bool {
    let query = Probe::question(&instance.settings.cluster_domain);
    instance.routing().steered.iter().any(|(ip, view)| {
        let outcome = coverage.get(&Listener::Steered(*ip));
        outcome.is_some_and(ProbeOutcome::is_failure) && view.route(&query).is_none()
    })
}

async fn inherit(instance: &Instance, dataplane: &Arc<impl Takeover>) -> Result<()> {
    let reading = dataplane.clone();
    let entries = spawn_blocking(move || reading.inherited()).await?;
    let mut kept = 0;
    for turn in entries.chunks(INHERITED_PER_TURN) {
        let routing = instance.routing();
        kept += turn
            .iter()
            .filter(|entry| routing.inherit(&entry.key(), &entry.reply()))
            .count();
        yield_now().await;
    }
    if !entries.is_empty() {
        info!(
            "starting warm, with {kept} of the previous instance's {} entries",
            entries.len()
        );
    }
    Ok(())
}

fn announce(instance: &Instance, phase: Phase) {
    instance.phase.send_replace(phase);
    let routing = instance.routing();
    let steered = routing.steered.iter().map(|(ip, _)| ip.to_string());
    let addresses: Vec<_> = steered
        .chain(routing.host.keys().map(ToString::to_string))
        .collect();
    match instance.mode() {
        Mode::Serve => info!("ready to serve at {}", addresses.join(", ")),
        Mode::Observe => info!(
            "observing queries to {}; `dnsebpf preview` shows what serving would change",
            addresses.join(", ")
        ),
    }
}
