//! `prefetch`.

use crate::simulation::script::run;

#[test]
fn a_popular_name_is_refreshed_before_it_expires_and_only_while_it_is_asked() {
    run("
        corefile
            . {
                cache {
                    prefetch 2 1m 20%
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask cold.test => A 192.0.2.1
        ask hot.test => A 192.0.2.1
        ask hot.test => A 192.0.2.1 from the kernel
        ask hot.test => A 192.0.2.1 from the kernel

        upstream 10.0.0.1 => A 192.0.2.2 ttl 10
        wait 7999ms
        10.0.0.1 was asked hot.test 1 time
        wait 2ms
        ask hot.test => A 192.0.2.2 ttl 10 from the kernel

        # That hit earns one more refresh.
        wait 10m
        10.0.0.1 was asked hot.test 3 times
        10.0.0.1 was asked cold.test 1 time
    ");
}

#[test]
fn a_failed_prefetch_keeps_the_answer_and_is_tried_again() {
    run("
        corefile
            . {
                cache {
                    prefetch 1 1m 50%
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10
        ask hot.test => A 192.0.2.1
        ask hot.test => A 192.0.2.1

        upstream 10.0.0.1 => A 192.0.2.2
        upstream 10.0.0.1 hot.test once => SERVFAIL
        wait 5500ms
        10.0.0.1 was asked hot.test 2 times
        ask hot.test => A 192.0.2.1 ttl 5 from the kernel
        wait 501ms
        ask hot.test => A 192.0.2.2 from the kernel
    ");
}
