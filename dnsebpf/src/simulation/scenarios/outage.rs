//! `serve_stale outage`, as the built-in Corefile has it.

use crate::simulation::script;

/// Cluster DNS is 10.0.0.1, and the host's resolver 10.0.0.2. Every name has expired.
fn run(steps: &str) {
    let cache = "cache {\nsuccess 9999 30 0\ndenial 9999 5 0\nprefetch 2\nserve_stale 1h outage\n}";
    script::run(&format!(
        "
        corefile
            cluster.local {{
                {cache}
                forward . 10.0.0.1
            }}
            . {{
                {cache}
                forward . 10.0.0.1 {{
                    fallback 10.0.0.2
                }}
            }}
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 nx* => NXDOMAIN
        upstream 10.0.0.2 => A 192.0.2.2
        upstream 10.0.0.2 private.test => NXDOMAIN
        ask web{{1..3}}.cluster.local => A 192.0.2.1
        ask nx{{1..3}}.cluster.local => NXDOMAIN
        ask public.test => A 192.0.2.1
        ask private.test => A 192.0.2.1
        wait 30s
        {steps}
        "
    ));
}

#[test]
fn nothing_expired_is_served_while_cluster_dns_is_healthy() {
    run("
        upstream 10.0.0.1 web1.cluster.local => A 192.0.2.9 after 3s
        ask web1.cluster.local => A 192.0.2.9 after 3s
        upstream 10.0.0.1 web2.cluster.local => SERVFAIL
        ask web2.cluster.local => SERVFAIL
        upstream 10.0.0.1 web3.cluster.local => silence
        ask web3.cluster.local => SERVFAIL after 4400ms
        upstream 10.0.0.1 nx1.cluster.local => A 192.0.2.9
        ask nx1.cluster.local with a subnet => A 192.0.2.9
        upstream 10.0.0.1 private.test => NXDOMAIN
        ask private.test => NXDOMAIN
        upstream 10.0.0.1 public.test => SERVFAIL
        upstream 10.0.0.2 => SERVFAIL
        ask public.test => SERVFAIL

        upstream 10.0.0.1 => A 192.0.2.9 after 900ms
        ask nx2.cluster.local => A 192.0.2.9 after 900ms
    ");
}

#[test]
fn only_the_first_query_waits_long_for_a_silent_cluster_dns() {
    run("
        upstream 10.0.0.1 => silence
        ask nx1.cluster.local => NXDOMAIN ttl 5 after 1100ms
        ask nx{2..3}.cluster.local => NXDOMAIN ttl 5 after 200ms
        ask web1.cluster.local over tcp => A 192.0.2.1 ttl 30 within 200ms
        wait 20s
        ask web1.cluster.local => A 192.0.2.1 after 200ms
        ask new.cluster.local => SERVFAIL after 3500ms
    ");
}

#[test]
fn every_kind_of_outage_is_covered_for_an_hour() {
    for failure in ["close", "SERVFAIL"] {
        run(&format!(
            "
            upstream 10.0.0.1 => {failure}
            ask nx1.cluster.local => NXDOMAIN
            wait 59m59s
            ask web1.cluster.local => A 192.0.2.1
            upstream 10.0.0.1 => SERVFAIL
            wait 1s
            ask web1.cluster.local => SERVFAIL
            "
        ));
    }
}

#[test]
fn failing_names_add_little_load_to_a_healthy_cluster_dns() {
    let queries = "ask web1.cluster.local => SERVFAIL\nask web2.cluster.local => SERVFAIL\n";
    let queries = format!("{queries}wait 400ms\n").repeat(10);
    // Each name is asked once before it expires, once as an expired name, and once as a miss.
    run(&format!(
        "
        upstream 10.0.0.1 web* => SERVFAIL
        {queries}
        10.0.0.1 was asked web1.cluster.local 3 times
        10.0.0.1 was asked web2.cluster.local 3 times
        10.0.0.1 was asked cluster.local 1 times

        upstream 10.0.0.1 web* => A 192.0.2.9
        wait 2s
        ask web1.cluster.local => A 192.0.2.9
        upstream 10.0.0.1 => SERVFAIL
        ask nx1.cluster.local => NXDOMAIN
        "
    ));
}

#[test]
fn a_refusal_is_no_outage() {
    run("
        upstream 10.0.0.1 => REFUSED
        ask web1.cluster.local => REFUSED
    ");
}

#[test]
fn answers_are_fresh_as_soon_as_cluster_dns_is_back() {
    run("
        upstream 10.0.0.1 => silence
        ask web{1..3}.cluster.local => A 192.0.2.1 within 1100ms
        ask web{1..3}.cluster.local => A 192.0.2.1 within 200ms
        upstream 10.0.0.1 => A 192.0.2.9
        ask web1.cluster.local => A 192.0.2.9

        wait 1s
        upstream 10.0.0.1 web2.cluster.local => SERVFAIL
        ask web2.cluster.local => SERVFAIL
    ");
}

#[test]
fn a_backups_answer_beats_an_expired_one_but_its_denial_does_not() {
    run("
        upstream 10.0.0.1 => silence
        ask web1.cluster.local => A 192.0.2.1 after 1100ms
        ask public.test => A 192.0.2.2 after 700ms
        ask private.test => A 192.0.2.1 within 1800ms
        wait 10m
        ask private.test => A 192.0.2.1 within 1200ms

        upstream 10.0.0.2 => silence
        ask public.test => A 192.0.2.2 within 1600ms
    ");
}

#[test]
fn the_line_that_takes_a_name_says_whether_its_denial_is_a_backups() {
    script::run(
        "
        corefile
            cluster.local {
                forward . 10.0.0.1
            }
            . {
                cache {
                    success 9999 30 0
                    serve_stale 1h outage
                }
                forward test 10.0.0.3 {
                    except private.test
                }
                forward . 10.0.0.1 {
                    fallback 10.0.0.2
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.2 => NXDOMAIN
        ask private.test => A 192.0.2.1
        wait 30s
        upstream 10.0.0.1 => silence
        ask private.test => A 192.0.2.1 within 2s
        wait 10m
        ask private.test => A 192.0.2.1 within 2s
        ",
    );
}

#[test]
fn a_prefetch_in_an_outage_does_not_lose_a_private_name() {
    run("
        ask private.test over tcp => A 192.0.2.1
        upstream 10.0.0.1 => close
        ask private.test over tcp => A 192.0.2.1
        ask private.test over tcp => A 192.0.2.1
        wait 29s
        10.0.0.2 was asked private.test 1..9 times
        wait 1m
        ask private.test => A 192.0.2.1
    ");
}

#[test]
fn a_name_that_is_flushed_during_the_wait_is_not_served() {
    run("
        upstream 10.0.0.1 => silence
        send web1.cluster.local
        wait 500ms
        flush web1.cluster.local
        expect web1.cluster.local => SERVFAIL after 3600ms
    ");
}

#[test]
fn many_queries_share_one_probe() {
    run("
        upstream 10.0.0.1 => silence
        ask web{1..3}.cluster.local => A 192.0.2.1 after 1100ms
        10.0.0.1 was asked cluster.local 5 times    # `forward` asks three times whether it is alive.
    ");
}

#[test]
fn a_probe_that_was_lost_as_the_outage_ended_serves_nothing_expired() {
    run("
        upstream 10.0.0.1 => silence
        ask web1.cluster.local => A 192.0.2.1 after 1100ms
        ask web1.cluster.local => A 192.0.2.1 after 200ms
        wait 500ms
        upstream 10.0.0.1 => A 192.0.2.9
        upstream 10.0.0.1 web2.cluster.local => A 192.0.2.9 after 600ms
        send web2.cluster.local
        wait 150ms
        ask web3.cluster.local => A 192.0.2.9
        expect web2.cluster.local => A 192.0.2.9 after 600ms
    ");
}
