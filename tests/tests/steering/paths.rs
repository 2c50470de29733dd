//! Which queries reach the daemon, and by what path.

use std::net::IpAddr;
use std::time::Duration;

use dnsebpf_tests::*;

fn conntrack_entries(node: &Node, pod: &Pod) -> Vec<String> {
    let table = node.sh("conntrack -L -f ipv4; conntrack -L -f ipv6");
    let involves = |line: &str, ip: IpAddr| line.contains(&format!("={ip} "));
    let lines = table.lines().filter(|line| line.contains("port=53 "));
    let ours = lines.filter(|line| involves(line, pod.ip) || involves(line, pod.ip_v6));
    ours.map(String::from).collect()
}

#[test]
fn pods_are_steered_at_every_address_with_no_conntrack_entry_and_no_rule() {
    let rig = Rig::new();
    let pods = [rig.pod(), rig.bridged_pod()];
    let rules = rig.sh("nft list ruleset");
    let daemon = rig.start(&[]);
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
        for server in STEERED_IPS {
            let (name, hits) = (rig.new_name(), daemon.kernel_hits());
            pod.ask(server, &name);
            assert_eq!(addresses(&pod.ask(server, &name)), [mock_address(&name)]);
            assert_eq!(daemon.kernel_hits(), hits + 1, "at {server}");
        }
        assert_eq!(conntrack_entries(&rig, pod), [""; 0]);

        pod.ask(UPSTREAM, "tracked.test");
        assert_eq!(
            conntrack_entries(&rig, pod).len(),
            1,
            "other DNS is tracked as usual"
        );
    }
    assert_eq!(rig.sh("nft list ruleset"), rules);
    if uses_ipvs() {
        let connections = rig.sh("ipvsadm --list --connection --numeric");
        assert!(
            !connections.contains(&format!("{}:", pods[0].ip)),
            "{connections}"
        );
    }
}

#[test]
fn steering_holds_with_masquerading_strict_rp_filter_and_forward_drop() {
    let rig = Rig::on(
        Node::builder()
            .masquerade()
            .strict_rp_filter()
            .forward_drop(),
    );
    let pods = [rig.pod(), rig.bridged_pod()];
    let _daemon = rig.start(&[]);
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
    }
    rig.assert_answerer(&rig, &LOCAL_IPS, Answerer::Daemon);
}

#[test]
fn host_processes_hit_in_the_kernel_at_the_local_address() {
    let rig = Rig::new();
    let daemon = rig.start(&[]);
    rig.assert_answerer(&rig, &LOCAL_IPS, Answerer::Daemon);
    rig.ask(LOCAL_IP, "host.test");
    daemon.freeze();
    for server in LOCAL_IPS {
        assert_eq!(
            addresses(&rig.ask(server, "host.test")),
            [mock_address("host.test")]
        );
    }
}

#[test]
fn both_families_and_both_addresses_share_one_cache() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    for server in STEERED_IPS {
        pod.ask(server, "shared.test");
    }
    assert_eq!(
        (rig.upstream.count("shared.test"), daemon.kernel_hits()),
        (1, 3)
    );
}

#[test]
fn large_replies_and_fragmented_queries_work_at_any_mtu() {
    let rig = Rig::new();
    rig.configure(&format!("forward . {UPSTREAM} {{\nforce_tcp\n}}"));
    let pod = |(bridged, mtu)| {
        (
            rig.pod_with(PodOptions {
                bridged,
                mtu,
                ..PodOptions::default()
            }),
            mtu,
        )
    };
    let pods = [(false, 1280), (false, 9000), (true, 1280), (true, 9000)].map(pod);
    let _daemon = rig.start(&[]);
    for (pod, mtu) in &pods {
        assert_eq!(
            rig.exchange_large_messages(pod, *mtu as usize),
            [Answerer::Daemon; 4]
        );
    }
}

#[test]
fn steering_needs_no_route_and_the_hosts_route_is_repaired() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    rig.ip(&format!(
        "route add blackhole default table 7\nrule add iif {} table 7",
        pod.veth
    ));
    rig.assert_answerer(&pod, &[LOCAL_IP, CLUSTER_IP], Answerer::Daemon);

    for damage in [
        &format!("route flush table local {LOCAL_IP}"),
        "link set dnsebpf0 down",
        "link delete dnsebpf0",
    ] {
        rig.ip(damage);
        rig.assert_answerer(&pod, &[LOCAL_IP], Answerer::Daemon);
        wait_until(&format!("repair after `ip {damage}`"), || {
            let client = rig.connect(Transport::Udp, LOCAL_IP).expect("a socket");
            let client = client.timeout(Duration::from_millis(200));
            let reply = client.exchange(&query(&rig.new_name(), RecordType::A));
            reply.is_ok_and(|reply| reply.answers.len() == 1)
        });
    }
}

/// The pattern that races through conntrack and stalls glibc for five seconds.
#[test]
fn parallel_a_and_aaaa_queries_from_new_sockets_are_all_answered() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    for round in 0..2000 / slowdown() {
        let name = format!("pair{}.test", round / 2);
        let client = pod.connect(Transport::Udp, CLUSTER_IP).expect("a socket");
        for record_type in [RecordType::A, RecordType::AAAA] {
            client.send(&query(&name, record_type)).expect("send");
        }
        let mut found = [(); 2]
            .map(|()| addresses(&client.receive().expect("a reply")))
            .concat();
        found.sort();
        assert_eq!(found, [mock_address(&name), mock_address_v6(&name)]);
    }
    assert_eq!(conntrack_entries(&rig, &pod), [""; 0]);
}

#[test]
fn a_sidecar_that_redirects_dns_inside_the_pod_sees_cached_names_too() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&[]);
    pod.ask(CLUSTER_IP, "mesh.test");
    let sidecar = MockDns::start(&pod, "127.0.0.1:15053");
    pod.nft(
        "table ip mesh {
            chain output { type nat hook output priority -100; udp dport 53 redirect to :15053; }
        }",
    );
    pod.ask(CLUSTER_IP, "mesh.test");
    assert_eq!(sidecar.count("mesh.test"), 1);
}
