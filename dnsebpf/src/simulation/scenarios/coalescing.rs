//! Identical misses that share one upstream query.

use crate::simulation::script::run;

#[test]
fn later_misses_wait_for_the_first_ones_answer() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 300ms

        send a.test
        wait 100ms
        send a.test over tcp from pod 2
        wait 100ms
        ask a.test from pod 3 at 10.96.0.10 => A 192.0.2.1 after 100ms
        expect a.test => A 192.0.2.1 after 300ms
        expect a.test => A 192.0.2.1 after 200ms
        10.0.0.1 was asked a.test 1 time
    ");
}

#[test]
fn a_failure_is_shared_within_a_pod_but_not_kept() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 a.test => silence

        send a.test
        wait 3s
        ask a.test => SERVFAIL after 1400ms
        expect a.test => SERVFAIL after 4400ms
        upstream 10.0.0.1 => A 192.0.2.1
        ask a.test => A 192.0.2.1
    ");
}

#[test]
fn a_datagram_does_not_wait_for_an_upstream_that_is_mute_on_tcp() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 10ms
        upstream 10.0.0.1 over tcp => silence

        send a.test over tcp
        wait 100ms
        ask a.test from pod 2 => A 192.0.2.1 after 10ms
        expect a.test => A 192.0.2.1 after 1010ms
        ask a.test from pod 3 => A 192.0.2.1 from the kernel
    ");
}

#[test]
fn a_pod_that_a_flight_holds_up_asks_once_for_itself() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 10ms
        upstream 10.0.0.1 a.test over udp => silence

        send a.test
        send a.test over tcp from pod 2
        ask a.test over tcp from pod 2 => A 192.0.2.1 after 410ms
        10.0.0.1 was asked a.test over tcp 1 time
        expect a.test => A 192.0.2.1 after 3010ms
        expect a.test => A 192.0.2.1 after 410ms
    ");
}

#[test]
fn a_pod_that_joins_late_does_not_get_the_leaders_failure() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 a.test => silence

        send a.test
        wait 4300ms
        upstream 10.0.0.1 => A 192.0.2.1
        ask a.test from pod 2 => A 192.0.2.1 after 100ms
        expect a.test => SERVFAIL after 4400ms
    ");
}

#[test]
fn a_pod_that_has_asked_for_itself_still_takes_the_earlier_answer() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 900ms

        send a.test
        wait 100ms
        ask a.test from pod 2 => A 192.0.2.1 after 800ms
        expect a.test => A 192.0.2.1 after 900ms
    ");
}

#[test]
fn a_truncated_reply_is_not_shared() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 over udp => truncated after 100ms
        upstream 10.0.0.1 over tcp => A 192.0.2.1
        upstream 10.0.0.1 over tcp once => close

        send big.test
        ask big.test over tcp from pod 2 => A 192.0.2.1 after 100ms
        expect big.test => truncated after 100ms
    ");
}

#[test]
fn a_miss_that_a_flush_overtakes_is_answered_but_not_kept() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 300ms

        send a.test
        wait 100ms
        upstream 10.0.0.1 => A 192.0.2.2
        flush a.test
        expect a.test => A 192.0.2.1 after 300ms
        ask a.test => A 192.0.2.2
    ");
}
