//! Pods on an Open vSwitch bridge, with the uplink on another bridge of the same datapath.

use dnsebpf_tests::cni::OpenVswitch;
use dnsebpf_tests::*;

#[test]
fn pods_are_served_or_left_and_fail_open_and_the_uplink_is_not_taken_for_a_pod() {
    let rig = Rig::new();
    let [served, allowed, denied] = [(); 3].map(|()| rig.bridged_pod());
    let switch = OpenVswitch::install(&rig, &[&served, &allowed, &denied]);
    switch.isolate(&denied);
    let daemon = rig.start_serving_only(&[&served]);

    // As in kind, the uplink is a veth. Its routes are now its bridge's.
    assert_eq!(rig.ingress_programs("eth0"), [""; 0]);
    assert_eq!(rig.ingress_programs(&served.veth).len(), 1);

    rig.assert_answerer(&served, &STEERED_IPS, Answerer::Daemon);
    let cached = rig.assert_kernel_hits(&daemon, &served);
    rig.assert_answerer(&allowed, &CLUSTER_IPS, Answerer::Fallback);
    rig.assert_answerer(&allowed, &LOCAL_IPS, Answerer::Daemon);
    rig.assert_unanswered(&denied, &cached);

    rig.cut_off_upstream();
    rig.assert_handed_back(&served, &STEERED_IPS);
    daemon.kill();
    for pod in [&served, &allowed] {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    rig.assert_unanswered(&denied, &cached);
    rig.assert_host_is_cached_and_fails_open();
}
