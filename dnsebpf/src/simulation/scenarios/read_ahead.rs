//! Reading ahead along the search list. Cluster DNS is 10.0.0.1, and 10.0.0.2 is outside.

use crate::simulation;
use crate::simulation::script::{Scenario, run};

const TWO_BLOCKS: &str = "
    cluster.local {
        cache
        forward . 10.0.0.1
    }
    . {
        cache
        forward . 10.0.0.2
    }";

/// Plays `script` after the pod's first search, which nothing can speed up.
fn after_first_search(corefile: &str, script: &str) {
    run(&format!(
        "corefile
            {corefile}
        end
        upstream 10.0.0.1 => NXDOMAIN ttl 5 after 10ms
        upstream 10.0.0.2 => A 192.0.2.1 after 10ms
        upstream 10.0.0.2 *.corp.test => NXDOMAIN after 10ms
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask first.test.svc.cluster.local => NXDOMAIN after 10ms
        ask first.test.cluster.local => NXDOMAIN after 10ms
        ask first.test.corp.test => NXDOMAIN after 10ms
        ask first.test => A 192.0.2.1 after 10ms
        wait 1s
        {script}"
    ));
}

#[test]
fn the_clusters_suffixes_go_at_once_and_the_others_wait_for_the_pod() {
    after_first_search(
        TWO_BLOCKS,
        "
        send api.test.shop.svc.cluster.local type AAAA
        ask api.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        expect api.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask api.test.svc.cluster.local => NXDOMAIN from the kernel
        ask api.test.svc.cluster.local type AAAA => NXDOMAIN from the kernel
        ask api.test.cluster.local => NXDOMAIN from the kernel
        10.0.0.2 was asked api.* 0 times
        ask api.test.corp.test => NXDOMAIN after 10ms
        ask api.test => A 192.0.2.1 after 10ms
        10.0.0.1 was asked api.* 6 times
        read-ahead has fetched 4 and used 0
        wait 1s
        read-ahead has fetched 4 and used 3
    ",
    );
}

#[test]
fn a_search_that_ended_outside_is_repeated_at_once() {
    after_first_search(
        TWO_BLOCKS,
        "
        wait 1m
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask first.test.svc.cluster.local => NXDOMAIN from the kernel
        ask first.test.cluster.local => NXDOMAIN from the kernel
        ask first.test.corp.test => NXDOMAIN from the kernel
        ask first.test => A 192.0.2.1 ttl 30 from the kernel

        # Only what has expired is fetched.
        wait 27s
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.2 was asked first.* 4 times

        # The search's first names are hits, so a later one starts it.
        wait 4s
        ask first.test.shop.svc.cluster.local => NXDOMAIN from the kernel
        ask first.test.corp.test => NXDOMAIN after 10ms
        wait 1ms
        ask first.test => A 192.0.2.1 from the kernel
    ",
    );
}

#[test]
fn a_service_is_found_in_one_round_trip_and_its_name_stays_in_the_cluster() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 db.prod.svc.cluster.local => A 10.96.0.7 ttl 5 after 10ms
        upstream 10.0.0.1 web.shop.svc.cluster.local => A 10.96.0.8 ttl 5 after 10ms
        ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask db.prod.svc.cluster.local => A 10.96.0.7 from the kernel
        ask web.shop.svc.cluster.local => A 10.96.0.8 after 10ms

        # From then on, nothing beyond the Service is fetched.
        wait 1m
        ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask db.prod.svc.cluster.local => A 10.96.0.7 from the kernel
        ask web.shop.svc.cluster.local => A 10.96.0.8 after 10ms
        10.0.0.1 was asked db.prod.* 5 times
        10.0.0.1 was asked web.* 4 times
        10.0.0.2 was asked db.* 0 times
        10.0.0.2 was asked web* 0 times
    ",
    );
}

#[test]
fn a_search_that_found_nothing_is_not_repeated_outside() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.2 db.* => NXDOMAIN after 10ms
        ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask db.prod.corp.test => NXDOMAIN after 10ms
        ask db.prod => NXDOMAIN after 10ms
        wait 1m
        upstream 10.0.0.1 db.prod.svc.cluster.local => A 10.96.0.7 after 10ms
        ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1s
        10.0.0.2 was asked db.* 2 times
    ",
    );
}

#[test]
fn a_search_that_now_ends_in_the_cluster_is_repeated_outside_no_more() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 first.test.svc.cluster.local => A 10.96.0.7 after 10ms
        wait 1m
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        wait 1ms
        ask first.test.svc.cluster.local => A 10.96.0.7 from the kernel
        10.0.0.2 was asked first.* 4 times
        wait 1m
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.2 was asked first.* 4 times
    ",
    );
}

#[test]
fn a_services_whole_name_is_fetched_with_the_clusters_suffixes() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 db.prod.svc.cluster.local => A 10.96.0.7 after 10ms
        ask db.prod.svc.cluster.local.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.2 was asked db.* 0 times
        ask db.prod.svc.cluster.local.corp.test => NXDOMAIN after 10ms
        ask db.prod.svc.cluster.local => A 10.96.0.7 from the kernel
    ",
    );
}

#[test]
fn one_pods_searches_say_nothing_of_anothers() {
    after_first_search(
        TWO_BLOCKS,
        "
        wait 1m
        ask other.test.shop.svc.cluster.local from pod 9 => NXDOMAIN after 10ms
        ask other.test.svc.cluster.local from pod 9 => NXDOMAIN after 10ms
        ask other.test.corp.test from pod 9 => NXDOMAIN after 10ms
        ask other.test from pod 9 => A 192.0.2.1 after 10ms
        ask first.test.shop.svc.cluster.local from pod 9 => NXDOMAIN after 10ms
        10.0.0.2 was asked first.* 2 times
    ",
    );
}

#[test]
fn a_guess_does_not_follow_the_corefile_out_of_the_cluster() {
    for corefile in [
        "svc.cluster.local {\ncache\nforward . 10.0.0.1\n}\n. {\ncache\nforward . 10.0.0.2\n}",
        ". {\ncache\nforward svc.cluster.local 10.0.0.1\nforward . 10.0.0.2\n}",
        ". {\ncache\nrewrite name regex ^(\\w+\\.\\w+)\\.cluster\\.local\\.$ {1}.test.\n\
         forward cluster.local 10.0.0.1\nforward . 10.0.0.2\n}",
    ] {
        run(&format!(
            "corefile
                {corefile}
            end
            upstream 10.0.0.1 => NXDOMAIN after 10ms
            upstream 10.0.0.2 => NXDOMAIN after 10ms
            ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
            ask first.test.svc.cluster.local => NXDOMAIN after 10ms
            ask first.test.cluster.local => NXDOMAIN after 10ms
            ask db.prod.shop.svc.cluster.local => NXDOMAIN after 10ms
            wait 1ms
            ask db.prod.svc.cluster.local => NXDOMAIN from the kernel
            10.0.0.2 was asked db.* 0 times
            ask db.prod.cluster.local => NXDOMAIN after 10ms"
        ));
    }
}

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
fn guessing_stops_while_new_names_are_all_in_the_pods_own_namespace() {
    after_first_search(
        TWO_BLOCKS,
        "
        upstream 10.0.0.1 s*.shop.svc.cluster.local => A 10.96.0.7 after 10ms
        ask s{1..8}.shop.svc.cluster.local => A 10.96.0.7 after 10ms
        ask s{9..40}.shop.svc.cluster.local => A 10.96.0.7 after 10ms
        read-ahead has fetched 16 and used 0
        ask a.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask b.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.1 was asked b.test.* 3 times
    ",
    );
}

#[test]
fn it_stops_long_before_the_pods_share_is_used_up() {
    after_first_search(
        TWO_BLOCKS,
        "
        ask n{1..870}.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        10.0.0.1 was asked n*.test.cluster.local 40..50 times
    ",
    );
}

#[test]
fn it_keeps_clear_of_a_forward_lines_limits() {
    for (option, names, guesses) in [
        ("max_concurrent 40", 36, "2"),
        ("packet_budget 400", 12, "4..5"),
    ] {
        let forward = format!("forward . 10.0.0.1 {{\n{option}\n}}");
        after_first_search(
            &TWO_BLOCKS.replace("forward . 10.0.0.1", &forward),
            &format!(
                "ask n{{1..{names}}}.test.shop.svc.cluster.local => NXDOMAIN after 10ms
            10.0.0.1 was asked n*.test.svc.cluster.local {guesses} times"
            ),
        );
    }
}

#[test]
fn nothing_is_fetched_that_the_cache_would_not_keep() {
    for cache in [
        "",
        "cache {\ndisable denial\n}",
        "cache {\ndisable success\n}",
    ] {
        after_first_search(
            &TWO_BLOCKS.replace("cache", cache),
            "
            ask api.test.shop.svc.cluster.local => NXDOMAIN after 10ms
            read-ahead has fetched 0 and used 0
        ",
        );
    }
    after_first_search(
        TWO_BLOCKS,
        "
        ask api.test.shop.svc.cluster.local with a subnet => NXDOMAIN after 10ms
        read-ahead has fetched 0 and used 0
    ",
    );
}

#[test]
fn a_guess_goes_neither_to_the_next_forward_line_nor_to_a_stand_in() {
    for (second, option) in [
        ("", "next NXDOMAIN"),
        ("", "fallback 10.0.0.2"),
        ("10.0.0.2", "policy sequential"),
    ] {
        run(&format!(
            "corefile
                . {{
                    cache
                    forward . 10.0.0.1 {second} {{
                        {option}
                    }}
                    forward . 10.0.0.2
                }}
            end
            upstream 10.0.0.1 => NXDOMAIN after 10ms
            upstream 10.0.0.2 => NXDOMAIN after 10ms
            ask first.shop.svc.cluster.local => NXDOMAIN within 20ms
            ask first.svc.cluster.local => NXDOMAIN within 20ms
            ask first.cluster.local => NXDOMAIN within 20ms
            upstream 10.0.0.1 => silence
            upstream 10.0.0.1 web.svc.cluster.local => NXDOMAIN after 10ms
            upstream 10.0.0.1 web.shop.svc.cluster.local => A 10.96.0.8 after 10ms
            ask web.shop.svc.cluster.local => A 10.96.0.8 after 10ms
            wait 10s
            read-ahead has fetched 2 and used 0
            10.0.0.2 was asked web.* 0 times"
        ));
    }
}

#[test]
fn over_tcp_no_query_waits_behind_a_slow_outside_name() {
    run("
        corefile
            . {
                cache
                forward . 10.0.0.1 {
                    force_tcp
                }
            }
        end
        upstream 10.0.0.1 answers one query at a time
        upstream 10.0.0.1 => NXDOMAIN ttl 5 after 1ms
        upstream 10.0.0.1 api.test.corp.test => NXDOMAIN ttl 5 after 20ms
        upstream 10.0.0.1 api.test => A 192.0.2.1 ttl 5 after 20ms
        ask api.test.shop.svc.cluster.local => NXDOMAIN within 1ms
        ask api.test.corp.test => NXDOMAIN within 20ms
        ask api.test => A 192.0.2.1 within 20ms
        wait 6s
        send api.test.shop.svc.cluster.local
        ask api.test.shop.svc.cluster.local type AAAA => NXDOMAIN within 2ms
        expect api.test.shop.svc.cluster.local => NXDOMAIN within 1ms
        ask other.test => NXDOMAIN within 1ms
        wait 19ms
        ask api.test.corp.test type AAAA => NXDOMAIN from the kernel
        ask api.test => A 192.0.2.1 from the kernel
    ");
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
fn it_pauses_while_queries_queue_up() {
    simulation::run(async {
        let mut scenario = Scenario::new();
        scenario.node.load(TWO_BLOCKS);
        scenario
            .play(
                "
            upstream 10.0.0.1 => NXDOMAIN after 10ms
            ask first.shop.svc.cluster.local => NXDOMAIN after 10ms
            ask first.svc.cluster.local => NXDOMAIN after 10ms
        ",
            )
            .await;
        scenario.node.instance.read_ahead.get().unwrap().pause();
        scenario
            .play(
                "
            ask a.shop.svc.cluster.local => NXDOMAIN after 10ms
            read-ahead has fetched 0 and used 0
            ask b.shop.svc.cluster.local => NXDOMAIN after 10ms
            read-ahead has fetched 1 and used 0
        ",
            )
            .await;
        assert_eq!(scenario.node.read_ahead.skipped.get(), 1);
    });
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
