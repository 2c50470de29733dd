//! With no Corefile: cluster DNS first, and the host's resolvers when it is down.

use super::*;

fn start(node: &Node, extra: &[&str]) -> Daemon {
    let cluster_dns = UPSTREAM_SERVICE_IP.to_string();
    node.daemon(&[&["run", "--cluster-dns", &cluster_dns], extra].concat())
}

#[test]
fn installing_changes_no_answer_even_where_cluster_dns_is_slow() {
    let node = Node::new();
    let (cluster_dns, host, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    cluster_dns.respond(|request| match request.name.as_str() {
        "slow.corp.test" => Action::after(SECOND * 3 / 2, request.default_reply()),
        _ => request.default_reply().into(),
    });
    host.respond(|request| request.nxdomain(30));
    let _daemon = start(&node, &[]);
    for name in ["git.corp.test", "slow.corp.test"] {
        assert_resolved(&pod.ask(LOCAL_IP, name), name);
    }
    assert_eq!(host.count("git.corp.test"), 0);
}

#[test]
fn a_late_reply_from_cluster_dns_is_cached() {
    let node = Node::new();
    let (cluster_dns, _host, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    let name = "slow.corp.test";
    cluster_dns.respond(move |request| match request.name == name {
        true => Action::after(SECOND * 9 / 2, request.default_reply()),
        false => request.default_reply().into(),
    });
    let daemon = start(&node, &[]);
    let client = pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let failure = client
        .timeout(10 * SECOND)
        .exchange(&query(name, RecordType::A));
    assert_eq!(failure.unwrap().response_code, ResponseCode::ServFail);
    let replies = || (daemon.metrics()).count("coredns_proxy_request_duration_seconds_count", &[]);
    wait_until("the late reply", || replies() > 0);
    for _ in 0..2 {
        assert_resolved(&pod.ask(LOCAL_IP, name), name);
    }
    assert_eq!(daemon.kernel_hits(), 1);
}

#[test]
fn outside_names_go_to_the_hosts_resolvers_and_cluster_names_never() {
    let node = Node::new();
    let (cluster_dns, host, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    let daemon = start(&node, &[]);
    let assert_backup_answers = |name| assert_resolved(&pod.ask(LOCAL_IP, name), name);

    cluster_dns.respond(|request| request.empty(ResponseCode::ServFail));
    let failure = pod.ask(LOCAL_IP, "failing.test");
    assert_eq!(failure.response_code, ResponseCode::ServFail);
    cluster_dns.go_silent();
    assert_backup_answers("silent.test");
    let denial = pod.ask(LOCAL_IP, "nx.test");
    assert_eq!(denial.response_code, ResponseCode::NXDomain);
    drop(cluster_dns);
    assert_backup_answers("closed.test");

    assert_eq!(pod.ask(LOCAL_IP, WEB).response_code, ResponseCode::ServFail);
    assert!(
        !host
            .requests()
            .iter()
            .any(|request| request.name.ends_with("cluster.local"))
    );
    assert_eq!(
        daemon
            .metrics()
            .count("dnsebpf_forward_fallback_answers_total", &[]),
        3
    );
}

#[test]
fn a_cold_start_with_no_cluster_dns_serves_the_host_and_follows_its_resolv_conf() {
    let node = Node::new();
    let first = node.upstream();
    let second = MockDns::start(node.outside(), UPSTREAM_2);
    let _daemon = start(&node, &[]);
    assert_resolved(&node.ask(LOCAL_IP, "registry.test"), "registry.test");
    assert_eq!(
        node.ask(LOCAL_IP, WEB).response_code,
        ResponseCode::ServFail
    );
    assert_eq!(first.count(WEB), 0);

    node.write("/etc/resolv.conf", format!("nameserver {UPSTREAM_2}\n"));
    let mut names = (0..).map(|n| format!("n{n}.test"));
    wait_within(5 * SECOND, "the new resolver to be used", || {
        let name = names.next().unwrap();
        assert_resolved(&node.ask(LOCAL_IP, &name), &name);
        second.count(&name) == 1
    });
}

#[test]
fn a_resolver_that_drops_tcp_and_limits_packets_keeps_up() {
    let node = Node::new();
    let (cluster_dns, _host, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    node.outside().nft(&format!(
        "table inet limits {{ chain input {{ type filter hook input priority 0; \
         ip daddr {UPSTREAM} tcp dport 53 drop; \
         ip daddr {UPSTREAM} limit rate over 1024/second burst 200 packets drop; }}; }}"
    ));
    let _daemon = start(&node, &["--upstream", "host"]);
    let load = Load::start(&pod, LOCAL_IP, 500, |n| format!("n{n}.test"));
    load.wait_for_more(1000);
    load.finish().assert_all_answered();
    assert_eq!(cluster_dns.count("n1.test"), 0);
}
