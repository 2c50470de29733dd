//! `dnsebpf uninstall`.

use dnsebpf_tests::*;

fn snapshot(node: &Node, pods: &[Pod]) -> String {
    let state = node.sh("ip -o link | cut -d: -f2
         ip -o address | cut -d' ' -f2-
         for family in -4 -6; do ip $family route show table all | sort; ip $family rule; done
         ip neighbour show nud permanent
         nft list ruleset
         find /sys/fs/bpf | sort");
    let hooks: Vec<_> = pods
        .iter()
        .map(|pod| node.ingress_programs(&pod.veth))
        .collect();
    format!("{state}{hooks:?}")
}

#[test]
fn it_leaves_the_node_as_it_was_and_can_be_run_twice() {
    let rig = Rig::new();
    let pods = [rig.pod(), rig.bridged_pod()];
    for pod in &pods {
        rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
    }
    let before = snapshot(&rig, &pods);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let daemon = rig.start(&[]);
        daemon.signal(signal);
        daemon.wait();
        assert_ne!(snapshot(&rig, &pods), before);
        for _ in 0..2 {
            let output = rig.dnsebpf(&["uninstall"]).output().expect("run");
            assert!(output.status.success(), "{output:?}");
            assert_eq!(snapshot(&rig, &pods), before);
        }
        for pod in &pods {
            rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
        }
    }
}
