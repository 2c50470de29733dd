//! Nodes and pods that are set up in unusual ways.

use dnsebpf_tests::*;

#[test]
fn a_pod_may_have_any_address() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    for address in ["240.0.0.2", "240.10.0.5", "100.64.0.5", "169.254.1.5"] {
        pod.ip(&format!(
            "address add {address}/32 dev eth0\nroute replace default via 169.254.1.1 src {address}"
        ));
        rig.assert_answerer(&pod, &[CLUSTER_IP, LOCAL_IP], Answerer::Daemon);
    }
}

#[test]
fn our_own_devices_addresses_cannot_be_chosen_as_local_ones() {
    let rig = Rig::new();
    let command = rig.dnsebpf(&[
        "run",
        "--local-ip=169.254.53.2",
        &format!("--cluster-dns={CLUSTER_IP}"),
    ]);
    let daemon = Daemon::spawn(&rig, command);
    assert!(!daemon.wait().success());
    assert!(daemon.log().contains("choose another local address"));
}

#[test]
fn a_large_reply_reaches_a_namespace_inside_a_pod() {
    let rig = Rig::new();
    let pod = rig.pod();
    let nested = pod.child("");
    pod.sysctl("net.ipv4.ip_forward", "1");
    pod.sysctl("net.ipv6.conf.all.forwarding", "1");
    pod.ip(&format!(
        "link add inner type veth peer name eth0 netns {}
         address add 172.17.0.1/24 dev inner
         address add fd00:17::1/64 dev inner nodad
         link set inner up",
        nested.netns_path()
    ));
    pod.nft(
        "table inet nested {
            chain postrouting { type nat hook postrouting priority 100; oifname eth0 meta l4proto { tcp, udp } masquerade; }
        }",
    );
    nested.ip("address add 172.17.0.2/24 dev eth0
         address add fd00:17::2/64 dev eth0 nodad
         link set eth0 up
         route add default via 172.17.0.1
         route add default via fd00:17::1");
    let _daemon = rig.start(&[]);
    assert_eq!(
        rig.exchange_large_messages(&nested, 1500),
        [Answerer::Daemon; 4]
    );
}

#[test]
fn a_time_namespace_changes_no_ttl_and_hides_no_freeze() {
    let rig = Rig::new();
    let pod = rig.pod();
    let mut command = rig.command("unshare");
    command.args(["--time", "--monotonic=3600"]).arg(binary());
    command.args(Rig::arguments());
    let daemon = Daemon::spawn(&rig, command).ready();
    pod.ask(CLUSTER_IP, "a.test");
    assert!(pod.ask(CLUSTER_IP, "a.test").answers[0].ttl <= 30);
    assert_eq!(daemon.kernel_hits(), 1);

    daemon.freeze();
    std::thread::sleep(std::time::Duration::from_secs(1));
    rig.assert_answerer(&pod, &[CLUSTER_IP], Answerer::Fallback);
}

#[test]
fn a_daemon_that_knows_no_cluster_dns_keeps_its_predecessors_fallback() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.start(&[]).kill();
    let name = "web.default.svc.cluster.local";
    for _ in 0..2 {
        rig.sh("rm -r /var/lib/dnsebpf");
        let daemon = rig.daemon(&["run"]);
        assert_eq!(addresses(&pod.ask(LOCAL_IP, name)), [mock_address(name)]);
        daemon.kill();
        rig.assert_answerer(&pod, &[LOCAL_IP], Answerer::Fallback);
    }
}
