//! How long a reply is waited for, and what becomes of one that comes later.

use crate::simulation::script;

fn run(cache: &str, options: &str, steps: &str) {
    script::run(&format!(
        "
        corefile
            . {{
                {cache}
                rewrite name alias.test slow.test
                forward . 10.0.0.1 {{
                    {options}
                }}
            }}
        end
        upstream 10.0.0.1 => A 192.0.2.1
        upstream 10.0.0.1 slow* => A 192.0.2.1 ttl 30 after 6s
        {steps}
        "
    ));
}

#[test]
fn a_late_reply_answers_the_retry_and_is_cached_for_the_rest_of_its_ttl() {
    for options in ["", "force_tcp"] {
        let steps = "
            ask alias.test => SERVFAIL after 4400ms
            wait 11600ms
            ask alias.test => A 192.0.2.1 ttl 20
            ask alias.test => A 192.0.2.1 ttl 20 from the kernel
        ";
        run("cache", options, steps);
    }
}

#[test]
fn a_retry_that_comes_first_waits_for_the_late_reply() {
    let steps = "
        ask slow.test => SERVFAIL after 4400ms
        ask slow.test => A 192.0.2.1 ttl 30 after 1600ms
    ";
    run("cache", "", steps);
}

#[test]
fn without_a_cache_a_late_reply_is_used_once_and_only_for_its_own_question() {
    let steps = "
        ask slow.test => SERVFAIL after 4400ms
        wait 5s
        upstream 10.0.0.1 => A 192.0.2.9
        ask slow.test with a subnet => A 192.0.2.9
        ask slow.test with DO => A 192.0.2.9
        ask slow.test => A 192.0.2.1
        ask slow.test => A 192.0.2.9
    ";
    run("", "", steps);
}

#[test]
fn a_late_reply_does_not_outlive_its_ttl() {
    let steps = "
        upstream 10.0.0.1 slow.test => A 192.0.2.1 ttl 2 after 6s
        ask slow.test => SERVFAIL after 4400ms
        wait 3600ms
        upstream 10.0.0.1 => A 192.0.2.9
        ask slow.test => A 192.0.2.9
    ";
    run("cache", "", steps);
}

#[test]
fn one_pods_late_replies_leave_room_for_anothers() {
    let steps = "
        ask slow{1..300}.test => SERVFAIL after 4400ms
        ask slow.test from pod 2 => SERVFAIL after 4400ms
        wait 2s
        upstream 10.0.0.1 => A 192.0.2.9
        ask slow.test from pod 2 => A 192.0.2.1
        ask slow{1..16}.test => A 192.0.2.1
        ask slow{17..300}.test => A 192.0.2.9
    ";
    run("cache", "", steps);
}

#[test]
fn read_timeout_sets_the_wait() {
    for transport in ["", "force_tcp"] {
        let long = "
            upstream 10.0.0.1 slow.test => A 192.0.2.1 after 14s
            ask slow.test => A 192.0.2.1 after 14s
            upstream 10.0.0.1 => silence
            ask a.test => SERVFAIL after 15s
        ";
        run("", &format!("read_timeout 15s\n{transport}"), long);
        let short = "ask slow.test => SERVFAIL after 300ms";
        run("", &format!("read_timeout 300ms\n{transport}"), short);
    }
}

#[test]
fn a_short_read_timeout_leaves_time_for_retries() {
    let steps = "
        upstream 10.0.0.1 with AD => silence
        ask a.test => A 192.0.2.1 after 400ms
    ";
    run("", "read_timeout 600ms", steps);
}

#[test]
fn a_newer_answer_outdates_a_late_reply() {
    let steps = "
        ask slow.test => SERVFAIL after 4400ms
        upstream 10.0.0.1 => A 192.0.2.9
        ask slow.test => A 192.0.2.9
        wait 5s
        ask slow.test => A 192.0.2.9
    ";
    run("", "", steps);
}
