//! Upgrading from a release under load, and rolling back to it.

use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dnsebpf_tests::*;

use crate::corefile::{self, LOCAL_NAMES};

/// Queries a second, in each load.
const RATE: u32 = 160;
/// The upstreams take this long for the load's names, so that queries are in flight at a handover.
const UPSTREAM_DELAY: Duration = Duration::from_millis(100);

/// Questions for every server block, with answers and both kinds of denial.
const CACHED: [(&str, RecordType); 8] = [
    ("web.default.svc.cluster.local", RecordType::A),
    ("web.default.svc.cluster.local", RecordType::AAAA),
    ("1.2.0.192.in-addr.arpa", RecordType::A),
    ("db.corp.test", RecordType::A),
    ("www.example.test", RecordType::A),
    ("www.example.test", RecordType::MX),
    ("nx.example.test", RecordType::A),
    ("unlisted.hosts.test", RecordType::A),
];

#[derive(Clone, Copy, PartialEq)]
enum Corefile {
    BuiltIn,
    ManyDirectives,
}

#[derive(Clone, Copy)]
enum Handover {
    Overlapped,
    StopThenStart,
}

#[test]
fn overlapped_with_the_built_in_corefile() {
    upgrade_and_roll_back(Handover::Overlapped, Corefile::BuiltIn);
}

#[test]
fn overlapped_with_many_directives() {
    upgrade_and_roll_back(Handover::Overlapped, Corefile::ManyDirectives);
}

#[test]
fn stop_then_start_with_the_built_in_corefile() {
    upgrade_and_roll_back(Handover::StopThenStart, Corefile::BuiltIn);
}

#[test]
fn stop_then_start_with_many_directives() {
    upgrade_and_roll_back(Handover::StopThenStart, Corefile::ManyDirectives);
}

#[test]
fn answers_are_not_inherited_where_the_configuration_changed_with_the_upgrade() {
    for release in RELEASES {
        let rig = Rig::new();
        let pod = rig.pod();
        let other_upstream = MockDns::start(rig.outside(), UPSTREAM_2);
        other_upstream.respond(|request| request.address(30, GATEWAY));
        let configure = |upstream: IpAddr, listed: &str| {
            let text = format!(
                "moved.test {{\ncache 30\nforward . {upstream}\n}}
                 . {{\ncache 30\nhosts {{\n{GATEWAY} {listed}\nfallthrough\n}}\nforward . {UPSTREAM}\n}}"
            );
            rig.write(Rig::COREFILE, text);
        };
        let names = ["a.moved.test", "added.test", "removed.test", "kept.test"];
        let answers = || names.map(|name| addresses(&pod.ask(LOCAL_IP, name))[0]);
        let [moved, added, removed, kept] = names.map(mock_address);

        configure(UPSTREAM, "removed.test");
        let old = rig.start_binary(&release.binary(), &[]);
        assert_eq!(answers(), [moved, added, GATEWAY, kept]);
        assert!(old.stop().success());

        configure(UPSTREAM_2, "added.test");
        let _new = rig.start(&[]);
        assert_eq!(answers(), [GATEWAY, GATEWAY, removed, kept]);
        assert_eq!(rig.upstream.count("kept.test"), 1, "release {release}");
    }
}

fn upgrade_and_roll_back(handover: Handover, corefile: Corefile) {
    for release in RELEASES {
        println!("release {release}");
        let upgrade = Upgrade::new(corefile);
        let released = upgrade.start(&release.binary());
        upgrade.under_load(|let_load_run| {
            let cached = upgrade.ask_cached(Transport::Udp);
            let forwarded = upgrade.forwarded();

            let today = upgrade.replace(released, &binary(), handover);
            for transport in TRANSPORTS {
                assert_eq!(upgrade.ask_cached(transport), cached, "{transport:?}");
            }
            assert_eq!(upgrade.forwarded(), forwarded, "it started cold");
            let_load_run();
            upgrade.assert_serving(&today);

            let released = upgrade.replace(today, &release.binary(), handover);
            assert_eq!(upgrade.ask_cached(Transport::Udp), cached);
            let_load_run();
            upgrade.assert_serving(&released);
            released
        });
    }
}

struct Upgrade {
    pods: [Pod; 2],
    rig: Rig,
    corefile: Corefile,
}

impl Upgrade {
    fn new(corefile: Corefile) -> Self {
        let rig = Rig::new();
        for mock in [&rig.upstream, &rig.cluster_dns] {
            mock.respond(|request| {
                if request.name.ends_with(".load.test") {
                    Action::after(UPSTREAM_DELAY, request.default_reply())
                } else {
                    request.default_reply().into()
                }
            });
        }
        if corefile == Corefile::ManyDirectives {
            corefile::write_with_many_directives(&rig);
        }
        Self {
            pods: [rig.pod(), rig.bridged_pod()],
            rig,
            corefile,
        }
    }

    fn start(&self, program: &Path) -> Daemon {
        match self.corefile {
            Corefile::ManyDirectives => self.rig.start_binary(program, &[]),
            Corefile::BuiltIn => {
                let local = format!("--local-ip={LOCAL_IP},{LOCAL_IP_V6}");
                let cluster = format!("--cluster-dns={CLUSTER_IP},{CLUSTER_IP_V6}");
                self.rig.daemon_of(program, &["run", &local, &cluster])
            }
        }
    }

    fn replace(&self, old: Daemon, program: &Path, handover: Handover) -> Daemon {
        match handover {
            Handover::Overlapped => {
                let new = self.start(program);
                assert!(old.stop().success());
                // The fallback gives the same answers, so only the counters show that it was not used.
                for outcome in ["fallback_passed", "fallback_translated"] {
                    assert_eq!(new.packets(outcome), 0, "{outcome}");
                }
                new
            }
            Handover::StopThenStart => {
                assert!(old.stop().success());
                self.start(program)
            }
        }
    }

    /// Runs `work` while pods ask every steered address over UDP and TCP and the host asks the
    /// ClusterIP, with no retry, and checks that each query was answered. `work` is given a function
    /// that lets the load run for a while, and returns the daemon that it leaves running.
    fn under_load(&self, work: impl FnOnce(&dyn Fn()) -> Daemon) {
        let [routed, bridged] = &self.pods;
        let clients: [(&Namespace, _); 5] = [
            (routed, LOCAL_IP),
            (routed, LOCAL_IP_V6),
            (bridged, CLUSTER_IP),
            (bridged, CLUSTER_IP_V6),
            (&self.rig, CLUSTER_IP),
        ];
        let udp = [0, 1, 2, 3, 4].map(|index| {
            let (client, server) = clients[index];
            // Every second query repeats one name, and the others are misses.
            let name = move |n| format!("{index}-{}.load.test", if n % 2 == 0 { 0 } else { n });
            Load::start(client, server, RATE, name)
        });
        let let_load_run = || udp[0].wait_for_more(RATE as usize / 2);
        let stopped = AtomicBool::new(false);
        let _daemon = thread::scope(|scope| {
            let _stop = SetOnDrop(&stopped);
            scope.spawn(|| self.ask_over_tcp_until(&stopped));
            let_load_run();
            work(&let_load_run)
        });
        for report in Load::finish_all(udp) {
            report.assert_all_answered();
        }
    }

    /// Asks for one new name after another, each on a new connection, as a stub resolver does.
    fn ask_over_tcp_until(&self, stopped: &AtomicBool) {
        for (n, server) in STEERED_IPS.into_iter().cycle().enumerate() {
            let name = format!("tcp-{n}.load.test");
            let reply = self.pods[0].exchange(Transport::Tcp, server, &query(&name, RecordType::A));
            assert_eq!(addresses(&reply), [mock_address(&name)], "{reply}");
            if stopped.load(Ordering::Relaxed) {
                break;
            }
        }
    }

    fn ask_cached(&self, transport: Transport) -> [(ResponseCode, Vec<IpAddr>); CACHED.len()] {
        CACHED.map(|(name, record_type)| {
            let reply = self.pods[0].exchange(transport, LOCAL_IP, &query(name, record_type));
            (reply.response_code, addresses(&reply))
        })
    }

    /// How many times the upstreams have been asked for each name of [`CACHED`].
    fn forwarded(&self) -> [(&'static str, usize); CACHED.len()] {
        CACHED.map(|(name, _)| {
            let count = self.rig.upstream.count(name) + self.rig.cluster_dns.count(name);
            assert!(count > 0, "{name} was never forwarded");
            (name, count)
        })
    }

    /// Checks that the load reaches `daemon`, and is not merely passed on to cluster DNS.
    fn assert_serving(&self, daemon: &Daemon) {
        for outcome in ["hit", "miss", "steered"] {
            wait_until(&format!("a packet counted as {outcome}"), || {
                daemon.packets(outcome) > 0
            });
        }
        for pod in &self.pods {
            assert_eq!(self.rig.ingress_programs(&pod.veth).len(), 1);
        }
        if self.corefile == Corefile::ManyDirectives {
            for (name, address) in LOCAL_NAMES {
                let reply = self.pods[1].ask(CLUSTER_IP, name);
                assert_eq!(addresses(&reply), [ip(address)], "{name}");
            }
        }
    }
}

/// Sets the flag even when the test panics, so that the thread that waits for it ends.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
