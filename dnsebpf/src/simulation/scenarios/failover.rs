//! Choosing between the upstreams of one `forward`.

use crate::simulation::script::run;

#[test]
fn the_second_upstream_answers_however_the_first_fails() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                }
            }
        end
        upstream 10.0.0.2 => A 192.0.2.2

        ask closed.test => A 192.0.2.2
        ask closed.test over tcp => A 192.0.2.2
        upstream 10.0.0.1 => SERVFAIL
        ask failing.test => A 192.0.2.2
        upstream 10.0.0.1 => REFUSED
        ask refused.test => A 192.0.2.2
        upstream 10.0.0.1 => silence
        ask silent.test => A 192.0.2.2 after 400ms
        ask silent.test over tcp => A 192.0.2.2 after 400ms
    ");
}

#[test]
fn the_first_good_answer_wins() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                }
            }
        end
        upstream 10.0.0.1 quick.test => A 192.0.2.1 after 399ms
        upstream 10.0.0.1 slow.test => A 192.0.2.1 after 500ms
        upstream 10.0.0.2 => A 192.0.2.2 after 200ms

        ask quick.test => A 192.0.2.1 after 399ms
        10.0.0.2 was asked quick.test 0 times
        ask slow.test => A 192.0.2.1 after 500ms
        10.0.0.2 was asked slow.test 1 time
    ");
}

#[test]
fn silent_upstreams_give_one_servfail_and_then_hear_no_more_of_the_name() {
    run("
        corefile
            . {
                errors
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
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
        10.0.0.1 has had 2 ports    # The second was for the checks that the delay set off.
        expect a.test => A 192.0.2.1 after 1s
        10.0.0.1 has had 3 ports
    ");
}

#[test]
fn a_name_that_fails_everywhere_goes_to_three_upstreams_only() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4 {
                    policy sequential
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
