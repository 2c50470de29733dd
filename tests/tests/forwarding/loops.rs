//! Upstreams that lead back to the cache.

use super::*;

const STUB: &str = "127.0.0.53";

/// A resolver on the host that, like systemd-resolved, has been pointed at the cache.
fn start_stub(node: &Node, to: IpAddr) -> Process {
    node.coredns(&format!(
        ". {{\nbind {STUB}\nforward . {to} {{\nmax_fails 0\n}}\n}}"
    ))
}

fn resolv_conf(node: &Node, servers: &[&str]) {
    let lines = servers
        .iter()
        .map(|server| format!("nameserver {server}\n"));
    node.write("/etc/resolv.conf", lines.collect::<String>());
}

#[test]
fn a_real_looping_resolver_is_reported_and_fails_no_other_zone() {
    let node = Node::new();
    let (_cluster_dns, _upstream, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    let _stub = start_stub(&node, LOCAL_IP);
    resolv_conf(&node, &["169.254.20.10", STUB, "198.51.100.1"]);
    let corefile = format!(
        "cluster.local {{\nforward . {CLUSTER_DNS}\n}}\n\
         . {{\nloop\nreload\ncache 30\nprometheus :9253\nforward . /etc/resolv.conf {{\npolicy sequential\n}}\n}}"
    );
    let daemon = node.daemon_with_corefile(&corefile, &[]);
    daemon.wait_for_log("forwarding loop: upstream 127.0.0.53:53");
    assert_eq!(daemon.metrics().count("dnsebpf_forward_loops", &[]), 1);
    let reply = pod.ask(LOCAL_IP, "a.test");
    assert_resolved(&reply, "a.test");

    resolv_conf(&node, &["169.254.20.10", STUB]);
    wait_until("the loop to be found again", || {
        daemon.log().matches("forwarding loop: ").count() == 2
    });
    // With no upstream left, a pod gets the fallback's answer, and the host a failure.
    assert_resolved(&pod.ask(LOCAL_IP, "b.test"), "b.test");
    let reply = node.ask(LOCAL_IP, "b.test");
    assert_eq!(reply.response_code, ResponseCode::ServFail);
    assert_resolved(&pod.ask(LOCAL_IP, WEB), WEB);
}

#[test]
fn a_loop_that_appears_later_is_found_without_the_directive_and_forgotten_once_mended() {
    let rig = Rig::new(&format!(
        "cache 30\nforward . {STUB} U1 {{\npolicy sequential\n}}"
    ));
    let stub = start_stub(&rig.node, NODE_IP);
    rig.assert_resolves("a.test");
    rig.daemon
        .wait_for_log("forwarding loop: upstream 127.0.0.53:53");

    drop(stub);
    let mended = MockDns::start(&rig.node, STUB);
    rig.daemon.wait_for_log("no longer loops");
    rig.assert_resolves("b.test");
    assert_eq!(mended.count("b.test"), 1);
}

#[test]
fn forwarding_to_another_of_our_own_blocks_is_no_loop() {
    let rig = Rig::new(&format!(
        "loop\nforward . {NODE_IP}:5353\n}}\n.:5353 {{\nbind {NODE_IP}\nforward . U1"
    ));
    wait_until("the check", || {
        rig.first
            .requests()
            .iter()
            .any(|request| request.record_type == RecordType::HINFO)
    });
    rig.assert_resolves("a.test");
    assert!(!rig.daemon.log().contains("forwarding loop"));
}
