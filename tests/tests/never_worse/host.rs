//! The host at the ClusterIP: a daemon that is replaced, slow or cut off, and a pod on its uplink.

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::*;

#[test]
fn no_query_is_lost_to_an_upgrade_or_to_a_daemon_that_seldom_runs() {
    let rig = Rig::new();
    let old = rig.start(&[]);
    let loads = CLUSTER_IPS.map(|server| {
        let unique = rig.new_name();
        let name = move |n| format!("{}.{unique}", if n % 2 == 0 { 0 } else { n });
        Load::start(&rig, server, 400, name)
    });
    let new = rig.start(&[]);
    old.stop();
    for _ in 0..5 {
        new.signal(Signal::SIGSTOP);
        sleep(Duration::from_millis(300));
        new.thaw();
        sleep(Duration::from_millis(10));
    }
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
    assert!(new.kernel_hits() > 0 && new.packets("fallback_passed") > 0);
}

/// The daemon must see that the fallback replied, or it would send its own failure as well.
#[test]
fn a_query_that_is_handed_back_gets_one_reply() {
    let rig = Rig::new();
    let _daemon = rig.start(&[]);
    rig.nft(&format!(
        "table ip broken {{
            chain output {{ type filter hook output priority 0; ip daddr {UPSTREAM} reject; }}
        }}"
    ));
    let client = rig.connect(Transport::Udp, CLUSTER_IP).unwrap();
    assert_eq!(rig.who_answers_on(&client), Answerer::Fallback);
    let second = client.timeout(Duration::from_millis(1500)).receive();
    assert!(second.is_err(), "{second:?}");
}

/// Its packets leave by the host's uplink with its own socket attached, as a host process's do.
#[test]
fn a_macvlan_pod_is_not_taken_for_the_host() {
    let rig = Rig::new();
    let pod = rig.child("");
    rig.ip(&format!(
        "link add link eth0 name net1 netns {} type macvlan",
        pod.netns_path()
    ));
    pod.ip(&format!(
        "address add 192.0.2.9/24 dev net1\nlink set net1 up\nroute add default via {GATEWAY}"
    ));
    rig.outside().add_loopback_addresses(&[CLUSTER_IP]);
    let beyond_the_node = MockDns::start(rig.outside(), CLUSTER_IP);
    let _daemon = rig.start(&[]);
    let cached = query("cached.test", RecordType::A);
    rig.exchange(Transport::Udp, CLUSTER_IP, &cached);
    for transport in TRANSPORTS {
        pod.exchange(transport, CLUSTER_IP, &cached);
    }
    assert_eq!(rig.upstream.count("cached.test"), 1);
    assert_eq!(beyond_the_node.count("cached.test"), 2);
}
