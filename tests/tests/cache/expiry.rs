//! `serve_stale` and `prefetch`.

use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use crate::{Setup, a, outlive};

const OLD: &str = "10.0.0.1";
const NEW: &str = "10.0.0.2";

/// Each name has been cached with the address [`OLD`], and has expired.
fn with_expired(options: &str, names: &[&str]) -> Setup {
    let setup = Setup::new(&format!("cache 1 {{\n{options}\n}}"));
    setup
        .upstream
        .respond(|request| request.address(1, ip(OLD)));
    for name in names {
        setup.ask(name);
    }
    outlive(1);
    setup
}

#[test]
fn a_stale_answer_is_given_only_when_the_upstream_has_none() {
    let setup = with_expired(
        "serve_stale",
        &["moved.test", "gone.test", "failing.test", "silent.test"],
    );
    setup
        .upstream
        .respond(|request| match request.name.as_str() {
            "gone.test" => request.nxdomain(1).into(),
            "failing.test" => request.empty(ResponseCode::ServFail).into(),
            "silent.test" => Action::Silence,
            _ => request.address(1, ip(NEW)).into(),
        });
    assert_eq!(addresses(&setup.ask("moved.test")), [ip(NEW)]);
    assert_eq!(setup.ask("gone.test").response_code, ResponseCode::NXDomain);
    for name in ["failing.test", "silent.test"] {
        let started = Instant::now();
        // The second is not made to wait again.
        for reply in [setup.ask(name), setup.ask(name)] {
            assert_eq!(
                (addresses(&reply), reply.answers[0].ttl),
                (vec![ip(OLD)], 0),
                "{name}"
            );
        }
        assert!(started.elapsed() < Duration::from_millis(2900), "{name}");
    }
    assert_eq!(setup.count("coredns_cache_served_stale_total", &[]), 4);
}

#[test]
fn immediate_mode_answers_first_and_refreshes_after() {
    let setup = with_expired("serve_stale 1h immediate", &["moved.test"]);
    setup
        .upstream
        .respond(|request| request.address(1, ip(NEW)));
    assert_eq!(addresses(&setup.ask("moved.test")), [ip(OLD)]);
    wait_until("the refresh", || {
        addresses(&setup.ask("moved.test")) == [ip(NEW)]
    });
}

#[test]
fn nothing_is_served_past_its_time() {
    for (options, extra) in [("", 0), ("serve_stale 1s", 1)] {
        let setup = with_expired(options, &["web.test"]);
        setup
            .upstream
            .respond(|request| request.empty(ResponseCode::ServFail));
        outlive(extra);
        assert_eq!(setup.ask("web.test").response_code, ResponseCode::ServFail);
    }
}

#[test]
fn a_name_that_only_the_kernel_serves_is_prefetched() {
    let setup = Setup::new("cache 3 {\nprefetch 2 1m 60%\n}");
    setup.ask("cold.test");
    setup.ask("hot.test");
    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    let mut asked = 0;
    wait_until("three refreshes", || {
        let reply = client.exchange(&a("hot.test")).unwrap();
        assert_eq!(addresses(&reply), [mock_address("hot.test")]);
        asked += 1;
        setup.upstream.count("hot.test") > 3
    });
    assert_eq!(setup.count("coredns_cache_misses_total", &[]), 2);
    assert!(setup.count("coredns_cache_prefetch_total", &[]) >= 3);
    // A hit that meets the refresh of its entry is passed to the daemon.
    assert!(setup.daemon.kernel_hits() >= asked - 3);
    assert_eq!(setup.upstream.count("cold.test"), 1);
}
