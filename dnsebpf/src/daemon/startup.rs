//! Takes the hooks over, in an order that steers no query here before it can be answered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::dataplane::{Audience, Dataplane, Inherited};
use crate::kube;
use crate::runtime::{Instance, Phase};

/// How long the fallback, or the previous instance, goes on answering while directives fetch their data.
const DATA_WAIT: Duration = Duration::from_secs(5);
const DATA_POLL: Duration = Duration::from_millis(20);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// Queries get a turn after this many entries are inherited.
const INHERITED_PER_TURN: usize = 256;

/// What start-up needs of the [`Dataplane`], whose methods of the same names it calls.
pub(super) trait Takeover: Send + Sync + 'static {
    fn has_live_predecessor(&self) -> bool;
    fn inherited(&self) -> Vec<Inherited>;
    fn serve(&self, audience: Audience);
    fn take_over(&self) -> Result<()>;
}

impl Takeover for Dataplane {
    fn has_live_predecessor(&self) -> bool {
        Dataplane::has_live_predecessor(self)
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

/// Ends once every steered address is served.
pub(super) async fn bring_up(
    instance: &Instance,
    dataplane: Option<&Arc<impl Takeover>>,
) -> Result<()> {
    let deadline = Instant::now() + DATA_WAIT;
    while !instance.routing().unready().is_empty()
        && Instant::now() < deadline
        && !kube::is_unreachable()
    {
        sleep(DATA_POLL).await;
    }
    let Some(dataplane) = dataplane else {
        announce(instance, Phase::Serving);
        return Ok(());
    };

    let domain = &instance.settings.cluster_domain;
    let can_answer = async || instance.routing().can_answer(domain).await;
    let mut answers = can_answer().await;
    if !answers && dataplane.has_live_predecessor() {
        warn!("cannot yet answer for {domain}, so the running instance keeps the hooks");
    }
    // A faulty upgrade must not replace an instance that works. Nor may it become ready, which would
    // let the rollout go on to other nodes.
    while !answers && dataplane.has_live_predecessor() {
        sleep(PROBE_PAUSE).await;
        answers = can_answer().await;
    }
    let (audience, phase) = if answers {
        (Audience::Everyone, Phase::Serving)
    } else {
        (Audience::LocalAddresses, Phase::LocalOnly)
    };
    inherit(instance, dataplane).await?;
    dataplane.serve(audience);
    let hooking = dataplane.clone();
    spawn_blocking(move || hooking.take_over()).await??;
    announce(instance, phase);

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
    info!("ready to serve at {}", addresses.join(", "));
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use parking_lot::Mutex;

    use super::*;
    use crate::runtime::Task;
    use crate::simulation::run;
    use crate::simulation::script::Scenario;

    const CLUSTER_DNS_IS_BACK: &str = "upstream 10.0.0.1 => NODATA\nwait 1250ms";

    #[derive(Debug, PartialEq)]
    enum Call {
        Serve(Audience),
        TakeOver,
    }

    #[derive(Default)]
    struct FakeDataplane {
        has_live_predecessor: AtomicBool,
        calls: Mutex<Vec<Call>>,
    }

    impl Takeover for FakeDataplane {
        fn has_live_predecessor(&self) -> bool {
            self.has_live_predecessor.load(Relaxed)
        }

        fn inherited(&self) -> Vec<Inherited> {
            Vec::new()
        }

        fn serve(&self, audience: Audience) {
            self.calls.lock().push(Call::Serve(audience));
        }

        fn take_over(&self) -> Result<()> {
            self.calls.lock().push(Call::TakeOver);
            Ok(())
        }
    }

    struct Starting {
        scenario: Scenario,
        dataplane: Arc<FakeDataplane>,
        _task: Task,
    }

    impl Starting {
        async fn with_silent_cluster_dns(has_live_predecessor: bool) -> Self {
            let mut scenario = Scenario::new();
            let script = "
                corefile
                    cluster.local {
                        forward . 10.0.0.1
                    }
                end
                upstream 10.0.0.1 => silence
            ";
            scenario.play(script).await;
            let dataplane = Arc::new(FakeDataplane {
                has_live_predecessor: has_live_predecessor.into(),
                ..FakeDataplane::default()
            });
            let (instance, given) = (scenario.node.instance.clone(), dataplane.clone());
            let task = async move { bring_up(&instance, Some(&given)).await.unwrap() };
            Self {
                scenario,
                dataplane,
                _task: Task::spawn(task),
            }
        }

        /// Plays `script`, and checks the phase and the calls that were made meanwhile.
        async fn after(&mut self, script: &str, phase: Phase, calls: &[Call]) {
            self.scenario.play(script).await;
            assert_eq!(*self.scenario.node.instance.phase.borrow(), phase);
            assert_eq!(std::mem::take(&mut *self.dataplane.calls.lock()), calls);
        }
    }

    #[test]
    fn the_cluster_ip_is_steered_only_once_cluster_dns_answers() {
        run(async {
            let mut daemon = Starting::with_silent_cluster_dns(false).await;
            daemon.after("wait 999ms", Phase::Starting, &[]).await;
            let calls = [Call::Serve(Audience::LocalAddresses), Call::TakeOver];
            daemon.after("wait 2ms", Phase::LocalOnly, &calls).await;
            daemon.after("wait 1m", Phase::LocalOnly, &[]).await;
            let calls = [Call::Serve(Audience::Everyone)];
            daemon
                .after(CLUSTER_DNS_IS_BACK, Phase::Serving, &calls)
                .await;
        });
    }

    #[test]
    fn a_running_instance_keeps_the_hooks_until_the_new_one_can_answer() {
        run(async {
            let mut daemon = Starting::with_silent_cluster_dns(true).await;
            daemon.after("wait 10m", Phase::Starting, &[]).await;
            let calls = [Call::Serve(Audience::Everyone), Call::TakeOver];
            daemon
                .after(CLUSTER_DNS_IS_BACK, Phase::Serving, &calls)
                .await;
        });
    }

    #[test]
    fn the_wait_ends_when_the_running_instance_does() {
        run(async {
            let mut daemon = Starting::with_silent_cluster_dns(true).await;
            daemon.after("wait 1m", Phase::Starting, &[]).await;
            daemon.dataplane.has_live_predecessor.store(false, Relaxed);
            let calls = [Call::Serve(Audience::LocalAddresses), Call::TakeOver];
            daemon.after("wait 1251ms", Phase::LocalOnly, &calls).await;
        });
    }
}
