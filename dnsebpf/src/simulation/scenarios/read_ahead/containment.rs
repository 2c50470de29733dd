//! No name leaves the cluster that the pod would not have sent there itself.

use super::same_answers::{play_first_search, with_cluster_directives};
use super::{TWO_BLOCKS, after_first_search};
use crate::simulation;
use crate::simulation::script::run;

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
fn a_guess_that_is_kept_in_the_cluster_does_not_count_as_a_failure() {
    simulation::run(async {
        let (mut scenario, _) = with_cluster_directives("kubernetes").await;
        play_first_search(&mut scenario).await;
        // `api.prod` is an ExternalName.
        let script = "
            ask api.prod.shop.svc.cluster.local => NXDOMAIN
            wait 100ms
            10.0.0.2 was asked api.* 0 times
            ask db.prod.shop.svc.cluster.local => NXDOMAIN
            ask db.prod.svc.cluster.local => A 10.96.0.7 from the kernel
        ";
        scenario.play(script).await;
    });
}

#[test]
fn a_guess_does_not_fall_through_kubernetes() {
    simulation::run(async {
        let directives = "kubernetes {\nfallthrough\n}\nforward . 10.0.0.2";
        let (mut scenario, _) = with_cluster_directives(directives).await;
        // An ExternalName takes a while, so the later names are guessed meanwhile.
        let script = "
            ask first.prod.svc.cluster.local => NXDOMAIN after 10ms
            ask first.svc.cluster.local => NXDOMAIN after 10ms
            ask api.prod.svc.cluster.local => A 192.0.2.1 after 15ms
            read-ahead has fetched 1 and used 0
            10.0.0.2 was asked *.svc.cluster.local 2 times
        ";
        scenario.play(script).await;
    });
}
