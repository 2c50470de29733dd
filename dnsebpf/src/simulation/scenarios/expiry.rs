//! How long answers are kept, and the TTLs that they are sent with.

use crate::simulation::script::run;

#[test]
fn a_ttl_counts_down_in_both_caches_and_ends_on_time() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 3600

        ask a.test => A 192.0.2.1 ttl 3600 from the daemon
        upstream 10.0.0.1 => A 192.0.2.2
        wait 10m
        ask a.test => A 192.0.2.1 ttl 3000 from the kernel
        ask a.test over tcp => A 192.0.2.1 ttl 3000 from the daemon
        wait 49m59.999s
        ask a.test => A 192.0.2.1 ttl 1 from the kernel
        ask a.test over tcp => A 192.0.2.1 ttl 1
        wait 1ms
        ask a.test => A 192.0.2.2 ttl 30 from the daemon
    ");
}

#[test]
fn a_denial_is_capped_and_then_gives_way_to_the_new_record() {
    run("
        corefile
            . {
                cache {
                    success 100 20
                    denial 100 2
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => NXDOMAIN ttl 30

        ask db-0.test => NXDOMAIN ttl 2
        upstream 10.0.0.1 => A 192.0.2.1 ttl 30
        wait 1999ms
        ask db-0.test => NXDOMAIN ttl 1 from the kernel
        wait 1ms
        ask db-0.test => A 192.0.2.1 ttl 20
    ");
}

#[test]
fn a_short_ttl_is_raised_to_the_minimum() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 1

        ask a.test => A 192.0.2.1 ttl 5
        wait 4s
        ask a.test => A 192.0.2.1 ttl 1 from the kernel
    ");
}

#[test]
fn an_upstreams_servfail_is_kept_for_its_own_time() {
    run("
        corefile
            . {
                cache {
                    servfail 2s
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => SERVFAIL

        ask a.test => SERVFAIL
        upstream 10.0.0.1 => A 192.0.2.1
        wait 1999ms
        ask a.test => SERVFAIL
        wait 1ms
        ask a.test => A 192.0.2.1
    ");
}

#[test]
fn keepttl_stops_the_countdown_but_not_the_expiry() {
    run("
        corefile
            . {
                cache 20 {
                    keepttl
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1

        ask a.test => A 192.0.2.1 ttl 20
        upstream 10.0.0.1 => A 192.0.2.2
        wait 19s
        ask a.test => A 192.0.2.1 ttl 20 from the kernel
        ask a.test over tcp => A 192.0.2.1 ttl 20
        wait 1s
        ask a.test => A 192.0.2.2
    ");
}

#[test]
fn a_local_answer_keeps_its_ttl_and_leaves_the_kernel_when_that_ends() {
    run("
        corefile
            . {
                hosts /none {
                    192.0.2.7 db.test
                    ttl 60
                }
            }
        end
        ask db.test => A 192.0.2.7 ttl 60 from the daemon
        wait 59s
        ask db.test => A 192.0.2.7 ttl 60 from the kernel
        wait 1s
        ask db.test => A 192.0.2.7 ttl 60 from the daemon
    ");
}
