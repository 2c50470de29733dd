//! `dnsebpf explain` and `dnsebpf config`, with no API.

use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::console::*;

const RULES: &str = "rewrite name old.test new.test
rewrite name alias.test listed.test
template IN A made.test {
answer \"{{ .Name }} 60 IN CNAME target.cluster.local.\"
}
hosts /run/hosts {
fallthrough
}";

fn only_lookup(console: &Console, arguments: &str) -> Value {
    let explanation = console.json(&format!("explain {arguments}"));
    assert_eq!(explanation["lookups"].as_array().unwrap().len(), 1);
    explanation["lookups"][0].clone()
}

/// Each step as `DIRECTIVE:LINE`, after a `>` for each look-up that it is nested in.
fn path(lookup: &Value) -> String {
    let show = |step: &Value| {
        let nesting = ">".repeat(step["depth"].as_u64().unwrap() as usize);
        let directive = step["directive"].as_str().unwrap();
        format!("{nesting}{directive}:{}", step["lines"][0]["line"])
    };
    Vec::from_iter(lookup["steps"].as_array().unwrap().iter().map(show)).join(" ")
}

fn cache_state(lookup: &Value) -> [bool; 3] {
    let state = &find(&lookup["steps"], "directive", "cache")["cache"];
    ["in_daemon", "in_kernel", "stale"].map(|field| state[field] == true)
}

#[test]
fn a_query_is_followed_through_the_chain_and_leaves_no_mark() {
    let console = Console::new(&[]);
    let (node, daemon, pod) = (&console.node, &console.daemon, &console.pods[0]);
    node.write("/run/hosts", "# ours\n192.0.2.7 listed.test\n");
    node.write("/run/Corefile", corefile(RULES));
    daemon.wait_for_log("added source /run/hosts; changed source /run/Corefile; changed zone .:53");

    let forwarded = only_lookup(&console, "old.test.");
    assert_eq!(path(&forwarded), "block:6 cache:9 rewrite:10 forward:18");
    assert_eq!(cache_state(&forwarded), [false; 3]);
    let upstream = &forwarded["steps"][3]["upstream"];
    assert_eq!(upstream["address"], format!("{UPSTREAM}:53"));
    assert!(upstream["latency_us"].as_u64().unwrap() > 0);
    let [ours, theirs] =
        ["new.test", "old.test"].map(|it| json!([format!("A {}", mock_address(it))]));
    assert_eq!(forwarded["answer"]["records"], ours);
    assert_eq!(
        forwarded["cluster_dns"]["reply"]["answer"]["records"],
        theirs
    );
    assert_eq!(forwarded["differs"], true);
    assert_eq!(only_lookup(&console, "plain.test. AAAA")["differs"], false);

    let nested = path(&only_lookup(&console, "made.test."));
    assert_eq!(
        nested,
        "block:6 cache:9 template:12 >block:1 >cache:3 >forward:4"
    );
    let text = console.text(&format!("explain alias.test. --pod {}", pod.ip));
    assert_row(
        &text,
        &[&format!("{} asks {CLUSTER_IP}, and is served", pod.ip)],
    );
    assert_row(
        &text,
        &["Default DNS settings are assumed", "no access to the API"],
    );
    assert_row(
        &text,
        &[
            "rewrite name alias.test",
            "/run/Corefile:11",
            "listed.test. instead",
        ],
    );
    assert_row(&text, &["hosts 192.0.2.7 listed.test", "/run/hosts:2"]);
    assert_row(&text, &["cluster DNS:", "which differs"]);
    assert_row(
        &console.text("explain 192.0.2.7"),
        &["dnsebpf:", "PTR listed.test."],
    );

    assert_eq!(console.json("cache list"), json!([]));
    let metrics = daemon.metrics();
    for name in ["dns_requests", "cache_misses", "template_matches"] {
        assert_eq!(metrics.count(&format!("coredns_{name}_total"), &[]), 0);
    }

    // The upstream changes its mind, and the pod goes on getting the cached answer.
    let cached = addresses(&pod.ask(CLUSTER_IP, "plain.test"));
    (console.upstream).respond(|request| request.address(30, ip("192.0.2.99")));
    let hit = only_lookup(&console, "plain.test.");
    assert_eq!(cache_state(&hit), [true, true, false]);
    assert_eq!(
        hit["answer"]["records"],
        json!([format!("A {}", cached[0])])
    );
    let text = console.text("explain plain.test.");
    assert_row(&text, &["cache 30", "hit in the kernel", "s left"]);
    assert_row(&text, &["a miss would get A 192.0.2.99"]);
    assert_eq!(console.json("cache list")[0]["kernel_hits"], 0);
    assert_eq!(addresses(&pod.ask(CLUSTER_IP, "plain.test")), cached);

    let times = &console.json("status")["source_times"];
    let [first, second] = ["/etc/resolv.conf", "/run/hosts"].map(|it| times[it].as_str().unwrap());
    assert!(first <= second && second.len() == "2026-01-01T00:00:00Z".len());
    assert_row(&console.text("status"), &["/run/hosts", second, "applied"]);

    // Lines move, and the block and its cache stay.
    node.write("/run/Corefile", format!("# note\n{}", corefile(RULES)));
    wait_until("the new line numbers", || {
        path(&only_lookup(&console, "plain.test.")).starts_with("block:7 cache:10 forward:19")
    });
    assert_eq!(
        cache_state(&only_lookup(&console, "plain.test.")),
        [true, true, false]
    );

    console.assert_refused("explain a..test", "`a..test` is not a domain name");
    console.assert_refused("explain a.test BOGUS", "BOGUS");
    console.assert_refused(
        "explain a.test --pod shop/nobody",
        "`shop/nobody` is no pod",
    );
}

#[test]
fn an_expired_answer_is_shown_as_the_pod_would_get_it() {
    let console = Console::new(&[]);
    let stale = corefile("").replace("prometheus :9253\ncache 30", "cache 1 {\nserve_stale\n}");
    console.node.write("/run/Corefile", stale);
    console.daemon.wait_for_log("reloaded the configuration");
    let cached = addresses(&console.pods[0].ask(LOCAL_IP, "a.test"));
    (console.upstream).respond(|request| request.empty(ResponseCode::ServFail));
    let lookup = wait_for("the answer to expire", || {
        Some(only_lookup(&console, "a.test.")).filter(|it| cache_state(it) == [true, false, true])
    });
    assert_eq!(
        lookup["answer"]["records"],
        json!([format!("A {}", cached[0])])
    );
    assert_eq!(addresses(&console.pods[0].ask(LOCAL_IP, "a.test")), cached);
}

#[test]
fn a_large_configuration_is_printed_whole_within_the_memory_that_it_had() {
    let console = Console::new(&[]);
    // This pages the code in, and starts the thread.
    console.text("config");
    let rules = String::from_iter((0..30_000).map(|n| format!("rewrite name a{n}.test b.test\n")));
    console.node.write("/run/Corefile", corefile(&rules));
    // Saving it follows the reload, and takes memory too.
    wait_until("the configuration to be saved", || {
        let saved = std::fs::read_to_string(console.node.path("/var/lib/dnsebpf/config.json"));
        saved.is_ok_and(|text| text.contains("a29999"))
    });
    let before = console.daemon.memory().resident;
    let text = console.text("config");
    assert_eq!(text.matches("rewrite name").count(), 30_000);
    assert_row(
        &text,
        &["rewrite name a29999.test b.test", "# /run/Corefile:30009"],
    );
    let after = console.daemon.memory().resident;
    assert!(
        after < before + text.len() as u64 / 2,
        "{before} to {after}"
    );
    let last = path(&only_lookup(&console, "a29999.test."));
    assert_eq!(last, "block:6 cache:9 rewrite:30009 forward:30011");
}
