//! Choosing between equal upstreams.

use crate::simulation::script::run;

/// Each query goes first to the next upstream in turn.
fn run_in_turn(upstreams: &str, steps: &str) {
    run(&format!(
        "corefile\n. {{\nforward . {upstreams} {{\npolicy round_robin\n}}\n}}\nend\n{steps}"
    ));
}

#[test]
fn a_replica_answers_however_the_first_fails() {
    for (failure, delay) in [
        ("close", 0),
        ("SERVFAIL", 0),
        ("REFUSED", 0),
        ("silence", 400),
    ] {
        for transport in ["udp", "tcp"] {
            let steps = format!(
                "
                upstream 10.0.0.1 => {failure}
                upstream 10.0.0.2 => A 192.0.2.2
                ask a.test over {transport} => A 192.0.2.2 after {delay}ms
                "
            );
            run_in_turn("10.0.0.1 10.0.0.2", &steps);
        }
    }
}

#[test]
fn the_first_good_answer_wins() {
    let steps = "
        upstream 10.0.0.1 => A 192.0.2.1 after 500ms
        upstream 10.0.0.2 => A 192.0.2.2 after 399ms

        ask a.test => A 192.0.2.1 after 500ms
        10.0.0.2 was asked a.test 1 time
        ask b.test => A 192.0.2.2 after 399ms
        10.0.0.1 was asked b.test 0 times
    ";
    run_in_turn("10.0.0.1 10.0.0.2", steps);
}

#[test]
fn an_error_waits_for_a_slow_replica_but_not_for_a_dead_one() {
    let steps = "
        upstream 10.0.0.1 => REFUSED
        upstream 10.0.0.2 => A 192.0.2.2
        upstream 10.0.0.2 slow.test => A 192.0.2.2 after 2s
        ask slow.test => A 192.0.2.2 after 2s
        wait 1s
        upstream 10.0.0.2 => silence
        ask a.test => REFUSED within 1500ms
    ";
    run_in_turn("10.0.0.1 10.0.0.2", steps);
}

#[test]
fn silent_upstreams_give_one_servfail_and_then_hear_no_more_of_the_name() {
    run("
        corefile
            . {
                errors
                forward . 10.0.0.1 10.0.0.2 {
                    policy round_robin
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.2 => silence

        ask a.test => SERVFAIL after 3500ms
        the log has 2 a.test. A: 10.0.0.1:53: i/o timeout
        wait 1m
        10.0.0.1 was asked a.test 3 times
        10.0.0.2 was asked a.test 2 times
    ");
}

#[test]
fn a_lost_datagram_is_sent_again_from_another_port() {
    run("
        corefile
            . {
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 a.test once => silence

        send a.test
        wait 999ms
        10.0.0.1 has had 3 ports    # The others were for the checks that the delay set off.
        expect a.test => A 192.0.2.1 after 1s
        10.0.0.1 has had 4 ports
    ");
}

#[test]
fn a_name_that_fails_everywhere_goes_to_three_upstreams_only() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4 {
                    policy round_robin
                }
            }
        end
        upstream 10.0.0.1 => REFUSED
        upstream 10.0.0.2 => SERVFAIL
        upstream 10.0.0.3 => SERVFAIL
        upstream 10.0.0.4 => A 192.0.2.4

        ask a.test => REFUSED
        10.0.0.3 was asked a.test 1 time
        10.0.0.4 was asked a.test 0 times
    ");
}
