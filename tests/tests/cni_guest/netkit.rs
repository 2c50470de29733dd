//! Pods behind netkit devices, with Cilium's stand-in on both ends or with no other program.

use std::time::Duration;

use dnsebpf_tests::cni::{Cilium, SocketBalancer};
use dnsebpf_tests::*;

fn netkit_pod(rig: &Rig, is_l3: bool, drops_by_default: bool) -> Pod {
    let netkit = Netkit {
        is_l3,
        drops_by_default,
    };
    rig.pod_with(PodOptions {
        netkit: Some(netkit),
        ..PodOptions::default()
    })
}

/// The pod drops by default, and its policy admits no new flow.
fn cilium_pod(rig: &Rig, cilium: &mut Cilium, is_l3: bool) -> Pod {
    let pod = netkit_pod(rig, is_l3, true);
    cilium.manage(&pod);
    cilium.guard(&pod);
    cilium.restrict_ingress(&pod, &[]);
    pod
}

#[test]
fn pods_are_served_or_left_and_fail_open_in_both_modes() {
    let rig = Rig::new();
    rig.configure(&format!("forward . {UPSTREAM} {{\nforce_tcp\n}}"));
    // Replies come through kube-proxy and the host's end, where the CNI judges them.
    let mut cilium = Cilium::without_host_routing(&rig);
    let [l2, l3, left, denied] =
        [false, true, true, false].map(|is_l3| cilium_pod(&rig, &mut cilium, is_l3));
    let plain = netkit_pod(&rig, true, false);
    l2.sh("ethtool -K eth0 tx off rx off");
    let served = [&l2, &l3, &plain];
    let daemon = rig.start_serving_only(&served);

    let mut cached = String::new();
    for pod in served {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
        cached = rig.assert_kernel_hits(&daemon, pod);
    }
    assert_eq!(
        rig.exchange_large_messages(&l3, 1500),
        [Answerer::Daemon; 4]
    );
    assert_eq!((cilium.flows_from_pods(), cilium.drops()), (0, 0));

    rig.cut_off_upstream();
    for pod in served {
        rig.assert_handed_back(pod, &STEERED_IPS);
    }
    assert_eq!(daemon.packets("handed_back"), 12);
    assert_eq!(cilium.flows_from_pods(), 8);
    rig.assert_answerer(&left, &CLUSTER_IPS, Answerer::Fallback);
    daemon.kill();
    for pod in [&l2, &l3, &plain, &left] {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    assert_eq!(
        addresses(&l3.ask(LOCAL_IP, &cached)),
        [mock_address(&cached)]
    );
    assert_eq!(rig.cluster_dns.count(&cached), 0);
    assert_eq!(cilium.drops(), 0);

    cilium.restrict_egress(&denied, &[]);
    rig.assert_unanswered(&denied, &cached);
    assert_eq!(cilium.drops(), STEERED_IPS.len() as u64);
    // The CNI still judges whatever else comes for a served pod.
    let stranger = rig.connect(Transport::Udp, l3.ip).unwrap();
    stranger.send(&query(&cached, RecordType::A)).unwrap();
    wait_until("the drop", || cilium.drops() > STEERED_IPS.len() as u64);
}

/// This is how Cilium usually runs on netkit.
#[test]
fn a_pod_behind_a_socket_load_balancer_is_cached_and_fails_open_with_no_kube_proxy() {
    let cgroup = Cgroup::enter();
    let rig = Rig::on(Node::builder().without_kube_proxy());
    let mut cilium = Cilium::install(&rig);
    let pod = cilium_pod(&rig, &mut cilium, true);
    let mut balancer = SocketBalancer::attach(&cgroup);
    balancer.set_backends(&[CLUSTER_DNS, CLUSTER_DNS_V6], 53);
    let daemon = rig.start_with_endpoints(&[]);
    wait_until("a fallback in each family", || {
        daemon.log().matches("the fallback is its pod").count() >= 2
    });

    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
    rig.assert_kernel_hits(&daemon, &pod);
    assert_eq!(cilium.flows_from_pods(), 0);
    rig.cut_off_upstream();
    rig.assert_handed_back(&pod, &STEERED_IPS);
    daemon.kill();
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Fallback);
    assert_eq!(cilium.drops(), 0);
}

#[test]
fn the_default_drop_holds_whenever_the_cnis_program_is_absent_even_with_no_daemon() {
    let rig = Rig::new();
    let mut cilium = Cilium::without_host_routing(&rig);
    let daemon = rig.start(&[]);
    let pod = netkit_pod(&rig, true, true);
    let assert_dropped = || {
        let client = pod.connect(Transport::Udp, UPSTREAM).unwrap();
        let _ = client.send(&query("dropped.test", RecordType::A));
        rig.assert_unanswered(&pod, "dropped.test");
        for mock in [&rig.upstream, &rig.cluster_dns] {
            assert_eq!(mock.count("dropped.test"), 0);
        }
    };
    let assert_passed = |answerer| {
        let name = rig.new_name();
        assert_eq!(addresses(&pod.ask(UPSTREAM, &name)), [mock_address(&name)]);
        rig.assert_answerer(&pod, &[CLUSTER_IP, LOCAL_IP_V6], answerer);
    };
    let is_steered = || {
        let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
        let name = rig.new_name();
        let client = client.timeout(Duration::from_millis(100) * slowdown());
        let _ = client.exchange(&query(&name, RecordType::A));
        rig.upstream.count(&name) > 0
    };

    wait_until("the pod to be left alone", || {
        let status = rig.dnsebpf(&["status"]).output().unwrap();
        String::from_utf8_lossy(&status.stdout).contains("it drops by default")
    });
    assert_eq!(rig.netkit_programs(&pod.veth), [0, 0]);
    assert_dropped();
    cilium.manage(&pod);
    wait_until("the pod to be hooked", is_steered);
    assert_passed(Answerer::Daemon);

    cilium.abandon(&pod);
    wait_until("the pod to be left to the CNI", || !is_steered());
    assert_dropped();
    cilium.manage(&pod);
    wait_until("the pod to be served again", is_steered);
    assert_passed(Answerer::Daemon);

    daemon.kill();
    cilium.abandon(&pod);
    assert_eq!(rig.netkit_programs(&pod.veth), [2, 1], "only ours are left");
    assert_dropped();
    cilium.manage(&pod);
    assert_passed(Answerer::Fallback);
}

#[test]
fn a_pod_is_unhooked_if_its_cni_passes_packets_without_a_verdict() {
    let rig = Rig::new();
    let pod = netkit_pod(&rig, true, true);
    let _cni = rig.attach_reflector_to_netkit(&pod.veth);
    let is_connected = || {
        let client = pod.connect(Transport::Udp, UPSTREAM_V6).unwrap();
        let client = client.timeout(Duration::from_millis(100) * slowdown());
        (client.exchange(&query("passed.test", RecordType::A))).is_ok()
    };
    wait_until("the pod to be connected", is_connected);

    let daemon = rig.start(&[]);
    wait_until("the pod to be connected again", is_connected);
    daemon.wait_for_log("passes packets without a verdict");
    wait_until("the pod to be unhooked", || {
        rig.netkit_programs(&pod.veth) == [1, 0]
    });
}

#[test]
fn an_upgrade_a_restart_and_a_rollback_lose_no_query_and_an_uninstall_leaves_nothing() {
    let rig = Rig::on(Node::builder().without_kube_proxy());
    let mut cilium = Cilium::install(&rig);
    cilium.balance_services();
    let pod = cilium_pod(&rig, &mut cilium, true);
    let before = rig.network_snapshot(&[]);
    let release = Release::latest().binary();
    let mut daemon = rig.start_binary(&release, &[]);

    let load = Load::start(&pod, CLUSTER_IP, 20, |n| format!("load{}.test", n / 2));
    for (program, answerer) in [
        (binary(), Answerer::Daemon),
        (binary(), Answerer::Daemon),
        (release, Answerer::Fallback),
    ] {
        let successor = rig.start_binary(&program, &[]);
        assert!(daemon.stop().success());
        daemon = successor;
        // A daemon that has just started may be behind, and is then bypassed for a while.
        wait_until("the successor's answers", || {
            TRANSPORTS.map(|transport| rig.who_answers(&pod, transport, CLUSTER_IP))
                == [answerer; 2]
        });
        // The release leaves only the CNI's, so the default drop is the device's again.
        let programs = if answerer == Answerer::Daemon { 3 } else { 1 };
        assert_eq!(rig.netkit_programs(&pod.veth)[0], programs);
    }
    daemon.stop();
    rig.start(&[]).stop();
    rig.uninstall();
    load.wait_for_more(5);
    load.finish().assert_all_answered();
    assert_eq!(rig.netkit_programs(&pod.veth), [1, 1]);
    assert_eq!(rig.network_snapshot(&[]), before);
}

#[test]
fn the_host_is_cached_when_cluster_dns_is_behind_netkit() {
    let mut rig = Rig::new();
    let mut cilium = Cilium::without_host_routing(&rig);
    let [l2, l3] = [false, true].map(|is_l3| netkit_pod(&rig, is_l3, true));
    for pod in [&l2, &l3] {
        cilium.manage(pod);
        cilium.guard(pod);
        let ips = [pod.ip, pod.ip_v6];
        rig.cluster_dns = MockDns::start_on_all(pod, &ips);
        rig.set_backends(ips.map(|ip| ip.socket_addr()));
        rig.sh("conntrack -F");
        rig.assert_host_is_cached_and_fails_open();
    }
}

#[test]
fn without_a_bpffs_the_hooks_end_with_the_daemon() {
    let rig = Rig::on(Node::builder().without_bpffs());
    let mut cilium = Cilium::without_host_routing(&rig);
    let pod = cilium_pod(&rig, &mut cilium, false);
    let daemon = rig.start(&[]);
    rig.assert_kernel_hits(&daemon, &pod);
    assert_eq!(rig.netkit_programs(&pod.veth), [3, 2]);
    daemon.kill();
    wait_until("the hooks to go", || {
        rig.netkit_programs(&pod.veth) == [1, 1]
    });
    rig.assert_answerer(&pod, &[CLUSTER_IP], Answerer::Fallback);
}
