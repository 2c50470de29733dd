//! Which names are fetched, for what a pod has searched before.

use super::{TWO_BLOCKS, after_first_search};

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
fn a_hit_in_the_daemon_starts_a_search_too() {
    after_first_search(
        TWO_BLOCKS,
        "
        ask api.test.shop.svc.cluster.local from pod 2 => NXDOMAIN after 10ms
        ask api.test.shop.svc.cluster.local over tcp => NXDOMAIN
        wait 11ms
        ask api.test.svc.cluster.local => NXDOMAIN from the kernel
        ask api.test.cluster.local => NXDOMAIN from the kernel
    ",
    );
}

#[test]
fn a_search_list_is_learnt_from_hits_in_the_daemon() {
    after_first_search(
        TWO_BLOCKS,
        "
        ask first.test.shop.svc.cluster.local over tcp from pod 2 => NXDOMAIN
        ask first.test.svc.cluster.local over tcp from pod 2 => NXDOMAIN
        ask first.test.cluster.local over tcp from pod 2 => NXDOMAIN
        ask first.test.corp.test over tcp from pod 2 => NXDOMAIN
        ask first.test over tcp from pod 2 => A 192.0.2.1
        wait 1s
        ask api.test.shop.svc.cluster.local from pod 2 => NXDOMAIN after 10ms
        wait 1ms
        ask api.test.svc.cluster.local from pod 2 => NXDOMAIN from the kernel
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
