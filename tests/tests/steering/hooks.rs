//! Which interfaces are hooked, and how the hook lives with other programs.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

#[test]
fn a_new_pod_is_answered_from_its_first_query_and_hooked_within_100_ms() {
    let rig = Rig::new();
    let _daemon = rig.start(&[]);
    let mut delays = [false, true, false, true, false].map(|bridged| {
        let pod = rig.pod_with(PodOptions {
            bridged,
            ..PodOptions::default()
        });
        let created = Instant::now();
        rig.wait_until_steered(&pod);
        created.elapsed()
    });
    delays.sort();
    assert!(
        delays[2] < Duration::from_millis(100) * slowdown(),
        "{delays:?}"
    );
}

#[test]
fn changes_that_overflow_the_netlink_socket_are_not_missed() {
    let rig = Rig::new();
    let old = rig.pod();
    let daemon = rig.start(&[]);
    daemon.freeze();
    let has_overflowed = || {
        let sockets = rig.sh("cat /proc/thread-self/net/netlink");
        let mut drops = sockets
            .lines()
            .skip(1)
            .map(|line| line.split_whitespace().nth(8));
        drops.any(|count| count != Some("0"))
    };
    wait_until("the socket to overflow", || {
        let change = |n| format!("link set {} txqueuelen {n}\n", old.veth);
        rig.ip(&(1..=500).map(change).collect::<String>());
        has_overflowed()
    });
    // This removes the hook where it is a filter.
    rig.sh(&format!(
        "tc qdisc replace dev {0} clsact; tc filter del dev {0} ingress",
        old.veth
    ));
    let new = rig.pod();
    daemon.thaw();
    for pod in [&old, &new] {
        rig.wait_until_steered(pod);
    }
}

#[test]
fn a_pod_that_is_not_hooked_is_served_at_the_local_address() {
    let rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    let (hooked, routed, bridged) = (rig.pod(), rig.pod(), rig.bridged_pod());
    let _daemon = rig.start(&["--exclude-interface", "pod[12]"]);
    rig.assert_answerer(&hooked, &CLUSTER_IPS, Answerer::Daemon);
    for pod in [&routed, &bridged] {
        assert_eq!(rig.ingress_programs(&pod.veth), [""; 0]);
        rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
        rig.assert_answerer(pod, &LOCAL_IPS, Answerer::Daemon);
    }
}

#[test]
fn a_deleted_pod_leaves_no_pin_even_if_no_daemon_saw_it_go() {
    let rig = Rig::new();
    let daemon = rig.start(&[]);
    let pins = || rig.sh("find /sys/fs/bpf").lines().count();
    let before = pins();
    let (seen, unseen) = (rig.pod(), rig.pod());
    rig.wait_until_steered(&unseen);
    daemon.kill();
    rig.ip(&format!("link delete {}", unseen.veth));
    let _successor = rig.start(&[]);
    rig.ip(&format!("link delete {}", seen.veth));
    wait_until("the pods' pins to go", || pins() == before);
}

#[test]
fn other_filters_see_all_other_traffic_and_outlast_an_uninstall() {
    let rig = Rig::new();
    rig.ip("link add sink up type bridge");
    let (earlier, later) = (rig.pod(), rig.pod());
    rig.add_counting_filter(&earlier.veth, "ingress");
    let daemon = rig.start(&[]);
    rig.add_counting_filter(&later.veth, "ingress");
    let assert_filters_count = || {
        for pod in [&earlier, &later] {
            let before = rig.packets_counted(&pod.veth, "ingress");
            (0..20).for_each(|_| drop(pod.ask(UPSTREAM, "other.test")));
            assert!(rig.packets_counted(&pod.veth, "ingress") >= before + 20);
        }
    };
    assert_filters_count();
    for pod in [&earlier, &later] {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
    }
    daemon.stop();
    rig.uninstall();
    assert_filters_count();
}

/// The bandwidth plugin adds an `ingress` qdisc, which cannot coexist with `clsact`.
#[test]
fn a_pod_with_an_ingress_qdisc_is_served() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.sh(&format!("tc qdisc add dev {} ingress", pod.veth));
    let daemon = rig.start(&[]);
    rig.assert_answerer(&pod, &LOCAL_IPS, Answerer::Daemon);
    assert!(
        rig.sh(&format!("tc qdisc show dev {}", pod.veth))
            .contains("qdisc ingress")
    );
    daemon.kill();
    rig.assert_answerer(&pod, &CLUSTER_IPS, Answerer::Fallback);
}

#[test]
fn the_hook_runs_ahead_of_a_program_that_was_there_first() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.attach_reflector(&pod.veth);
    let _daemon = rig.start(&[]);
    rig.assert_answerer(&pod, &[LOCAL_IP, CLUSTER_IP], Answerer::Daemon);
    assert_eq!(pod.ask(UPSTREAM, "reflected.test").answers, []);
    assert_eq!(rig.upstream.count("reflected.test"), 0);
}

/// Calico makes an ifb device that is named for the veth, and then adds an `ingress` qdisc.
#[test]
fn calico_can_limit_the_bandwidth_of_a_new_pod_at_once_and_of_a_hooked_one_at_its_next_attempt() {
    let rig = Rig::new();
    let (limited, other) = (rig.pod(), rig.pod());
    let _daemon = rig.start(&[]);
    // The pause is long enough for a pod to be hooked.
    rig.sh(&format!(
        "ip link add cali1 up type veth peer name eth1 netns {}
         sleep 0.5
         tc qdisc add dev cali1 ingress",
        other.netns_path()
    ));

    let veth = &limited.veth;
    rig.sh(&format!(
        "ip link add bwcali$(printf {veth} | sha512sum | cut -c-9) type ifb"
    ));
    wait_until("room for the qdisc", || {
        let mut command = rig.command("tc");
        command.args(["qdisc", "add", "dev", veth, "ingress"]);
        command.output().unwrap().status.success()
    });
    rig.assert_answerer(&limited, &[LOCAL_IP], Answerer::Daemon);
    rig.assert_answerer(&other, &[CLUSTER_IP], Answerer::Daemon);
}
