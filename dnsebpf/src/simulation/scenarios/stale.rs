//! `serve_stale`.

use crate::simulation::script::run;

#[test]
fn a_stale_answer_is_given_only_when_the_upstream_has_none() {
    run("
        corefile
            . {
                cache {
                    serve_stale
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask n{1..4}.test => A 192.0.2.1
        wait 10s

        upstream 10.0.0.1 n1.test => A 192.0.2.2
        ask n1.test => A 192.0.2.2
        upstream 10.0.0.1 n2.test => NXDOMAIN
        ask n2.test => NXDOMAIN
        upstream 10.0.0.1 n3.test => SERVFAIL
        ask n3.test => A 192.0.2.1 ttl 10
        upstream 10.0.0.1 n4.test => silence
        ask n4.test => A 192.0.2.1 ttl 10 after 1500ms
        ask n4.test => A 192.0.2.1 ttl 10    # The second client is not made to wait again.
    ");
}

#[test]
fn after_a_failed_refresh_the_upstream_is_left_alone_for_five_seconds() {
    run("
        corefile
            . {
                cache {
                    serve_stale
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask a.test => A 192.0.2.1
        wait 10s

        upstream 10.0.0.1 a.test once => SERVFAIL
        ask a.test => A 192.0.2.1 ttl 10
        wait 4999ms
        ask a.test => A 192.0.2.1 ttl 10
        10.0.0.1 was asked a.test 2 times
        wait 1ms
        ask a.test => A 192.0.2.1 ttl 10
        10.0.0.1 was asked a.test 3 times
    ");
}

#[test]
fn immediate_mode_answers_first_and_refreshes_after() {
    run("
        corefile
            . {
                cache {
                    serve_stale 1h immediate
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask a.test => A 192.0.2.1
        wait 10s

        upstream 10.0.0.1 => A 192.0.2.2 after 100ms
        ask a.test => A 192.0.2.1 ttl 10
        wait 101ms
        ask a.test => A 192.0.2.2 from the kernel
    ");
}

#[test]
fn nothing_is_served_past_the_stale_time() {
    run("
        corefile
            . {
                cache {
                    serve_stale 1h
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask a.test => A 192.0.2.1

        upstream 10.0.0.1 => SERVFAIL
        wait 1h9.999s
        ask a.test => A 192.0.2.1 ttl 10
        wait 1ms
        ask a.test => SERVFAIL
    ");
}

#[test]
fn without_the_option_nothing_is_served_stale() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask a.test => A 192.0.2.1

        upstream 10.0.0.1 => SERVFAIL
        wait 10s
        ask a.test => SERVFAIL
    ");
}

#[test]
fn a_stale_ttl_is_at_most_thirty_seconds() {
    run("
        corefile
            . {
                cache {
                    serve_stale
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => NXDOMAIN ttl 300
        ask a.test => NXDOMAIN
        upstream 10.0.0.1 => SERVFAIL
        wait 300s
        ask a.test => NXDOMAIN ttl 30
    ");
}

#[test]
fn clients_with_a_subnet_get_fresh_answers_from_a_healthy_upstream() {
    run("
        corefile
            . {
                cache {
                    serve_stale
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask a.test => A 192.0.2.1
        wait 10s

        upstream 10.0.0.1 => A 192.0.2.2 after 10ms
        ask a.test with a subnet => A 192.0.2.2 after 10ms
        10.0.0.1 was asked a.test 2 times
        send a.test with a subnet
        ask a.test from pod 2 => A 192.0.2.2 within 20ms
        expect a.test => A 192.0.2.2 after 10ms

        upstream 10.0.0.1 => SERVFAIL
        ask a.test with a subnet => A 192.0.2.2
    ");
}
