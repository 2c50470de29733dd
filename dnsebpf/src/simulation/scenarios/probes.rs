//! `Routing::can_answer`.

use std::time::Duration;

use tokio::time::Instant;

use crate::simulation::run;
use crate::simulation::script::Scenario;

/// Loads `corefile`, plays `script`, and probes. 10.0.0.1 answers unless the script says otherwise.
fn can_answer(corefile: &str, script: &str) -> bool {
    run(async {
        let mut scenario = Scenario::new();
        scenario.node.load(corefile);
        scenario.play("upstream 10.0.0.1 => NODATA").await;
        scenario.play(script).await;
        let instance = &scenario.node.instance;
        let (entries, started) = (instance.cache.store().entries(), Instant::now());
        let domain = &instance.settings.cluster_domain;
        let answers = instance.routing().can_answer(domain).await;
        assert!(started.elapsed() <= Duration::from_secs(1));
        assert_eq!(instance.cache.store().entries(), entries);
        answers
    })
}

fn block(zone: &str, directives: &str) -> String {
    format!("{zone} {{\n{directives}\n}}\n")
}

#[test]
fn only_noerror_and_nxdomain_from_a_primary_upstream_count() {
    let corefile = block(".", "cache\nforward . 10.0.0.1 {\nfallback 10.0.0.2\n}");
    for (reaction, expected) in [
        ("=> NODATA", true),
        ("=> NXDOMAIN after 900ms", true),
        ("once => silence", true),
        ("=> REFUSED", false),
        ("=> SERVFAIL", false),
        ("=> silence", false),
        ("=> close", false),
    ] {
        let script = format!("upstream 10.0.0.2 => NXDOMAIN\nupstream 10.0.0.1 {reaction}");
        assert_eq!(can_answer(&corefile, &script), expected, "{reaction}");
    }
}

#[test]
fn one_good_upstream_is_enough() {
    let corefile = block(".", "forward . 10.0.0.2 10.0.0.3 10.0.0.1");
    let script = "
        upstream 10.0.0.2 => REFUSED
        upstream 10.0.0.1 => NODATA after 10ms
    ";
    assert!(can_answer(&corefile, script));
}

#[test]
fn a_probe_meets_the_directives_that_a_query_would() {
    let forward = "forward . 10.0.0.1";
    let good = block(".", forward);
    for corefile in [
        block("corp.test", forward),
        block(".", "errors"),
        block(".", "forward . 10.0.0.1 {\nexcept cluster.local\n}"),
        block(".", &format!("hosts {{\n192.0.2.1 a.test\n}}\n{forward}")),
        block(".", "template ANY ANY {\nrcode REFUSED\n}"),
        block("svc.cluster.local", "forward . 10.0.0.2") + &good,
        block("cluster.local", "bind 10.96.0.10\nforward . 10.0.0.2") + &good,
    ] {
        assert!(!can_answer(&corefile, ""), "{corefile}");
    }
    for corefile in [
        block(".", &format!("bind 10.96.0.10\n{forward}")),
        block("corp.test", "forward . 10.0.0.2") + &good,
    ] {
        assert!(can_answer(&corefile, ""), "{corefile}");
    }
}

#[test]
fn our_own_address_is_no_upstream() {
    let corefile = block(".", "forward . 169.254.20.10");
    assert!(!can_answer(&corefile, "upstream 169.254.20.10 => NODATA"));
}

#[test]
fn a_full_forward_does_not_fail_a_probe() {
    let corefile = block(".", "forward . 10.0.0.1 {\nmax_concurrent 1\n}");
    let script = "
        upstream 10.0.0.1 slow.test => silence
        send slow.test
        wait 1ms
        ask other.test => REFUSED
    ";
    assert!(can_answer(&corefile, script));
}
