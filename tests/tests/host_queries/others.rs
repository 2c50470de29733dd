//! What is not the host's query to the ClusterIP goes on as it would without us.

use std::net::UdpSocket;

use dnsebpf_tests::cni::SocketBalancer;
use dnsebpf_tests::*;

use crate::{assert_answerer, start, status};

#[test]
fn other_servers_and_other_senders_are_left_alone() {
    let cgroup = Cgroup::enter();
    let rig = Rig::on(Node::builder().masquerade());
    let (unhooked, other_server) = (rig.pod(), MockDns::start(rig.outside(), UPSTREAM_2));
    let cgroup_flag = format!("--cgroup={}", cgroup.path());
    let daemon = rig.start(&[&cgroup_flag, "--exclude-interface", &unhooked.veth]);
    assert_answerer(&rig, Answerer::Daemon);

    // These leave by the same exit, for the same server.
    let services = [UPSTREAM_SERVICE_IP, UPSTREAM_SERVICE_IP_V6];
    rig.assert_answerer(&rig, &services, Answerer::Fallback);
    rig.assert_answerer(&unhooked, &CLUSTER_IPS, Answerer::Fallback);
    for client in [
        rig.unconnected(CLUSTER_DNS),
        unhooked.unconnected(CLUSTER_IP),
    ] {
        assert_eq!(rig.who_answers_on(&client), Answerer::Fallback);
    }

    // Cilium's DNS proxy asks for a pod, whose identity is in the socket's mark.
    let marked = rig.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket2::SockRef::from(&marked)
        .set_mark(0x1234_0b00)
        .unwrap();
    marked.connect(CLUSTER_IP.socket_addr()).unwrap();
    let proxy = Client::Udp(marked).timeout(PATIENCE);
    assert_eq!(rig.who_answers_on(&proxy), Answerer::Fallback);

    // One socket asks the ClusterIP and another server in turn, as musl does.
    let socket = rig.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let ask = |socket: &UdpSocket, server: std::net::IpAddr| {
        let client = Client::Unconnected(socket.try_clone().unwrap(), server.socket_addr());
        let reply = (client.timeout(PATIENCE)).exchange(&query("both.test", RecordType::A));
        assert_eq!(addresses(&reply.unwrap()), [mock_address("both.test")]);
    };
    for server in [CLUSTER_IP, UPSTREAM_2, CLUSTER_IP, UPSTREAM_2] {
        ask(&socket, server);
    }
    assert_eq!(other_server.count("both.test"), 2);

    // Nothing tells the programs of the second query, since the cgroup's are gone.
    let socket = rig.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    ask(&socket, CLUSTER_IP);
    daemon.kill();
    ask(&socket, UPSTREAM_2);
    assert_eq!(other_server.count("both.test"), 3);
}

#[test]
fn the_daemons_own_queries_reach_cluster_dns() {
    let cgroup = Cgroup::enter();
    let rig = Rig::new();
    rig.configure(&format!(
        "forward tcp.test {CLUSTER_IP_V6} {{\nforce_tcp\n}}\nforward . {CLUSTER_IP}"
    ));
    let daemon = start(&rig, &cgroup);
    for name in ["udp.test", "tcp.test"] {
        for _ in 0..2 {
            assert_eq!(addresses(&rig.ask(CLUSTER_IP, name)), [mock_address(name)]);
        }
        assert_eq!(rig.cluster_dns.count(name), 1);
    }
    assert_eq!((daemon.packets("miss"), daemon.kernel_hits()), (2, 2));
}

#[test]
fn a_program_behind_ours_on_an_exit_sees_other_traffic() {
    let rig = Rig::new();
    rig.ip("link add sink up type bridge");
    let directions = ["ingress", "egress"];
    for direction in directions {
        rig.add_counting_filter("eth0", direction);
    }
    let daemon = rig.start(&[]);
    let assert_filters_count = || {
        let counts = || directions.map(|direction| rig.packets_counted("eth0", direction));
        let before = counts();
        (0..20).for_each(|_| drop(rig.ask(UPSTREAM, "other.test")));
        assert!((counts().iter().zip(before)).all(|(&now, before)| now >= before + 20));
    };
    assert_filters_count();
    rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Daemon);
    daemon.stop();
    rig.uninstall();
    assert_filters_count();
}

/// As when a CNI redirects it from a device on which our program did not see it.
#[test]
fn a_query_that_leaves_with_another_devices_mac_is_answered() {
    let rig = Rig::new();
    rig.nft(
        "table netdev cni {
            chain egress {
                type filter hook egress device eth0 priority 0
                meta l4proto { tcp, udp } th dport 53 ether saddr set 02:00:00:00:00:99
            }
        }",
    );
    rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Fallback);
    let _daemon = rig.start(&[]);
    rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Daemon);
}

/// Cilium tries to detach every program that it finds on the root, and fails to start if it cannot.
#[test]
fn the_root_cgroup_is_left_to_the_cni_and_its_balancer_ends_our_programs() {
    let cgroup = Cgroup::enter();
    let rig = Rig::new();
    cgroup.mount_as_root(&rig, "/run/cgroup");
    let _daemon = rig.start_with_endpoints(&["--cgroup=/run/cgroup"]);
    assert_eq!(cgroup.sendmsg_programs(), [0, 1]);
    assert_answerer(&rig, Answerer::Daemon);

    let mut balancer = SocketBalancer::attach(&cgroup);
    balancer.set_backends(&[CLUSTER_DNS, CLUSTER_DNS_V6], 53);
    wait_until("our programs to go", || cgroup.sendmsg_programs() == [1, 0]);
}

/// Cilium tells the host's packets from a stranger's by a mark, which the firewall sets.
#[test]
fn a_query_that_is_handed_back_keeps_its_mark() {
    let rig = Rig::new();
    rig.nft(
        "table inet cni {
            chain output { type filter hook output priority 0; meta mark set meta mark | 0xc00; }
        }
        table netdev cni {
            chain egress {
                type filter hook egress device eth0 priority 0
                udp dport 53 meta mark & 0xf00 != 0xc00 drop
            }
        }",
    );
    rig.assert_host_is_cached_and_fails_open();
}

#[test]
fn status_says_what_is_not_cached_and_why() {
    let rig = Rig::new();
    let pod = rig.pod();
    let await_status = |text: &str| wait_until(text, || status(&rig).contains(text));

    let daemon = rig.start(&["--cgroup=/run"]);
    await_status("except unconnected sockets: --cgroup /run: it is not a version 2 cgroup");
    let row = status(&rig)
        .lines()
        .find(|line| line.starts_with("eth0"))
        .map(str::to_owned);
    assert!(row.unwrap().contains("for the host"));
    rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Daemon);
    let unconnected = rig.unconnected(CLUSTER_IP);
    assert_eq!(rig.who_answers_on(&unconnected), Answerer::Fallback);
    daemon.stop();

    let daemon = rig.start(&["--host-queries=off"]);
    await_status("not cached at the ClusterIP: --host-queries is off");
    assert_eq!(rig.ingress_programs("eth0"), [""; 0]);
    assert_answerer(&rig, Answerer::Fallback);
    rig.assert_answerer(&rig, &LOCAL_IPS, Answerer::Daemon);
    daemon.stop();

    // Without tcx, this qdisc keeps the uplink from being hooked.
    rig.sh("tc qdisc add dev eth0 ingress");
    let daemon = rig.start(&[]);
    rig.assert_answerer(&pod, &CLUSTER_IPS, Answerer::Daemon);
    if daemon.log().contains("this kernel has no tcx") {
        await_status("except by eth0: cannot add a clsact qdisc");
        rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Fallback);
        rig.sh("tc qdisc del dev eth0 ingress");
        wait_until("the uplink to be hooked", || {
            !status(&rig).contains("by eth0")
        });
    }
    rig.assert_answerer(&rig, &CLUSTER_IPS, Answerer::Daemon);
}
