//! Pods' own queries come first.

use super::{TWO_BLOCKS, after_first_search};
use crate::simulation;
use crate::simulation::script::{Scenario, run};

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
