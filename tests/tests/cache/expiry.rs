//! `serve_stale` and `prefetch`, where they meet the kernel. Scenarios test their timing.

use dnsebpf_tests::*;

use crate::{Setup, a, outlive};

#[test]
fn an_entry_that_has_expired_in_the_kernel_is_served_stale_and_counted() {
    let setup = Setup::new("cache 1 {\nserve_stale\n}");
    setup.ask("web.test");
    outlive(1);
    setup
        .upstream
        .respond(|request| request.empty(ResponseCode::ServFail));
    for _ in 0..2 {
        let reply = setup.ask("web.test");
        assert_eq!(addresses(&reply), [mock_address("web.test")]);
        assert_eq!(reply.answers[0].ttl, 1);
    }
    assert_eq!(setup.count("coredns_cache_served_stale_total", &[]), 2);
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
