//! Health, readiness and signals.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use crate::{Setup, a, corefile};

const HEALTH: &str = "169.254.20.10:8080";

#[test]
fn lameduck_keeps_answering_while_readiness_fails() {
    let setup = Setup::new(&format!("health {HEALTH} {{\nlameduck 2s\n}}\nready :8181"));
    let status = |at, path| setup.node.http_get(at, path).unwrap().status;
    let ready = || status("127.0.0.1:8181", "/ready");
    assert_eq!(
        (
            status(HEALTH, "/health"),
            ready(),
            status(HEALTH, "/metrics")
        ),
        (200, 200, 404)
    );

    let stopped_at = Instant::now();
    setup.daemon.signal(Signal::SIGTERM);
    setup.daemon.wait_for_log("lameduck");
    assert_eq!((status(HEALTH, "/health"), ready()), (200, 503));
    assert_eq!(
        addresses(&setup.ask("web.test")),
        [mock_address("web.test")]
    );
    assert!(setup.daemon.wait().success());
    assert!(stopped_at.elapsed() >= Duration::from_secs(2));
}

#[test]
fn idle_http_connections_do_not_fail_the_probe() {
    let setup = Setup::new(&format!("health {HEALTH}"));
    let _idle: Vec<_> = (0..100)
        .map(|_| setup.node.tcp_stream(HEALTH).unwrap())
        .collect();
    assert_eq!(setup.node.http_get(HEALTH, "/health").unwrap().body, "OK");
}

#[test]
fn sigterm_answers_the_queries_in_hand() {
    let setup = Setup::new("cache 30");
    setup
        .upstream
        .respond(|request| Action::after(Duration::from_millis(800), request.default_reply()));
    let clients =
        [(Transport::Udp, "udp.test"), (Transport::Tcp, "tcp.test")].map(|(transport, name)| {
            let client = setup.pod.connect(transport, LOCAL_IP).unwrap();
            client.send(&a(name)).unwrap();
            wait_until("the miss", || setup.upstream.count(name) > 0);
            (client, name)
        });
    assert!(setup.daemon.stop().success());
    for (client, name) in clients {
        assert_eq!(addresses(&client.receive().unwrap()), [mock_address(name)]);
    }
}

#[test]
fn sighup_is_ignored_and_sigquit_skips_lameduck() {
    let setup = Setup::new(&format!("health {HEALTH} {{\nlameduck 1h\n}}"));
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2] {
        setup.daemon.signal(signal);
        assert_eq!(
            addresses(&setup.ask("web.test")),
            [mock_address("web.test")]
        );
    }
    setup.daemon.signal(Signal::SIGQUIT);
    assert!(setup.daemon.wait().success());
}

#[test]
fn the_cluster_ip_is_steered_only_once_cluster_names_can_be_answered() {
    let node = Node::new();
    let (cluster_dns, upstream, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    upstream.go_silent();
    let bound = corefile(&format!("cache 30\nbind {LOCAL_IP} {CLUSTER_IP}"));
    let daemon = node.daemon_with_corefile(&bound, &[]);
    let is_in = |phase| daemon.metrics().count("dnsebpf_phase", &[("phase", phase)]) == 1;
    assert!(is_in("local_only"));
    pod.ask(CLUSTER_IP, "before.cluster.local");
    assert_eq!(cluster_dns.count("before.cluster.local"), 1);

    upstream.reset();
    wait_until("the probe to succeed", || is_in("serving"));
    pod.ask(CLUSTER_IP, "after.cluster.local");
    assert_eq!(upstream.count("after.cluster.local"), 1);
}
