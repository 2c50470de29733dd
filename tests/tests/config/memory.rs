//! Large configurations fit beside `--memory-limit`, reloads included, and give their memory back.

use std::net::Ipv4Addr;

use dnsebpf_tests::*;

use super::{Served, outline};

const MIB: u64 = 1 << 20;
/// What the DaemonSet's 100Mi leaves beside the default `--memory-limit`.
const ALLOWED_GROWTH: u64 = 52 * MIB;
/// What may stay once the configuration is small again, such as the pages of code that have run, and
/// the tables of the metrics.
const ALLOWED_REMAINDER: u64 = 10 * MIB;

/// A daemon whose Corefile also imports `/run/large`.
struct Reloaded {
    served: Served,
    idle_bytes: u64,
    version: u8,
}

impl Reloaded {
    fn new() -> Self {
        let node = Node::new();
        node.write("/run/large", "");
        let served = Served::on(
            node,
            "forward . UPSTREAM\n}\nimport /run/large\nunused.test {",
        );
        Self {
            idle_bytes: served.daemon.memory().resident,
            served,
            version: 0,
        }
    }

    /// Replaces the blocks, and waits until they are served.
    fn load(&mut self, blocks: &str) {
        self.version += 1;
        let address = format!("192.0.2.{}", self.version);
        let marker = format!("version.test {{\nhosts /dev/null {{\n{address} version.test\n}}\n}}");
        self.served
            .node
            .write("/run/large", format!("{blocks}\n{marker}"));
        self.wait_for_answer("version.test", &address);
    }

    fn wait_for_answer(&self, name: &str, address: &str) {
        wait_until("the new configuration", || {
            assert!(!self.served.daemon.log().contains("set aside"));
            outline(&self.served.ask(name, RecordType::A)).ends_with(address)
        });
    }

    fn peak_growth(&self) -> u64 {
        self.served.daemon.peak_resident() - self.idle_bytes
    }

    fn assert_fits_and_returns_its_memory(mut self) {
        let growth = self.peak_growth();
        println!("the peak is {} MiB above idle", growth / MIB);
        assert!(growth < ALLOWED_GROWTH, "it grew by {} MiB", growth / MIB);
        self.load("");
        wait_until("the memory to be returned", || {
            self.served.daemon.memory().resident < self.idle_bytes + ALLOWED_REMAINDER
        });
    }
}

fn lines(count: u32, line: impl Fn(u32) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[test]
fn a_full_hosts_file_in_four_blocks_is_edited_three_times() {
    let mut daemon = Reloaded::new();
    for edit in 0..4 {
        let address = |n| Ipv4Addr::from_bits(((10 + edit) << 24) + n);
        let text = lines(130_000, |n| {
            format!("{} host-{n}.z{}.test", address(n), n % 4)
        });
        assert!(text.len() as u64 > 4 * MIB - MIB / 5);
        daemon.served.node.write("/run/hosts", text);
        if edit == 0 {
            daemon.load(&lines(4, |n| format!("z{n}.test {{\nhosts /run/hosts\n}}")));
        }
        daemon.wait_for_answer("host-129999.z3.test", &address(129_999).to_string());
    }
    daemon.assert_fits_and_returns_its_memory();
}

#[test]
fn every_one_of_4096_zones_is_replaced() {
    let mut daemon = Reloaded::new();
    for edit in 0..3 {
        let directives = format!("errors\nprometheus :9253\ncache 30\nforward . {UPSTREAM}");
        daemon.load(&lines(4093, |n| {
            format!("z{n}.edit{edit}.test {{\n{directives}\n}}")
        }));
    }
    // The last zone is too late for series of its own.
    let served = &daemon.served;
    served.ask("a.z0.edit2.test", RecordType::A);
    served.ask("a.z4091.edit2.test", RecordType::A);
    served.ask("a.z4092.edit2.test", RecordType::A);
    let metrics = served.daemon.metrics();
    for (zone, count) in [("z0.edit2.test.", 1), ("_other.", 2)] {
        assert_eq!(
            metrics.count("coredns_dns_requests_total", &[("zone", zone)]),
            count
        );
        assert_eq!(
            metrics.count("coredns_cache_entries", &[("zones", zone)]),
            count
        );
    }
    daemon.assert_fits_and_returns_its_memory();
}
