//! When an upstream is marked down, and when it is taken back.

use crate::simulation::script::run;

#[test]
fn a_dead_upstream_is_marked_down_skipped_and_taken_back() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                    max_fails 1
                    health_check 100ms domain probe.test
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.2 => A 192.0.2.2

        # Probing starts with the hedge, and each probe has a second.
        ask first.test => A 192.0.2.2 after 850ms
        wait 1649ms
        the log lacks is down
        wait 2ms
        the log has upstream 10.0.0.1:53 is down
        ask second.test => A 192.0.2.2
        10.0.0.1 was asked second.test 0 times

        upstream 10.0.0.1 => A 192.0.2.1
        wait 100ms
        the log has upstream 10.0.0.1:53 answers again
        ask third.test => A 192.0.2.1
        wait 1m
        10.0.0.1 was asked probe.test 3 times
    ");
}

#[test]
fn a_server_that_answers_other_names_is_not_marked_down() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                    max_fails 1
                    health_check 100ms domain slow.test
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 300ms
        upstream 10.0.0.1 slow* => silence
        upstream 10.0.0.2 => A 192.0.2.2

        ask slow{1..50}.test => SERVFAIL after 4400ms
        wait 1m
        10.0.0.1 was asked slow.test 1 time
        the log lacks is down
    ");
}

#[test]
fn with_every_upstream_down_one_is_still_tried() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    max_fails 1
                    health_check 100ms
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.1 a.test => A 192.0.2.1

        ask first.test => SERVFAIL after 3500ms
        the log has is down
        ask a.test => A 192.0.2.1
    ");
}

#[test]
fn failfast_asks_no_upstream_that_is_down() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    max_fails 1
                    health_check 100ms
                    failfast_all_unhealthy_upstreams
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.1 a.test => A 192.0.2.1

        ask first.test => SERVFAIL after 3500ms
        ask a.test => SERVFAIL
        10.0.0.1 was asked a.test 0 times
    ");
}

#[test]
fn with_max_fails_0_there_are_no_health_checks() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                    max_fails 0
                    health_check 100ms domain probe.test
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.2 => A 192.0.2.2

        ask a.test => A 192.0.2.2 after 850ms
        wait 1m
        ask b.test => A 192.0.2.2 after 400ms
        10.0.0.1 was asked probe.test 0 times
    ");
}
