//! The upstreams of `forward`'s `fallback` option, which the built-in Corefile uses for outside names.

use crate::simulation::script::run;

#[test]
fn a_backup_answers_within_a_second_when_the_primary_is_down() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    fallback 10.0.0.9
                }
            }
        end
        upstream 10.0.0.9 => A 192.0.2.9
        upstream 10.0.0.9 nx.test => NXDOMAIN

        ask closed.test => A 192.0.2.9
        upstream 10.0.0.1 => SERVFAIL
        ask failing.test => SERVFAIL
        wait 1m
        upstream 10.0.0.1 => silence
        ask silent.test => A 192.0.2.9 after 850ms
        ask nx.test => NXDOMAIN after 700ms

        # Once the primary is marked down, nothing waits for it.
        wait 10s
        ask later.test => A 192.0.2.9
    ");
}

#[test]
fn a_backup_is_left_alone_while_the_primary_answers() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    fallback 10.0.0.9
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 699ms
        upstream 10.0.0.1 nx.test => NXDOMAIN
        upstream 10.0.0.9 => A 192.0.2.9

        ask a.test => A 192.0.2.1 after 699ms
        ask nx.test => NXDOMAIN
        10.0.0.9 was asked * 0 times
    ");
}

#[test]
fn a_backup_does_not_learn_a_name_that_the_primary_is_only_slow_with() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    fallback 10.0.0.9
                }
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 private.test => A 192.0.2.1 after 1500ms
        upstream 10.0.0.9 => NXDOMAIN

        ask private.test => A 192.0.2.1 after 1500ms
        10.0.0.9 was asked private.test 0 times
    ");
}

#[test]
fn a_backup_waits_until_every_replica_is_down() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4 {
                    policy round_robin
                    fallback 10.0.0.9
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.2 => silence
        upstream 10.0.0.3 => silence
        upstream 10.0.0.4 => A 192.0.2.4
        upstream 10.0.0.9 => A 192.0.2.9

        ask a.test => A 192.0.2.4 after 800ms
        10.0.0.9 was asked a.test 0 times
        wait 1m
        upstream 10.0.0.4 => silence
        ask b.test => A 192.0.2.9 after 850ms
    ");
}
