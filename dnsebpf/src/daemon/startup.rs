//! Takes the hooks over, in an order that steers no query here before it can be answered.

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
use crate::resolve::{Coverage, Listener, ProbeOutcome};
use crate::runtime::{Instance, Phase, wait_for_data};
use crate::wire::{Name, Query, RecordType};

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

fn first_failure(coverage: &Coverage) -> Option<String> {
    coverage.values().find_map(|outcome| match outcome {
        ProbeOutcome::Failed(cause) => Some(cause.clone()),
        _ => None,
    })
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
    // The host's queries reach an instance only at the local addresses.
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
    let zone = Name::from_wire(instance.settings.cluster_domain.wire());
    let query = Query::new(zone.unwrap_or_else(|_| Name::root()), RecordType::SOA);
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use parking_lot::Mutex;

    use super::*;
    use crate::daemon::impairments::watch_cluster_dns;
    use crate::runtime::Task;
    use crate::simulation::run;
    use crate::simulation::script::Scenario;

    const CLUSTER_DNS_IS_BACK: &str = "upstream 10.0.0.1 => NODATA\nwait 2s";

    const COREFILE: &str = "cluster.local {\nforward . 10.0.0.1\n}";
    const TRIED: Progress = Progress {
        has_tried_sources: true,
        has_read_api: true,
        is_corefile_set_aside: false,
    };
    const FULL_TAKEOVER: [Call; 2] = [Call::Serve(Audience::Everyone), Call::TakeOver];

    #[derive(Debug, PartialEq)]
    enum Call {
        Serve(Audience),
        TakeOver,
    }

    struct FakeDataplane {
        fallback: Fallback,
        has_live_predecessor: AtomicBool,
        predecessor_answers: Mutex<Option<bool>>,
        calls: Mutex<Vec<Call>>,
    }

    impl Takeover for FakeDataplane {
        fn has_live_predecessor(&self) -> bool {
            self.has_live_predecessor.load(Relaxed)
        }

        async fn predecessor_answers(&self, _: SocketAddr, _: &Zone) -> Option<bool> {
            *self.predecessor_answers.lock()
        }

        fn fallback(&self) -> &Fallback {
            &self.fallback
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
        trials: watch::Sender<Progress>,
        held_back: watch::Receiver<Option<String>>,
        _task: Task,
    }

    impl Starting {
        async fn with_silent_cluster_dns(has_live_predecessor: bool) -> Self {
            Self::new(COREFILE, "silence", has_live_predecessor).await
        }

        async fn new(corefile: &str, cluster_dns: &str, has_live_predecessor: bool) -> Self {
            let mut scenario = Scenario::new();
            scenario.node.load(corefile);
            let script = format!("upstream 10.0.0.1 => {cluster_dns}");
            scenario.play(&script).await;
            let dataplane = Arc::new(FakeDataplane {
                has_live_predecessor: has_live_predecessor.into(),
                predecessor_answers: Some(true).into(),
                fallback: Fallback::without_programs(),
                calls: Mutex::default(),
            });
            let (trials, progress) = watch::channel(TRIED);
            let (cause, held_back) = watch::channel(None);
            let (instance, given) = (scenario.node.instance.clone(), dataplane.clone());
            let task = async move {
                let bringing_up = bring_up(&instance, Some(&given), progress, cause);
                bringing_up.await.unwrap();
                watch_cluster_dns(&instance, &*given).await
            };
            Self {
                scenario,
                dataplane,
                trials,
                held_back,
                _task: Task::spawn(task),
            }
        }

        /// Plays `script`, and checks the phase, the impairment and the calls that were made meanwhile.
        async fn after(&mut self, script: &str, phase: Phase, calls: &[Call]) {
            self.scenario.play(script).await;
            assert_eq!(*self.scenario.node.instance.phase.borrow(), phase);
            let is_impaired = self.dataplane.fallback.has(Impairment::ClusterDns);
            assert_eq!(is_impaired, phase == Phase::LocalOnly);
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
    fn new_upstreams_are_probed_at_once() {
        run(async {
            let mut daemon = Starting::new(COREFILE, "REFUSED", false).await;
            let calls = [Call::Serve(Audience::LocalAddresses), Call::TakeOver];
            let script = "upstream 10.0.0.2 => NODATA\nwait 100ms";
            daemon.after(script, Phase::LocalOnly, &calls).await;
            let moved = COREFILE.replace("10.0.0.1", "10.0.0.2");
            daemon.scenario.node.load(&moved);
            let calls = [Call::Serve(Audience::Everyone)];
            daemon.after("wait 10ms", Phase::Serving, &calls).await;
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

    #[test]
    fn no_kind_of_faulty_instance_replaces_one_that_answers() {
        let other_zone = "corp.test {\nforward . 10.0.0.1\n}";
        let unbound = ". {\nbind 10.96.0.10\nforward . 10.0.0.1\n}";
        for (corefile, cluster_dns, cause) in [
            (COREFILE, "REFUSED", "10.0.0.1:53 replies REFUSED"),
            (COREFILE, "SERVFAIL", "10.0.0.1:53 replies SERVFAIL"),
            (other_zone, "NODATA", "no server block takes it"),
            (unbound, "NODATA", "cluster.local. at 169.254.20.10"),
        ] {
            run(async {
                let mut daemon = Starting::new(corefile, cluster_dns, true).await;
                daemon.after("wait 10s", Phase::Starting, &[]).await;
                let reported = daemon.held_back.borrow().clone().unwrap();
                assert!(reported.contains(cause), "{reported}");
            });
        }
    }

    #[test]
    fn a_running_instance_gives_way_once_it_has_failed_too_for_ten_seconds() {
        run(async {
            let mut daemon = Starting::with_silent_cluster_dns(true).await;
            for interruption in [None, Some(true)] {
                *daemon.dataplane.predecessor_answers.lock() = Some(false);
                daemon.after("wait 9s", Phase::Starting, &[]).await;
                *daemon.dataplane.predecessor_answers.lock() = interruption;
                daemon.after("wait 2s", Phase::Starting, &[]).await;
            }
            *daemon.dataplane.predecessor_answers.lock() = Some(false);
            daemon.after("wait 9999ms", Phase::Starting, &[]).await;
            daemon
                .after("wait 2s", Phase::LocalOnly, &FULL_TAKEOVER)
                .await;
            assert_eq!(*daemon.held_back.borrow(), None);
            let calls = [Call::Serve(Audience::Everyone)];
            daemon
                .after(CLUSTER_DNS_IS_BACK, Phase::Serving, &calls)
                .await;
        });
    }

    #[test]
    fn no_outage_lets_in_an_instance_whose_corefile_is_set_aside() {
        for cluster_dns in ["silence", "NODATA"] {
            run(async {
                let mut daemon = Starting::new(COREFILE, cluster_dns, true).await;
                (daemon.trials).send_modify(|it| it.is_corefile_set_aside = true);
                *daemon.dataplane.predecessor_answers.lock() = Some(false);
                daemon.after("wait 1m", Phase::Starting, &[]).await;
            });
        }
    }

    #[test]
    fn no_outage_lets_in_an_instance_with_no_block_for_the_zone() {
        run(async {
            let other_zone = "corp.test {\nforward . 10.0.0.1\n}";
            let mut daemon = Starting::new(other_zone, "NODATA", true).await;
            *daemon.dataplane.predecessor_answers.lock() = Some(false);
            daemon.after("wait 1m", Phase::Starting, &[]).await;
        });
    }

    #[test]
    fn a_stopping_instance_does_not_steer_the_cluster_ip_again() {
        run(async {
            let mut daemon = Starting::with_silent_cluster_dns(false).await;
            let calls = [Call::Serve(Audience::LocalAddresses), Call::TakeOver];
            daemon.after("wait 2s", Phase::LocalOnly, &calls).await;
            (daemon.scenario.node.instance.phase).send_replace(Phase::Stopping);
            daemon
                .after(CLUSTER_DNS_IS_BACK, Phase::Stopping, &[])
                .await;
        });
    }

    #[test]
    fn a_corefile_that_is_set_aside_halts_a_rollout_but_not_a_restart() {
        let set_aside = Progress {
            is_corefile_set_aside: true,
            ..TRIED
        };
        run(async {
            let mut daemon = Starting::new(COREFILE, "NODATA", true).await;
            daemon.trials.send_modify(|it| it.has_read_api = false);
            daemon.after("wait 4s", Phase::Starting, &[]).await;
            daemon.trials.send_replace(set_aside);
            daemon.after("wait 1m", Phase::Starting, &[]).await;
            daemon.trials.send_replace(TRIED);
            daemon
                .after("wait 251ms", Phase::Serving, &FULL_TAKEOVER)
                .await;

            let mut daemon = Starting::new(COREFILE, "NODATA", false).await;
            daemon.trials.send_replace(Progress::default());
            daemon.after("wait 2s", Phase::Starting, &[]).await;
            daemon.trials.send_replace(set_aside);
            daemon
                .after("wait 1ms", Phase::Serving, &FULL_TAKEOVER)
                .await;
        });
    }
}
