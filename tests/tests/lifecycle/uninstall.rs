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
