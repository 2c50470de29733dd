//! A lower-ranked upstream answers only for one that is down.

use crate::simulation::script;

/// 10.0.0.1 comes first, and 10.0.0.2 has other answers. It runs with the second as a further
/// upstream, and as a backup.
fn run(options: &str, steps: &str) {
    for forward in [
        "forward . 10.0.0.1 10.0.0.2 {\npolicy sequential",
        "forward . 10.0.0.1 {\nfallback 10.0.0.2",
    ] {
        script::run(&format!(
            "
            corefile
                . {{
                    cache 300
                    {forward}
                    {options}
                    }}
                }}
            end
            upstream 10.0.0.1 => A 192.0.2.1 ttl 60
            upstream 10.0.0.2 => A 192.0.2.2 ttl 60
            upstream 10.0.0.2 private* => NXDOMAIN ttl 60
            {steps}
            "
        ));
    }
}

#[test]
fn the_firsts_errors_are_relayed() {
    let steps = "
        upstream 10.0.0.1 blocked.test => REFUSED
        upstream 10.0.0.1 private.test => SERVFAIL
        upstream 10.0.0.1 mangled.test => garbage
        ask blocked.test => REFUSED
        ask blocked.test over tcp => REFUSED
        ask private.test => SERVFAIL
        ask mangled.test => SERVFAIL
        10.0.0.2 was asked * 0 times
    ";
    run("", steps);
}

#[test]
fn failover_passes_on_only_the_codes_that_it_names() {
    let steps = "
        upstream 10.0.0.1 blocked.test => REFUSED
        upstream 10.0.0.1 failing* => SERVFAIL
        ask blocked.test => REFUSED
        # The operator chose this answer, so it is cached as any other.
        ask failing.test => A 192.0.2.2 ttl 60
        ask a.test => A 192.0.2.1
        wait 10s
        ask failing.test => A 192.0.2.2 ttl 50 from the kernel
        upstream 10.0.0.2 => close
        ask failing2.test => SERVFAIL
    ";
    run("failover SERVFAIL", steps);
}

#[test]
fn a_slow_name_waits_for_its_own_answer() {
    for options in ["", "max_fails 0", "force_tcp"] {
        for delay in ["700ms", "2s", "4200ms"] {
            let steps = format!(
                "
                upstream 10.0.0.1 answers one query at a time
                upstream 10.0.0.1 *.test => A 192.0.2.1 after {delay}
                ask a.test => A 192.0.2.1 after {delay}
                ask private.test over tcp => A 192.0.2.1 after {delay}
                10.0.0.2 was asked * 0 times
                "
            );
            run(options, &steps);
        }
    }
}

#[test]
fn a_name_that_a_live_upstream_never_answers_fails() {
    let steps = "
        upstream 10.0.0.1 a.test => silence
        ask a.test => SERVFAIL after 4400ms
        10.0.0.2 was asked * 0 times
    ";
    run("", steps);
}

#[test]
fn a_lost_packet_is_no_outage() {
    let steps = "
        upstream 10.0.0.1 once => silence
        upstream 10.0.0.1 once => silence
        ask private.test => A 192.0.2.1 after 1s
    ";
    run("", steps);
}

#[test]
fn an_upstream_that_is_slow_with_everything_keeps_its_rank() {
    let steps = "
        upstream 10.0.0.1 => A 192.0.2.1 after 700ms
        ask private1.test => A 192.0.2.1 after 700ms
        wait 1m
        ask a.test => A 192.0.2.1 after 700ms

        # Nothing tells this from a dead one in under a second, until it has replied once.
        wait 5m
        upstream 10.0.0.1 => A 192.0.2.1 after 1200ms
        ask b.test => A 192.0.2.2 after 850ms
        wait 3s
        ask b.test => A 192.0.2.1
        ask private2.test => A 192.0.2.1 after 1200ms
    ";
    run("", steps);
}

#[test]
fn a_dead_upstream_costs_under_a_second() {
    for options in ["", "max_fails 0", "force_tcp", "read_timeout 10s"] {
        for failure in ["silence", "close"] {
            let steps = format!(
                "
                upstream 10.0.0.1 slow.test => A 192.0.2.1 after 1s
                ask slow.test => A 192.0.2.1 after 1s
                upstream 10.0.0.1 => {failure}
                ask a.test => A 192.0.2.2 within 850ms
                ask private.test over tcp => NXDOMAIN within 700ms
                "
            );
            run(options, &steps);
        }
    }
}

#[test]
fn an_upstream_that_dies_during_a_slow_name_gives_way() {
    let steps = "
        upstream 10.0.0.1 a.test => silence
        send a.test
        wait 1s
        upstream 10.0.0.1 => silence
        expect a.test => A 192.0.2.2 within 2100ms
    ";
    run("", steps);
}

#[test]
fn what_a_stand_in_said_is_cached_for_five_seconds() {
    let steps = "
        upstream 10.0.0.1 => close
        ask a.test => A 192.0.2.2 ttl 5
        ask private.test => NXDOMAIN ttl 5
        wait 4s
        ask a.test => A 192.0.2.2 ttl 1 from the kernel
        wait 1s
        ask a.test => A 192.0.2.2 ttl 5 from the daemon
    ";
    run("", steps);
}

#[test]
fn what_a_stand_in_said_leaves_the_cache_when_the_first_is_back() {
    let steps = "
        ask kept.test => A 192.0.2.1
        upstream 10.0.0.1 => close
        ask a.test => A 192.0.2.2
        ask private.test => NXDOMAIN
        wait 1ms
        upstream 10.0.0.1 => A 192.0.2.1
        wait 501ms    # Until the next health check.
        ask a.test => A 192.0.2.1 from the daemon
        ask private.test => A 192.0.2.1
        ask kept.test => A 192.0.2.1 from the kernel
    ";
    run("", steps);
}

#[test]
fn read_timeout_passes_a_slow_name_on() {
    let steps = "
        upstream 10.0.0.1 *.test => A 192.0.2.1 after 2s
        ask a.test => A 192.0.2.2 ttl 60 after 1s
    ";
    run("read_timeout 1s", steps);
}

#[test]
fn an_upstream_that_ignores_the_health_check_comes_back() {
    let steps = "
        upstream 10.0.0.1 => silence
        ask a.test => A 192.0.2.2 after 850ms
        wait 10s
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 probe.test => silence
        wait 2s
        ask b.test => A 192.0.2.1
    ";
    run("health_check 500ms domain probe.test", steps);
}

#[test]
fn an_error_stands_though_the_upstream_ignores_every_other_question() {
    let steps = "
        upstream 10.0.0.1 => silence
        upstream 10.0.0.1 blocked.test => REFUSED
        ask blocked.test => REFUSED within 600ms
    ";
    run("", steps);
}
