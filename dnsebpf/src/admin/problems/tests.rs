//! Which problems the real resolver's faults give, and when they end, in simulated time.

use super::upstreams::Evidence;
use super::wording::{latency, listed};
use super::{queries, upstreams};
use crate::dataplane::Impairment;
use crate::kube::NoEndpoints;
use crate::resolve::forward::FullUpstream;
use crate::simulation::script::Scenario;
use crate::simulation::{LOCAL_IP, run};

async fn scenario(corefile: &str, script: &str) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.node.load(corefile);
    scenario.play(script).await;
    scenario
}

fn upstreams_of(scenario: &Scenario) -> Vec<FullUpstream> {
    let instance = &scenario.node.instance;
    (instance.routing()).upstreams(&instance.settings.cluster_domain)
}

#[track_caller]
fn assert_problems_with(scenario: &Scenario, evidence: Evidence, expected: &[&str]) {
    let mut problems = upstreams::problems(&upstreams_of(scenario), evidence);
    problems.extend(queries::problems(!problems.is_empty()));
    let lines = problems
        .iter()
        .map(|it| format!("{}: {}", it.kind, it.message));
    let lines = Vec::from_iter(lines);
    let fits = |(line, start): (&String, &&str)| line.starts_with(start);
    let all_fit = lines.len() == expected.len() && lines.iter().zip(expected).all(fits);
    assert!(all_fit, "{lines:#?}");
}

/// Each of `expected` is the start of a problem's kind and message.
#[track_caller]
fn assert_problems(scenario: &Scenario, expected: &[&str]) {
    assert_problems_with(scenario, Evidence::default(), expected);
}

const ONE: &str = ". {\nforward . 10.0.0.1\n}";
const TWO: &str = ". {\nforward . 10.0.0.1 10.0.0.2 {\npolicy round_robin\n}\n}";

#[test]
fn a_slow_upstream_is_a_problem_until_it_has_been_fast_for_ten_seconds() {
    run(async {
        let script = "upstream 10.0.0.1 => A 192.0.2.1 after 1500ms
            ask n{1..4}.test => A 192.0.2.1 after 1500ms";
        let mut node = scenario(ONE, script).await;
        let slow = "upstream_slow: Upstream 10.0.0.1:53 is slow: 4 of 4 queries in the last 30 s \
                    took over 500 ms, and up to 1.5 s.";
        assert_problems(&node, &[slow]);
        assert_eq!(upstreams_of(&node)[0].summary.latency_us, Some(1_500_000));

        let script = "upstream 10.0.0.1 => A 192.0.2.1 after 2ms
            wait 10s
            ask fast.test => A 192.0.2.1 after 2ms";
        node.play(script).await;
        assert_problems(&node, &[]);
        node.play("wait 1m").await;
        assert_eq!(upstreams_of(&node)[0].summary.latency_us, Some(2000));
    });
}

#[test]
fn denials_and_a_few_bad_names_are_no_problem() {
    run(async {
        let script = "upstream 10.0.0.1 => NXDOMAIN
            upstream 10.0.0.1 bad* => SERVFAIL
            upstream 10.0.0.1 far* => NODATA after 600ms
            ask n{1..100}.test => NXDOMAIN
            ask bad{1..2}.test => SERVFAIL
            ask far{1..2}.test => NODATA after 600ms";
        assert_problems(&scenario(ONE, script).await, &[]);
    });
}

#[test]
fn replicas_that_fail_alike_are_one_problem_which_an_idle_half_minute_ends() {
    run(async {
        let script = "upstream 10.0.0.1 => SERVFAIL
            upstream 10.0.0.2 => SERVFAIL
            ask n{1..8}.test => SERVFAIL within 1s";
        let mut node = scenario(TWO, script).await;
        let failing = "upstream_failing: Upstreams 10.0.0.1:53 and 10.0.0.2:53 are failing: 8 of 8 \
                       queries in the last 30 s got an error (SERVFAIL).";
        assert_problems(&node, &[failing]);
        node.play("wait 30s").await;
        assert_problems(&node, &[]);
    });
}

#[test]
fn a_replica_that_loses_queries_is_named_although_the_other_answers_them() {
    run(async {
        let script = "upstream 10.0.0.1 => A 192.0.2.1
            upstream 10.0.0.2 => A 192.0.2.1
            upstream 10.0.0.2 n* => silence
            ask n{1..8}.test => A 192.0.2.1 within 400ms";
        let losing = "upstream_timing_out: Upstream 10.0.0.2:53 is timing out: 4 of 4 queries";
        assert_problems(&scenario(TWO, script).await, &[losing]);
    });
}

#[test]
fn trouble_that_no_one_upstream_has_enough_of_is_still_reported() {
    run(async {
        let script = "upstream 10.0.0.1 => NODATA after 600ms
            upstream 10.0.0.2 => NODATA after 600ms
            ask n{1..4}.test => NODATA after 600ms";
        let slow = "queries_slow: 4 of the 4 queries that the daemon answered in the last 30 s \
                    took over 500 ms, such as n";
        assert_problems(&scenario(TWO, script).await, &[slow]);
    });
}

#[test]
fn a_configured_error_is_no_problem_but_a_name_that_no_block_takes_is() {
    run(async {
        let corefile = "blocked.test {\ntemplate ANY ANY {\nrcode REFUSED\n}\n}";
        let mut node = scenario(corefile, "ask n{1..5}.blocked.test => REFUSED").await;
        assert_problems(&node, &[]);
        node.play("ask n{1..5}.test => REFUSED").await;
        let failing = "queries_failing: 5 of the 10 queries that the daemon answered in the last \
                       30 s failed, such as n1.test. (no server block takes it).";
        assert_problems(&node, &[failing]);
    });
}

#[test]
fn a_failing_upstream_hides_no_failure_of_another_kind() {
    run(async {
        let script = "upstream 10.0.0.1 => SERVFAIL
            ask n{1..20}.stub.test => SERVFAIL
            ask n{1..5}.test => REFUSED";
        let node = scenario("stub.test {\nforward . 10.0.0.1\n}", script).await;
        assert_problems(&node, &["upstream_failing", "queries_failing: 5 of the 25"]);
    });
}

#[test]
fn one_cached_failure_that_is_asked_often_is_a_problem() {
    run(async {
        let script = "upstream 10.0.0.1 => SERVFAIL
            ask broken.test over tcp => SERVFAIL
            ask broken.test over tcp => SERVFAIL
            ask broken.test over tcp => SERVFAIL";
        let node = scenario(". {\ncache\nforward . 10.0.0.1\n}", script).await;
        assert_problems(&node, &["queries_failing: 3 of the 3"]);
    });
}

#[test]
fn refusals_name_their_clients_and_their_rate() {
    run(async {
        let script = "upstream 10.0.0.1 => A 192.0.2.1
            upstream 10.0.0.1 flood* => A 192.0.2.1 after 3s
            send flood{1..960}.test
            ask a{1..1700}.test => REFUSED
            wait 2s
            ask b{1..1700}.test => REFUSED
            ask quiet.test from pod 2 => A 192.0.2.1";
        let mut node = scenario(ONE, script).await;
        let refusing = "refusing_queries: 3400 queries were refused in the last 30 s (1700 a \
                        second), from interface 1.";
        assert_problems(&node, &[refusing]);
        node.play("wait 2s").await;
        assert_problems(&node, &["upstream_slow", refusing]);
        node.play("wait 30s").await;
        assert_problems(&node, &[]);
    });
}

#[test]
fn max_concurrent_is_named_as_the_cause_of_its_refusals() {
    run(async {
        let corefile = ". {\nforward . 10.0.0.1 {\nmax_concurrent 1\n}\n}";
        let script = "upstream 10.0.0.1 => A 192.0.2.1 after 100ms
            send first.test
            ask a{1..4}.test => REFUSED
            ask b.test from pod 2 => REFUSED";
        let refusing = "max_concurrent: 5 queries were refused in the last 30 s, from interface 1 \
                        (4) and interface 2 (1).";
        assert_problems(&scenario(corefile, script).await, &[refusing]);
    });
}

#[test]
fn the_client_whose_connections_are_reset_is_named() {
    run(async {
        let mut node = scenario(ONE, "").await;
        let _open = Vec::from_iter((0..520).map(|_| node.node.connect(3, LOCAL_IP)));
        node.play("wait 1ms").await;
        let reset = "too_many_connections: 8 TCP connections were reset in the last 30 s, from \
                     interface 3.";
        assert_problems(&node, &[reset]);
    });
}

#[test]
fn an_outage_is_one_problem_however_many_ways_it_shows() {
    run(async {
        let corefile = "cluster.local {\nforward . 10.0.0.1 10.0.0.2\n}\n\
                        . {\nforward . 10.0.0.3\n}";
        let script = "upstream 10.0.0.1 => silence
            upstream 10.0.0.2 => silence
            ask n{1..9}.cluster.local => SERVFAIL within 5s
            wait 10s";
        let mut node = scenario(corefile, script).await;
        let down = "upstream_down: Upstreams 10.0.0.1:53 and 10.0.0.2:53 are down: i/o timeout.";
        assert_problems(&node, &[down]);
        let impaired = |all: &[Impairment]| Evidence {
            impairments: all.iter().map(|&it| (it, String::new())).collect(),
            no_endpoints: None,
        };
        let evidence = impaired(&[Impairment::ClusterDns]);
        assert_problems_with(&node, evidence, &["cluster_dns_unreachable"]);

        let script = "upstream 10.0.0.3 => silence\nask a.test => SERVFAIL within 5s\nwait 10s";
        node.play(script).await;
        let mut evidence = impaired(&[Impairment::ClusterDns, Impairment::Upstreams]);
        evidence.no_endpoints = Some(NoEndpoints {
            namespace: "kube-system".into(),
            name: "kube-dns".into(),
            has_some_elsewhere: false,
        });
        let outside = "upstream_down: Upstream 10.0.0.3:53 is down: i/o timeout. Queries take the";
        assert_problems_with(&node, evidence, &["no_endpoints", outside]);
        assert_problems_with(&node, impaired(&Impairment::ALL[..3]), &["no_sockets"]);
    });
}

#[test]
fn an_upstream_has_one_row_whatever_its_roles_and_settings() {
    run(async {
        let corefile = "a.test {\nforward . 10.0.0.1 {\nmax_fails 7\n}\n}\n\
                        b.test {\nforward . 10.0.0.1\n}\n\
                        . {\nforward . 10.0.0.2 {\nfallback 10.0.0.1 10.0.0.3\n}\n}";
        let rows = upstreams_of(&scenario(corefile, "").await).into_iter();
        let rows = rows.map(
            |FullUpstream {
                 base,
                 fallback_zones,
                 ..
             }| {
                format!(
                    "{} {} {:?} {fallback_zones:?}",
                    base.address, base.fallback, base.zones
                )
            },
        );
        let mut rows = Vec::from_iter(rows);
        rows.sort();
        let expected = [
            r#"10.0.0.1:53 false [".", "a.test.", "b.test."] {"."}"#,
            r#"10.0.0.2:53 false ["."] {}"#,
            r#"10.0.0.3:53 true ["."] {"."}"#,
        ];
        assert_eq!(rows, expected);
    });
}

#[test]
fn lists_and_times_are_short() {
    let lists = [1, 2, 5, 9].map(|last| listed(1..=last));
    assert_eq!(
        lists,
        [
            "1",
            "1 and 2",
            "1, 2, 3, 4 and 5",
            "1, 2, 3, 4, 5 and 4 more"
        ]
    );
    let times = [80, 2340, 45_000, 999_900].map(std::time::Duration::from_micros);
    assert_eq!(times.map(latency), ["0.08 ms", "2.3 ms", "45 ms", "1.0 s"]);
}
