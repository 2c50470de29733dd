//! What a new configuration keeps of the running one.

use crate::simulation::script::run;

#[test]
fn a_new_stub_zone_takes_its_names_and_leaves_the_others_cached() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.2 => A 192.0.2.2
        ask a.test => A 192.0.2.1
        ask git.corp.test => A 192.0.2.1

        corefile
            . {
                cache
                forward . 10.0.0.1
            }
            corp.test {
                cache
                forward . 10.0.0.2
            }
        end
        ask a.test => A 192.0.2.1 from the kernel
        ask git.corp.test => A 192.0.2.2
    ");
}

#[test]
fn a_miss_in_flight_is_answered_but_neither_cached_nor_joined() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 after 300ms
        upstream 10.0.0.2 => A 192.0.2.2 after 100ms
        send git.corp.test
        send a.test

        corefile
            . {
                cache
                forward . 10.0.0.1
            }
            corp.test {
                cache
                forward . 10.0.0.2
            }
        end
        send a.test
        ask git.corp.test => A 192.0.2.2 after 100ms
        10.0.0.1 was asked a.test 2 times
        expect a.test => A 192.0.2.1 after 300ms
        expect a.test => A 192.0.2.1 after 300ms
        expect git.corp.test => A 192.0.2.1 after 300ms
        ask git.corp.test => A 192.0.2.2 from the kernel
    ");
}

#[test]
fn an_edited_hosts_entry_drops_only_its_own_answer() {
    run("
        corefile
            . {
                cache
                hosts /none {
                    192.0.2.7 db.test
                    fallthrough
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1
        ask a.test => A 192.0.2.1
        ask db.test => A 192.0.2.7

        corefile
            . {
                cache
                hosts /none {
                    192.0.2.8 db.test
                    fallthrough
                }
                forward . 10.0.0.1
            }
        end
        ask a.test => A 192.0.2.1 from the kernel
        ask db.test => A 192.0.2.8
    ");
}

#[test]
fn connections_and_health_outlive_a_change_to_their_block() {
    run("
        corefile
            . {
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                    force_tcp
                    expire 20s
                }
            }
        end
        upstream 10.0.0.1 => silence
        upstream 10.0.0.2 => A 192.0.2.2
        ask a.test => A 192.0.2.2 after 850ms
        wait 10s

        corefile
            . {
                cache
                forward . 10.0.0.1 10.0.0.2 {
                    policy sequential
                    force_tcp
                    expire 20s
                }
            }
        end
        ask b.test => A 192.0.2.2
        10.0.0.2 has had 1 connection
    ");
}

#[test]
fn a_removed_upstream_is_probed_no_more() {
    run("
        corefile
            . {
                forward . 10.0.0.1 {
                    health_check 1s domain probe.test
                }
            }
        end
        upstream 10.0.0.1 => silence
        ask a.test => SERVFAIL after 3500ms
        10.0.0.1 was asked probe.test 2 times

        corefile
            . {
                forward . 10.0.0.2
            }
        end
        wait 8s    # While its late reply is waited for.
        10.0.0.1 was asked probe.test 6 times
        wait 1m
        10.0.0.1 was asked probe.test 6 times
    ");
}
