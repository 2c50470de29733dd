//! Reading ahead, for the C library's own searches.

use dnsebpf_tests::*;

use crate::{Setup, corefile, outlive};

const SERVICE: &str = "db.prod.svc.cluster.local";

/// Outside names end in `.example.test`, and [`SERVICE`] is the cluster's only name.
fn cluster(ttl: u64, flags: &[&str]) -> Setup {
    let setup = Setup::with(&corefile(&format!("cache {ttl}")), flags);
    setup.upstream.respond(|request| {
        if request.name == SERVICE || request.name.ends_with(".example.test") {
            request.default_reply()
        } else {
            request.nxdomain(30)
        }
    });
    let search = "shop.svc.cluster.local svc.cluster.local cluster.local corp.test";
    let text = format!("nameserver {LOCAL_IP}\nsearch {search}\noptions ndots:5\n");
    setup.pod.write("/run/search.conf", text);
    setup
        .pod
        .sh("mount --bind /run/search.conf /etc/resolv.conf");
    setup
}

impl Setup {
    /// Checks that glibc finds both addresses of `found` when it is given `name`.
    #[track_caller]
    fn look_up(&self, name: &str, found: &str) {
        let output = self.pod.sh(&format!("getent ahosts {name}"));
        for address in [mock_address(found), mock_address_v6(found)] {
            assert!(output.contains(&address.to_string()), "{output}");
        }
    }

    fn read_ahead(&self, what: &str) -> u64 {
        self.count(&format!("dnsebpf_read_ahead_{what}_total"), &[])
    }

    /// The names outside the cluster's zone that the upstream was asked, and that start with `stem`.
    fn asked_outside(&self, stem: &str) -> Vec<String> {
        let names = self.upstream.requests().into_iter().map(|it| it.name);
        let outside = names.filter(|name| name.starts_with(stem) && !name.ends_with(".local"));
        let mut outside: Vec<_> = outside.collect();
        outside.sort();
        outside
    }
}

#[test]
fn glibcs_look_ups_get_the_same_answers_and_send_the_same_names_outside() {
    for (switch, fetched) in [("on", [4, 12, 15]), ("off", [0; 3])] {
        let setup = cluster(2, &["--read-ahead", switch]);
        setup.look_up("first.example.test", "first.example.test");
        let before = setup.read_ahead("fetched");
        let since_first = || setup.read_ahead("fetched") - before;

        setup.look_up("api.example.test", "api.example.test");
        assert_eq!(since_first(), fetched[0]);
        outlive(2);
        setup.look_up("api.example.test", "api.example.test");
        assert_eq!(since_first(), fetched[1]);
        let sent = [["api.example.test"; 4], ["api.example.test.corp.test"; 4]];
        assert_eq!(setup.asked_outside("api."), sent.concat());

        setup.look_up("db.prod", SERVICE);
        // If A finds the Service before AAAA is asked, the guess beyond it is spared.
        let spared = u64::from(switch == "on");
        assert!((fetched[2]..=fetched[2] + spared).contains(&since_first()));
        assert_eq!(setup.asked_outside("db."), [""; 0]);
    }
}

#[test]
fn what_is_read_ahead_is_counted_as_used_and_not_as_a_query() {
    let setup = cluster(30, &[]);
    for name in ["a.shop.svc", "a.svc", "b.shop.svc"] {
        setup.ask(&format!("{name}.cluster.local"));
    }
    wait_until("the next name", || {
        setup.count("coredns_cache_entries", &[]) == 4
    });
    let reply = setup.kernel_hit(&crate::a("b.svc.cluster.local"));
    assert_eq!(reply.response_code, ResponseCode::NXDomain);
    wait_until("its use", || setup.read_ahead("used") == 1);
    assert_eq!(setup.read_ahead("fetched"), 1);
    assert_eq!(setup.count("coredns_dns_requests_total", &[]), 4);
}
