//! When a starting instance takes the hooks over, on a simulated node.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::*;
use crate::daemon::impairments::watch_cluster_dns;
use crate::essential::Task;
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
