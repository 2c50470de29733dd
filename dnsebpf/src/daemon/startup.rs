//! From listening to steering: no query is drawn here before it can be answered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::dataplane::{Audience, Dataplane};
use crate::kube;
use crate::observe::{Instance, Phase};

/// How long the fallback, or the previous instance, goes on answering while directives fetch their data.
const DATA_WAIT: Duration = Duration::from_secs(5);
const DATA_POLL: Duration = Duration::from_millis(20);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// Queries get a turn after this many entries are inherited.
const INHERITED_PER_TURN: usize = 256;

/// Ends once every steered address is served.
pub(super) async fn bring_up(instance: Arc<Instance>) -> Result<()> {
    let deadline = Instant::now() + DATA_WAIT;
    while !instance.routing().unready().is_empty()
        && Instant::now() < deadline
        && !kube::is_unreachable()
    {
        sleep(DATA_POLL).await;
    }
    let Some(dataplane) = &instance.dataplane else {
        announce(&instance, Phase::Serving);
        return Ok(());
    };

    let domain = &instance.settings.cluster_domain;
    let can_answer = async || instance.routing().can_answer(domain).await;
    let mut answers = can_answer().await;
    if !answers && dataplane.has_live_predecessor() {
        warn!("cannot yet answer for {domain}, so the running instance keeps the hooks");
    }
    // A faulty upgrade must not displace what works, nor become ready and roll on to other nodes.
    while !answers && dataplane.has_live_predecessor() {
        sleep(PROBE_PAUSE).await;
        answers = can_answer().await;
    }
    let (audience, phase) = match answers {
        true => (Audience::Everyone, Phase::Serving),
        false => (Audience::LocalAddresses, Phase::LocalOnly),
    };
    inherit(&instance, dataplane).await?;
    dataplane.serve(audience);
    let hooking = dataplane.clone();
    spawn_blocking(move || hooking.take_over()).await??;
    announce(&instance, phase);

    if phase == Phase::LocalOnly {
        warn!(
            "cannot yet answer for {domain}, so queries to the ClusterIP keep their ordinary path"
        );
        while !can_answer().await {
            sleep(PROBE_PAUSE).await;
        }
        dataplane.serve(Audience::Everyone);
        instance.phase.send_replace(Phase::Serving);
        info!("{domain} is answered now, so the ClusterIP is steered too");
    }
    Ok(())
}

async fn inherit(instance: &Instance, dataplane: &Arc<Dataplane>) -> Result<()> {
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
    info!("ready to serve at {}", addresses.join(", "));
}
