//! After SIGKILL, when nothing could be tidied up.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use dnsebpf_tests::*;

#[test]
fn misses_go_to_cluster_dns_and_hits_go_on_until_they_expire() {
    let rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    rig.upstream.respond(|request| request.address(5, GATEWAY));
    let pods = [rig.pod(), rig.bridged_pod()];
    let daemon = rig.start(&[]);
    pods[0].ask(LOCAL_IP, "cached.test");
    let expiry = Instant::now() + Duration::from_secs(5);
    daemon.kill();

    let is_cached = |server| addresses(&pods[1].ask(server, "cached.test")) == [GATEWAY];
    assert!(STEERED_IPS.into_iter().all(is_cached));
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    std::thread::sleep(expiry.saturating_duration_since(Instant::now()));
    assert!(!STEERED_IPS.into_iter().any(is_cached));
}

#[test]
fn under_load_only_queries_already_inside_the_daemon_are_lost() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    let rate = 250 / slowdown();
    let loads = STEERED_IPS.map(|server| {
        let tag = rig.new_name();
        Load::start(&pod, server, rate, move |n| {
            format!("{}.{tag}", if n % 2 == 0 { 0 } else { n })
        })
    });
    loads[0].wait_for_more(rate as usize);
    let before_kill = Instant::now();
    daemon.kill();
    let dead = Instant::now();
    loads[0].wait_for_more(rate as usize);

    let inside = before_kill - Duration::from_millis(100) * slowdown()..dead;
    for (server, report) in STEERED_IPS.iter().zip(Load::finish_all(loads)) {
        let outside = report.lost.iter().filter(|sent| !inside.contains(sent));
        let since_death: Vec<_> = outside
            .map(|sent| sent.checked_duration_since(dead))
            .collect();
        assert!(
            report.failed.is_empty() && since_death.is_empty(),
            "{server}: {report} {since_death:?}"
        );
    }
}

#[test]
fn large_replies_and_fragmented_queries_pass_through_the_fallback() {
    let rig = Rig::new();
    let mut pods = vec![rig.pod()];
    // IPVS loses a fragmented IPv6 query from a bridge, with or without us.
    if !uses_ipvs() {
        pods.push(rig.bridged_pod());
    }
    rig.start(&[]).kill();
    for pod in &pods {
        assert_eq!(
            rig.exchange_large_messages(pod, 1500),
            [Answerer::Fallback; 4]
        );
    }
}

#[test]
fn one_socket_that_asks_both_addresses_hears_from_each() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.start(&[]).kill();
    let socket = pod.run(|| UdpSocket::bind("0.0.0.0:0")).expect("bind");
    socket.set_read_timeout(Some(PATIENCE)).expect("a timeout");
    for server in [LOCAL_IP, CLUSTER_IP, LOCAL_IP, CLUSTER_IP].map(|ip| ip.socket_addr()) {
        socket
            .send_to(&encode(&query(&rig.new_name(), RecordType::A)), server)
            .expect("send");
        assert_eq!(socket.recv_from(&mut [0; 512]).expect("a reply").1, server);
    }
}

#[test]
fn a_host_process_is_refused_rather_than_left_waiting() {
    let rig = Rig::new();
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let daemon = rig.start(&[]);
        daemon.signal(signal);
        daemon.wait();
        for server in LOCAL_IPS {
            assert_eq!(
                rig.ask(server, &rig.new_name()).response_code,
                ResponseCode::Refused
            );
            let error = rig.tcp_stream(server).expect_err("no one listens");
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        }
    }
}

#[test]
fn a_pod_created_meanwhile_resolves_at_every_address() {
    let rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    rig.start(&[]).kill();
    let pods = [rig.pod(), rig.bridged_pod()];
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    let _daemon = rig.start(&[]);
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
    }
}

#[test]
fn the_fallback_is_the_upstream_service_or_else_the_cluster_zones_target() {
    let rig = Rig::new();
    let pod = rig.pod();
    let corefile = |cluster_target| {
        let block = |zone, target| format!("{zone} {{\nbind {LOCAL_IP}\nforward . {target}\n}}\n");
        rig.write(
            Rig::COREFILE,
            block("cluster.local", cluster_target) + &block(".", UPSTREAM),
        )
    };
    rig.daemon(&["run", "--corefile", corefile(UPSTREAM_SERVICE_IP)])
        .kill();
    rig.assert_answerer(&pod, &[LOCAL_IP], Answerer::Fallback);

    let local_ip = LOCAL_IP.to_string();
    let mut command = rig.dnsebpf(&[
        "-localip",
        &local_ip,
        "-conf",
        corefile(UPSTREAM),
        "-upstreamsvc",
        "dns-b",
    ]);
    command.env("DNS_B_SERVICE_HOST", UPSTREAM_SERVICE_IP.to_string());
    Daemon::spawn(&rig, command).ready().kill();
    rig.assert_answerer(&pod, &[LOCAL_IP], Answerer::Fallback);
}

#[test]
fn under_a_managed_resolv_conf_a_new_pod_is_not_sent_to_cluster_dns_which_it_may_be() {
    let rig = Rig::new();
    let known = rig.pod();
    let resolv_conf = rig.write("/run/host-resolv.conf", format!("nameserver {UPSTREAM}\n"));
    rig.start(&["--manage-resolv-conf", resolv_conf]).kill();
    rig.assert_answerer(&known, &LOCAL_IPS, Answerer::Fallback);

    let (stranger, name) = (rig.pod(), rig.new_name());
    let client = stranger
        .connect(Transport::Udp, LOCAL_IP)
        .expect("open a socket");
    let client = client.timeout(std::time::Duration::from_millis(500));
    assert!(client.exchange(&query(&name, RecordType::A)).is_err());
    assert_eq!(rig.cluster_dns.count(&name), 0);
    rig.assert_answerer(&stranger, &CLUSTER_IPS, Answerer::Fallback);
}
