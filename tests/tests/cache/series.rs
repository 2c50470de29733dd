//! A series goes when its subject does.

use std::collections::BTreeSet;
use std::ops::Range;

use dnsebpf_tests::*;

use crate::{Setup, a, corefile};

impl Setup {
    fn series(&self) -> BTreeSet<String> {
        let samples = self.daemon.metrics().samples.into_iter();
        samples
            .map(|sample| format!("{} {:?}", sample.name, sample.labels))
            // Its label is a digest of the configuration.
            .filter(|series| !series.starts_with("coredns_reload_version_info"))
            .collect()
    }

    /// Loads a block for each of `zones` beside the usual one. Each has an upstream of its own.
    fn load_zones(&self, zones: Range<usize>) {
        let mut text = corefile("cache 300");
        for n in zones.clone() {
            text += &format!(
                "z{n}.test:53 {{\nprometheus :9253\ncache 300\nforward . 192.0.2.1:{}\n\
                 template ANY ANY {{\nanswer \"{{{{ .Name }}}} 60 IN A 10.0.0.1\"\n}}\n}}\n",
                1000 + n
            );
        }
        let reloads = || {
            self.daemon
                .log()
                .matches("reloaded the configuration")
                .count()
        };
        let before = reloads();
        self.node.write("/run/Corefile", text);
        self.daemon.signal(Signal::SIGUSR1);
        wait_until("the reload", || reloads() > before);
    }
}

#[test]
fn zones_that_come_and_go_leave_no_series_and_no_kernel_counter_behind() {
    use RecordType::*;
    const TYPES: [RecordType; 12] = [
        A, AAAA, CNAME, DNSKEY, HTTPS, MX, NS, PTR, SOA, SRV, SVCB, TXT,
    ];
    const ZONES_AT_ONCE: usize = 50;

    let setup = Setup::new("cache 300");
    setup.ask("web.test");
    setup.kernel_hit(&a("web.test"));
    let before = setup.series();

    // Between them, these zones have more labels than the kernel's table of counters has room for.
    let client = setup.pod.connect(Transport::Udp, LOCAL_IP).unwrap();
    for first in (0..200).step_by(ZONES_AT_ONCE) {
        let zones = first..first + ZONES_AT_ONCE;
        setup.load_zones(zones.clone());
        // A scrape, like the next reload, frees the counters of the zones that have gone.
        let hits = || setup.count("coredns_cache_hits_total", &[]) as usize;
        wait_until("the old zones to be freed", || hits() == 1);
        for n in zones {
            for qtype in TYPES.into_iter().flat_map(|qtype| [qtype; 2]) {
                client
                    .exchange(&query(&format!("z{n}.test"), qtype))
                    .unwrap();
            }
        }
        assert_eq!(hits(), 1 + ZONES_AT_ONCE * TYPES.len());
    }

    setup.load_zones(0..0);
    wait_until("only the first series to be left", || {
        setup.series() == before
    });
    // The zone that stayed has kept its counts.
    assert_eq!(setup.count("coredns_dns_requests_total", &[]), 2);
}

#[test]
fn a_refused_pod_is_named_only_while_it_exists() {
    let setup = Setup::with(&corefile("cache 30"), &["--memory-limit", "20Mi"]);
    setup.upstream.go_silent();
    let client = setup.pod.connect(Transport::Tcp, LOCAL_IP).unwrap();
    for n in 0..40 {
        client
            .send(&padded(a(&format!("n{n}.test")), 9000))
            .unwrap();
    }
    let named = || {
        let labels = [("interface", &*setup.pod.veth)];
        setup.count("dnsebpf_client_refused_queries_total", &labels)
    };
    wait_until("a refusal", || named() > 0);
    setup.node.ip(&format!("link del {}", setup.pod.veth));
    assert_eq!(named(), 0);
}
