//! The bounds on queries that wait for an upstream.

use crate::simulation::script::run;

#[test]
fn queries_over_max_concurrent_are_refused() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    max_concurrent 2
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 300ms

        send n{1..5}.test
        expect n{3..5}.test => REFUSED
        expect n{1..2}.test => A 192.0.2.1 after 300ms
        ask later.test => A 192.0.2.1 after 300ms
    ");
}

#[test]
fn a_burst_keeps_to_the_packet_budget_and_still_resolves() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    packet_budget 40
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1

        ask n{1..60}.test => A 192.0.2.1 within 2s
        10.0.0.1 never got over 40 queries in 1s
    ");
}

#[test]
fn a_flood_is_refused_beyond_its_share_and_its_neighbour_is_answered() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 flood* => silence

        ask cached.test => A 192.0.2.1
        send flood{1..2000}.test
        expect flood{961..2000}.test => REFUSED
        ask quiet.test from pod 2 => A 192.0.2.1
        ask cached.test over tcp => A 192.0.2.1
        expect flood{1..960}.test => SERVFAIL after 4400ms
        ask later.test => A 192.0.2.1
    ");
}
