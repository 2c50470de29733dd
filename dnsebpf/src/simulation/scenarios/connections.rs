//! Pooled and pipelined connections to an upstream.

use crate::simulation::script::run;

#[test]
fn a_connection_ends_when_it_is_idle() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                    expire 2s
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1

        ask a.test => A 192.0.2.1
        wait 1999ms
        ask a.test => A 192.0.2.1
        wait 1999ms
        10.0.0.1 has 1 connection
        wait 2ms
        10.0.0.1 has 0 connections
        ask a.test => A 192.0.2.1
        10.0.0.1 has had 2 connections
    ");
}

#[test]
fn an_old_connection_finishes_its_queries_and_takes_no_more() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                    expire 2s
                    max_age 3s
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 slow.test => A 192.0.2.1 after 300ms

        ask a.test => A 192.0.2.1
        wait 1500ms
        ask a.test => A 192.0.2.1
        wait 1400ms
        ask slow.test => A 192.0.2.1 after 300ms
        10.0.0.1 has had 1 connection
        ask a.test => A 192.0.2.1
        10.0.0.1 has had 2 connections
    ");
}

#[test]
fn a_connection_that_closes_under_a_query_is_replaced_at_once() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1

        ask first.test => A 192.0.2.1
        upstream 10.0.0.1 once => close
        ask second.test => A 192.0.2.1
        10.0.0.1 has had 2 connections

        # A new connection that closes too ends the query.
        upstream 10.0.0.1 => close
        ask third.test => SERVFAIL
        10.0.0.1 was asked third.test 2 times
    ");
}

#[test]
fn no_query_is_lost_when_the_server_closes_after_so_many() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                }
            }
        end
        upstream 10.0.0.1 answers one query at a time
        upstream 10.0.0.1 closes after 16 replies
        upstream 10.0.0.1 => A 192.0.2.1

        ask n{1..500}.test => A 192.0.2.1
    ");
}

#[test]
fn a_query_that_is_stuck_behind_a_slow_one_is_sent_again() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                }
            }
        end
        upstream 10.0.0.1 answers one query at a time
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 slow.test => A 192.0.2.1 after 900ms

        send slow.test
        ask quick.test => A 192.0.2.1 after 50ms
        expect slow.test => A 192.0.2.1 after 900ms
    ");
}

#[test]
fn one_pods_slow_names_do_not_hold_up_its_neighbour() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    force_tcp
                    max_fails 0
                }
            }
        end
        upstream 10.0.0.1 answers one query at a time
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 slow* => A 192.0.2.1 after 1m

        send slow{1..800}.test
        ask a.test from pod 2 => A 192.0.2.1
        wait 2s
        10.0.0.1 has 96..100 connections    # About half of the 192 that there may be.
        ask b.test from pod 2 => A 192.0.2.1
        expect slow{1..800}.test => SERVFAIL after 4400ms
    ");
}
