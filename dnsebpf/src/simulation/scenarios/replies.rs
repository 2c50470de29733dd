//! Replies that cannot be used as they are.

use crate::simulation::script::run;

#[test]
fn a_query_that_gets_only_replies_to_another_question_fails_and_leaves_nothing_cached() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => another question

        ask a.test => SERVFAIL after 3500ms
        upstream 10.0.0.1 => A 192.0.2.1
        ask a.test => A 192.0.2.1
        ask other.test => A 192.0.2.1
    ");
}

#[test]
fn a_truncated_reply_is_relayed_but_not_cached_where_tcp_is_blocked() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 ignores connections
        upstream 10.0.0.1 => truncated

        ask big.test => truncated after 1500ms
        upstream 10.0.0.1 => A 192.0.2.1
        ask big.test => A 192.0.2.1
    ");
}

#[test]
fn a_truncated_reply_is_fetched_whole_over_tcp() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 over udp => truncated after 10ms
        upstream 10.0.0.1 over tcp => A 192.0.2.1 after 10ms

        ask big.test => A 192.0.2.1 after 20ms
        ask big.test => A 192.0.2.1 from the kernel
    ");
}
