//! A query that meets a fetch under way fares no worse than it would have alone.

use super::{TWO_BLOCKS, after_first_search};

#[test]
fn a_pod_waits_for_a_fetch_that_is_under_way_but_gets_its_own_chance_after_a_failure() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 *.svc.cluster.local => A 10.96.0.7 after 15ms
        upstream 10.0.0.1 *.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask db.prod.svc.cluster.local => A 10.96.0.7 after 5ms
        10.0.0.1 was asked db.prod.svc.cluster.local 1 time
        wait 2s
        read-ahead has fetched 2 and used 1

        upstream 10.0.0.1 app.prod.svc.cluster.local once => SERVFAIL after 12ms
        ask app.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask app.prod.svc.cluster.local => A 10.96.0.7 after 17ms

        # The upstream may be overloaded.
        ask next.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.1 was asked next.prod.* 1 time

        wait 5s
        upstream 10.0.0.1 web.prod.svc.cluster.local once => SERVFAIL
        ask web.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask web.prod.svc.cluster.local => A 10.96.0.7 after 15ms
    ",
    );
}

#[test]
fn in_an_outage_a_search_gets_its_expired_answers_as_soon_as_without_it() {
    let stale = "cache {\nserve_stale 1h outage\n}";
    after_first_search(
        &TWO_BLOCKS.replace("cache", stale),
        "
        wait 1m
        upstream 10.0.0.1 => silence
        ask first.test.shop.svc.cluster.local => NXDOMAIN within 1200ms
        ask first.test.svc.cluster.local => NXDOMAIN within 200ms
        ask first.test.cluster.local => NXDOMAIN within 200ms
        ask first.test.corp.test => NXDOMAIN from the kernel
        ask first.test => A 192.0.2.1 from the kernel
    ",
    );
}

#[test]
fn what_was_being_read_ahead_at_a_reload_is_not_kept() {
    let moved = TWO_BLOCKS.replace("10.0.0.1", "10.0.0.3");
    after_first_search(
        TWO_BLOCKS,
        &format!(
            "
        upstream 10.0.0.3 => A 10.96.0.7 after 10ms
        send db.prod.shop.svc.cluster.local
        wait 1ms
        corefile
            {moved}
        end
        expect db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask db.prod.svc.cluster.local => A 10.96.0.7 after 10ms
    "
        ),
    );
}

#[test]
fn a_client_that_would_have_waited_for_a_refresh_waits_for_one_that_was_read_ahead() {
    let stale = "cache {\nserve_stale 1h verify 1s 30s 30s\n}";
    after_first_search(
        &TWO_BLOCKS.replace("cache", stale),
        "
        wait 1m
        upstream 10.0.0.2 first.test => A 192.0.2.2 after 30ms
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask first.test => A 192.0.2.2 after 20ms
    ",
    );
}

#[test]
fn guesses_that_hang_cost_a_whole_search_one_wait_at_most() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 api.test.svc.cluster.local => silence
        upstream 10.0.0.1 api.test.cluster.local => silence
        ask api.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        upstream 10.0.0.1 api.test.svc.cluster.local => NXDOMAIN after 10ms
        ask api.test.svc.cluster.local => NXDOMAIN after 400ms
        upstream 10.0.0.1 api.test.cluster.local => NXDOMAIN after 10ms
        ask api.test.cluster.local => NXDOMAIN after 10ms
    ",
    );
}
