//! Metrics and logs.

use std::fs;

use dnsebpf_tests::*;

use crate::{Setup, a, corefile};

#[test]
fn coredns_series_count_every_tier() {
    let setup = Setup::new(&format!("cache 30\nbind {LOCAL_IP}"));
    let mut signed = with_edns(query("nx.test", RecordType::Unknown(999)), 1232);
    signed.edns.as_mut().unwrap().set_dnssec_ok(true);
    for _ in 0..10 {
        setup.ask("web.test");
        setup.udp(&signed);
        // Scraping must not count anything twice.
        setup.daemon.metrics();
    }
    setup.tcp(&a("web.test"));

    let metrics = setup.daemon.metrics();
    let common = [("server", "dns://169.254.20.10:53"), ("view", "")];
    let (zone, zones, udp) = (("zone", "."), ("zones", "."), ("proto", "udp"));
    for (name, labels, expected) in [
        ("dns_requests_total", &[zone][..], 21),
        (
            "dns_requests_total",
            &[udp, ("family", "1"), ("type", "A")],
            10,
        ),
        ("dns_requests_total", &[("type", "other")], 10),
        ("dns_do_requests_total", &[zone], 10),
        (
            "dns_responses_total",
            &[("rcode", "NXDOMAIN"), ("plugin", "cache")],
            9,
        ),
        ("dns_responses_total", &[("plugin", "forward")], 2),
        ("dns_request_duration_seconds_count", &[zone], 21),
        ("dns_request_size_bytes_sum", &[udp], 10 * (26 + 36)),
        ("dns_response_size_bytes_count", &[udp], 20),
        ("cache_requests_total", &[zones], 21),
        ("cache_misses_total", &[zones], 2),
        ("cache_hits_total", &[("type", "success")], 10),
        ("cache_hits_total", &[("type", "denial")], 9),
        ("cache_entries", &[zones], 2),
        ("plugin_enabled", &[zone, ("name", "forward")], 1),
    ] {
        let found = metrics.count(&format!("coredns_{name}"), &[&common, labels].concat());
        assert_eq!(found, expected, "{name} {labels:?}");
    }
    assert_eq!(
        metrics.count("dnsebpf_packets_total", &[("outcome", "hit")]),
        18
    );
    assert!(metrics.count("process_resident_memory_bytes", &[]) > 1 << 20);
    assert!(!metrics.text.contains("web.test"));
}

#[test]
fn promtool_accepts_the_page_and_the_manual_lists_all_of_it() {
    let setup = Setup::new("cache 30\nhosts /etc/hosts {\nfallthrough\n}\nhealth :8080");
    setup.ask("web.test");
    setup.ask("web.test");
    let page = setup.daemon.metrics().text;
    setup.node.write("/run/page", &page);
    setup.node.sh(&format!(
        "{} check metrics < /run/page",
        tool("promtool").display()
    ));

    let manual = fs::read_to_string(workspace_dir().join("docs/metrics.md")).unwrap();
    let names = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let unlisted: Vec<_> = names
        .filter(|name| !manual.contains(&format!("`{name}`")))
        .collect();
    assert!(unlisted.is_empty(), "docs/metrics.md lacks {unlisted:?}");
}

#[test]
fn log_prints_each_tier_alike_and_escapes_names() {
    let setup = Setup::new("cache 30\nlog");
    let mut query = with_edns(a("."), 1400);
    query.queries[0].name = Name::from_labels([&b"a\n\"b"[..], b"test"]).unwrap();
    for id in [1001, 1002] {
        query.metadata.id = id;
        setup.udp(&query);
        let line = setup.daemon.wait_for_log(&format!(" - {id} "));
        assert!(
            line.starts_with(&format!("[INFO] {}:", setup.pod.ip)),
            "{line}"
        );
        let expected = r#""A IN a\010\"b.test. udp 38 false 1400" NOERROR qr,rd,ra 54 "#;
        assert!(line.contains(expected), "{line}");
    }
    assert_eq!(setup.daemon.kernel_hits(), 1);
}

#[test]
fn log_keeps_to_its_names_classes_and_format() {
    let setup =
        Setup::new("cache 30\nlog corp.test \"seen {name} {rcode} at {local}\" {\nclass denial\n}");
    for name in [
        "nx.test",
        "web.corp.test",
        "nx.corp.test",
        "nx-last.corp.test",
    ] {
        setup.ask(name);
        setup.kernel_hit(&a(name));
    }
    let lines = |text: &str| setup.daemon.log().matches(text).count();
    wait_until("the last hit", || lines("seen nx-last") == 2);
    assert_eq!(
        lines("[INFO] seen nx.corp.test. NXDOMAIN at 169.254.20.10\n"),
        2
    );
    assert_eq!(lines("seen "), 4);
}

#[test]
fn errors_are_logged_or_consolidated() {
    let failing = "broken.test:53 {\nerrors\n}\nquiet.test:53 {\nerrors {\nconsolidate 2s \"answered$\" warning\n}\n}\n";
    let setup = Setup::with(&(corefile("errors") + failing), &[]);
    setup
        .upstream
        .respond(|request| request.empty(ResponseCode::ServFail));
    for name in [
        "relayed.test",
        "a.broken.test",
        "a.quiet.test",
        "b.quiet.test",
    ] {
        assert_eq!(setup.ask(name).response_code, ResponseCode::ServFail);
    }
    setup
        .daemon
        .wait_for_log("plugin/errors: 2 a.broken.test. A: no directive answered");
    assert!(
        setup
            .daemon
            .wait_for_log("2 errors like 'answered$'")
            .contains("WARN")
    );
    assert_eq!(setup.daemon.log().matches("plugin/errors").count(), 2);
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let setup = Setup::with(&corefile("log"), &["--log-format", "json"]);
    setup.ask("web.test");
    setup.daemon.wait_for_log("web.test");
    for line in setup.daemon.log().lines() {
        let entry: serde_json::Value = serde_json::from_str(line).expect(line);
        assert!(
            entry["level"].is_string() && entry["message"].is_string(),
            "{line}"
        );
    }
}
