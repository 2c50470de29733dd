//! Upstreams that work for a client, but not for the query that we would like to send.

use crate::simulation::script;

fn run(steps: &str) {
    script::run(&format!(
        "
        corefile
            . {{
                errors
                cache
                forward . 10.0.0.1
            }}
        end
        upstream 10.0.0.1 => A 192.0.2.1
        {steps}
        "
    ));
}

#[test]
fn only_the_first_query_pays_for_what_we_add() {
    for (feature, silent_for) in [("EDNS", "2s"), ("AD", "3s")] {
        for reaction in [
            "silence", "FORMERR", "NOTIMP", "SERVFAIL", "REFUSED", "garbage",
        ] {
            let wait = if reaction == "silence" {
                silent_for
            } else {
                "0s"
            };
            for transport in ["udp", "tcp"] {
                run(&format!(
                    "
                    upstream 10.0.0.1 with {feature} => {reaction}
                    ask a.test over {transport} => A 192.0.2.1 within {wait}
                    ask b1.test over {transport} => A 192.0.2.1
                    wait 1m
                    ask b2.test over {transport} => A 192.0.2.1
                    10.0.0.1 was asked b?.test 2 times
                    the log has upstream 10.0.0.1:53 mishandles EDNS
                    "
                ));
            }
        }
    }
}

#[test]
fn an_upstream_that_is_mended_gets_edns_again() {
    run("
        upstream 10.0.0.1 with EDNS => FORMERR
        ask a.test => A 192.0.2.1
        wait 2s
        upstream 10.0.0.1 => A 192.0.2.1
        wait 4s
        ask b.test => A 192.0.2.1
        10.0.0.1 was asked b.test with EDNS 1 time
    ");
}

#[test]
fn a_lost_packet_or_an_odd_client_teaches_nothing() {
    run("
        upstream 10.0.0.1 a.test once => silence
        ask a.test => A 192.0.2.1 after 1s
        10.0.0.1 was asked a.test with AD 2 times
        wait 1ms
        ask b1.test => A 192.0.2.1

        upstream 10.0.0.1 big.test over udp => truncated
        upstream 10.0.0.1 big.test over udp with EDNS => A 192.0.2.1
        upstream 10.0.0.1 big.test once => silence
        ask big.test => A 192.0.2.1 after 1s

        wait 1m
        upstream 10.0.0.1 with options => FORMERR
        ask odd.test with a subnet => A 192.0.2.1
        wait 1ms
        ask b2.test => A 192.0.2.1
        10.0.0.1 was asked b?.test with EDNS 2 times
        10.0.0.1 was asked b?.test with AD 2 times
        the log lacks mishandles
    ");
}

#[test]
fn a_clients_options_are_left_out_only_after_two_silences() {
    run("
        upstream 10.0.0.1 with options => silence
        ask a.test with a subnet => A 192.0.2.1 after 2s
        10.0.0.1 was asked a.test with options 2 times
    ");
}

#[test]
fn do_is_dropped_only_for_an_upstream_that_rejects_it() {
    run("
        upstream 10.0.0.1 a.test => silence
        ask a.test with DO => SERVFAIL after 4400ms
        10.0.0.1 was asked a.test 4 times
        10.0.0.1 was asked a.test with EDNS 4 times
        10.0.0.1 was asked a.test over udp 3 times

        upstream 10.0.0.1 with EDNS => FORMERR
        ask b.test with DO => A 192.0.2.1
    ");
}

#[test]
fn the_retry_over_tcp_keeps_what_the_upstream_needs() {
    for transport in ["udp", "tcp"] {
        run(&format!(
            "
            upstream 10.0.0.1 over udp => truncated
            upstream 10.0.0.1 with EDNS => FORMERR
            ask big.test over {transport} => A 192.0.2.1
            "
        ));
    }
}

#[test]
fn a_path_that_loses_large_datagrams_is_remembered() {
    run("
        upstream 10.0.0.1 big* over udp => truncated
        upstream 10.0.0.1 big* over udp with EDNS => silence
        ask big1.test => A 192.0.2.1 after 1s
        wait 1m
        ask big2.test => A 192.0.2.1
    ");
}

#[test]
fn a_reply_that_cannot_be_read_is_fetched_over_tcp_and_logged() {
    run("
        upstream 10.0.0.1 over udp => garbage
        ask a.test => A 192.0.2.1
        the log has upstream 10.0.0.1:53 sent a reply that cannot be read

        upstream 10.0.0.1 => garbage
        ask b.test => SERVFAIL
        the log has b.test. A: 10.0.0.1:53: the reply cannot be read
        the log lacks timeout
    ");
}

#[test]
fn an_upstream_with_no_tcp_serves_clients_on_connections() {
    for (failure, wait) in [("over tcp => close", "0s"), ("ignores connections", "1s")] {
        run(&format!(
            "
            upstream 10.0.0.1 {failure}
            ask a.test over tcp => A 192.0.2.1 after {wait}
            ask b.test over tcp => A 192.0.2.1

            upstream 10.0.0.1 over udp => truncated
            ask big.test over tcp => SERVFAIL within 4400ms
            "
        ));
    }
}

#[test]
fn a_true_notimp_is_relayed() {
    run("
        upstream 10.0.0.1 a.test => NOTIMP
        ask a.test type ANY => NOTIMP
    ");
}
