//! `dnsebpf uninstall`.

use dnsebpf_tests::*;

#[test]
fn it_leaves_the_node_as_it_was_and_can_be_run_twice() {
    let rig = Rig::new();
    let pods = [rig.pod(), rig.bridged_pod()];
    for pod in &pods {
        rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
    }
    let before = rig.network_snapshot(&pods);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let daemon = rig.start(&[]);
        daemon.signal(signal);
        daemon.wait();
        assert_ne!(rig.network_snapshot(&pods), before);
        for _ in 0..2 {
            rig.uninstall();
            assert_eq!(rig.network_snapshot(&pods), before);
        }
        for pod in &pods {
            rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
        }
    }
}

fn start_as(rig: &Rig, installation: &str, flags: &[&str]) -> Daemon {
    let mut command = rig.dnsebpf(&[]);
    command.args(Rig::arguments()).args(flags);
    command.env("DNSEBPF_INSTALLATION", installation);
    Daemon::spawn(rig, command).ready()
}

fn uninstall_of(rig: &Rig, installation: &str) -> Process {
    Process::spawn(rig.dnsebpf(&["uninstall", "--wait=30s", "--installation", installation]))
}

#[test]
fn it_leaves_another_installation_alone_whether_that_runs_or_not() {
    let rig = Rig::new();
    let pods = [rig.pod()];
    rig.assert_answerer(&pods[0], &CLUSTER_IPS, Answerer::Fallback);
    let before = rig.network_snapshot(&pods);
    let spares = |uninstall: Process, installation: &str| {
        uninstall.wait_for_log(&format!("this node is served by {installation}"));
        assert!(uninstall.wait().success());
    };

    // On a node that they share, the one that stays takes over while the other is being removed.
    let (first, second) = (start_as(&rig, "first", &[]), start_as(&rig, "second", &[]));
    spares(uninstall_of(&rig, "second"), "first");
    let waiting = uninstall_of(&rig, "first");
    first.stop();
    spares(waiting, "second");
    rig.assert_answerer(&pods[0], &STEERED_IPS, Answerer::Daemon);

    second.kill();
    spares(uninstall_of(&rig, "first"), "second");
    rig.assert_answerer(&pods[0], &STEERED_IPS, Answerer::Fallback);

    // The chart's two DaemonSets can clean one node at the same time.
    for uninstall in ["second", "second"].map(|name| uninstall_of(&rig, name)) {
        assert!(uninstall.wait().success());
    }
    assert_eq!(rig.network_snapshot(&pods), before);
}

#[test]
fn it_sees_a_running_daemon_that_has_no_bpffs() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = start_as(&rig, "only", &["--pin-dir=/run/pins"]);
    let mut uninstall = rig.dnsebpf(&["uninstall", "--pin-dir=/run/pins", "--wait=0s"]);
    let error = String::from_utf8(uninstall.output().unwrap().stderr).unwrap();
    assert!(error.contains("still running"), "{error}");
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
}
