//! `dnsebpf status`

use std::time::Duration;

use dnsebpf_tests::*;
use serde_json::json;

use crate::console::*;

#[test]
fn status_shows_interfaces_upstreams_sources_and_hit_rates() {
    let console = Console::new(&["--exclude-interface", "pod1"]);
    let [hooked, excluded] = &console.pods;
    let untried = console.text("status");
    assert_row(&untried, &["198.51.100.1:53", "no reply yet"]);
    for _ in 0..3 {
        hooked.ask(CLUSTER_IP, "a.test");
    }
    hooked.exchange(Transport::Tcp, CLUSTER_IP, &query("a.test", RecordType::A));

    let status = console.json("status");
    assert_eq!(
        (&status["state"], &status["problems"]),
        (&json!("serving"), &json!([]))
    );
    assert_eq!(
        status["queries"],
        json!({"kernel_hits": 2, "userspace_hits": 1, "misses": 1})
    );
    let interface = |name| find(&status["interfaces"], "name", name);
    assert_eq!(interface(&hooked.veth)["hooked"], true);
    assert_eq!(
        interface(&hooked.veth)["addresses"][0],
        hooked.ip.to_string()
    );
    for name in [&excluded.veth, "eth0"] {
        assert!(interface(name)["hooked"] == false && interface(name)["reason"].is_string());
    }
    let text = console.text("status");
    assert_row(&text, &["Queries:  4 (50.0% kernel hits"]);
    assert_row(&text, &["Cache:    1 entry,"]);
    assert_row(&text, &[&hooked.veth, "yes"]);
    assert_row(&text, &["198.51.100.1:53", "udp", "healthy"]);
    assert_row(&text, &["/run/Corefile", "applied"]);

    console.upstream.go_silent();
    let client = hooked.connect(Transport::Udp, LOCAL_IP).unwrap();
    client.send(&query("b.test", RecordType::A)).unwrap();
    console.node.write("/run/Corefile", corefile("cach"));
    let problems = wait_for("both problems", || {
        let has_both = |problems: &serde_json::Value| {
            let text = problems.to_string();
            text.contains("upstream_down") && text.contains("set aside")
        };
        Some(console.json("status")["problems"].take()).filter(has_both)
    });
    assert_row(
        find(&problems, "kind", "upstream_down")["message"]
            .as_str()
            .unwrap(),
        &["198.51.100.1:53"],
    );
    assert_row(
        find(&problems, "kind", "config")["message"]
            .as_str()
            .unwrap(),
        &["Corefile:10"],
    );
}

#[test]
fn status_says_when_a_socket_load_balancer_bypasses_the_cache() {
    let console = Console::new(&[]);
    let [balanced, on_host_resolvers] = &console.pods;
    on_host_resolvers.ask(UPSTREAM, "a.test");
    assert_eq!(console.json("status")["state"], "serving");

    // As with a cgroup program, the packet has a backend's address before it leaves the pod.
    balanced.nft(&format!(
        "table ip balancer {{ chain output {{ type nat hook output priority -100; \
         ip daddr {CLUSTER_IP} dnat to {CLUSTER_DNS}; }}; }}"
    ));
    assert_eq!(
        addresses(&balanced.ask(CLUSTER_IP, "a.test")),
        [mock_address("a.test")]
    );
    let status = console.json("status");
    assert_eq!(status["state"], "bypassed");
    assert_eq!(
        find(&status["interfaces"], "name", &balanced.veth)["bypassing_to"],
        CLUSTER_DNS.to_string()
    );
    let text = console.text("status");
    assert_row(&text, &["bypassed", "1 pod sends", "socket load balancer"]);
    assert_row(&text, &["Remedy:", "169.254.20.10", "--socket-balancer on"]);

    balanced.ask(LOCAL_IP, "a.test");
    assert_eq!(console.json("status")["state"], "serving");
}

#[test]
fn status_reports_a_slow_upstream_a_refused_pod_and_a_missing_listener() {
    let console = Console::new(&["--metrics-address", &format!("{GATEWAY}:9353")]);
    let [flooding, _] = &console.pods;
    let delay = Duration::from_millis(1500);
    (console.upstream).respond(move |request| Action::after(delay, request.default_reply()));
    let _flood = Load::start(flooding, LOCAL_IP, 1700, |n| format!("{n}.test"));
    let status = wait_for("all three problems", || {
        let status = console.json("status");
        let problems = status["problems"].to_string();
        let kinds = ["upstream_slow", "refusing_queries", "not_listening"];
        (kinds.iter().all(|kind| problems.contains(kind))).then_some(status)
    });
    let upstream = find(&status["upstreams"], "address", "198.51.100.1:53");
    assert!(upstream["latency_us"].as_u64().unwrap() >= 1_500_000);
    let text = console.text("status");
    println!("{text}");
    assert_row(&text, &["198.51.100.1:53", "udp", "slow", " s "]);
    assert_row(&text, &["were refused", &format!("from {}", flooding.ip)]);
    assert_row(&text, &["Remedy:", "dnsebpf top"]);
}

#[test]
fn a_namespace_that_narrows_nothing_gets_a_warning() {
    let console = Console::new(&[]);
    let warns = |command: &str| {
        let output = console.run(command);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stderr).contains("--namespace has no effect")
    };
    for command in ["status", "config", "cache list"] {
        assert!(warns(&format!("{command} -n shop")), "{command}");
        assert!(!warns(command), "{command}");
    }
    assert!(!warns("explain a.test -n shop"));
    assert_eq!(console.json("config -n shop"), console.json("config"));
}
