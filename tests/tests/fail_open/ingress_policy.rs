//! A program that admits to a pod only the replies to what it saw the pod send, as AWS's policy
//! agent does. It sees a query after we have readdressed it.

use dnsebpf_tests::cni::Cilium;
use dnsebpf_tests::*;

#[test]
fn the_fallbacks_replies_reach_a_pod_that_admits_no_new_flow() {
    let rig = Rig::new();
    let mut agent = Cilium::without_host_routing(&rig);
    let [pod, unhooked] = [(); 2].map(|()| rig.pod());
    for pod in [&pod, &unhooked] {
        agent.manage(pod);
        agent.guard(pod);
        agent.restrict_ingress(pod, &[]);
    }
    let daemon = rig.start(&["--exclude-interface", &unhooked.veth]);
    for pod in [&pod, &unhooked] {
        rig.assert_answerer(pod, &LOCAL_IPS, Answerer::Daemon);
    }
    rig.cut_off_upstream();
    rig.assert_handed_back(&pod, &[LOCAL_IP, CLUSTER_IP_V6]);
    daemon.kill();
    for pod in [&pod, &unhooked] {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    assert_eq!(agent.drops(), 0);

    let stranger = rig.outside().connect(Transport::Udp, pod.ip).unwrap();
    stranger.send(&query("new.test", RecordType::A)).unwrap();
    wait_until("the drop", || agent.drops() == 1);
}
