//! Upstreams that lead back to the cache.

use crate::simulation::script::run;

#[test]
fn the_loop_directive_finds_a_loop_before_any_query() {
    run("
        corefile
            . {
                loop
                cache
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                }
            }
        end
        upstream 10.0.0.1 => loop
        upstream 10.0.0.2 => A 192.0.2.2

        wait 101ms
        the log has forwarding loop: upstream 10.0.0.1:53
        ask a.test => A 192.0.2.2
        10.0.0.1 was asked a.test 0 times
    ");
}

#[test]
fn with_only_a_looping_upstream_a_query_fails_at_once() {
    run("
        corefile
            . {
                loop
                errors
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => loop

        wait 101ms
        ask a.test => SERVFAIL
        the log has every upstream loops back to us
    ");
}

#[test]
fn a_loop_that_appears_later_is_found_and_is_forgotten_once_mended() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                }
            }
        end
        upstream 10.0.0.1 => loop
        upstream 10.0.0.2 => A 192.0.2.2

        ask a.test => A 192.0.2.2 after 400ms
        wait 1ms
        the log has forwarding loop: upstream 10.0.0.1:53
        ask b.test => A 192.0.2.2

        upstream 10.0.0.1 => A 192.0.2.1
        wait 5s
        the log has upstream 10.0.0.1:53 no longer loops
        ask c.test => A 192.0.2.1
    ");
}
