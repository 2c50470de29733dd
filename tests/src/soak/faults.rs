//! How each fault is made, and undone.

use std::net::{Ipv6Addr, UdpSocket};
use std::ops::RangeInclusive;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use hickory_proto::op::ResponseCode;
use nix::sys::resource::{Resource, getrlimit};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::corefile::Form;
use super::ledger::Excuse;
use super::plan::{Episode, Fault};
use super::testbed::{Incumbent, Testbed};
use super::{pods, zones};
use crate::{CLUSTER_DNS, CLUSTER_DNS_V6, Daemon, NODE_IP, NODE_IP_V6, Signal, wait_until};

/// How long a query may have been inside the daemon when a fault begins.
const IN_FLIGHT: Duration = Duration::from_millis(500);
/// The kernel bypasses a frozen daemon once its heartbeat is this old.
const HEARTBEAT_LIMIT: Duration = Duration::from_millis(750);
/// Until the daemon notices that it cannot answer, it still accepts TCP connections.
const NOTICE_LIMIT: Duration = Duration::from_millis(2500);
/// While cluster DNS replies at all, the daemon probes it no more often than this.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A CPU limit of 25m.
const CPU_PERIOD: Duration = Duration::from_millis(100);
const CPU_QUOTA: Duration = Duration::from_micros(2500);
const CPU_CHECK_INTERVAL: Duration = Duration::from_micros(500);
const FEW_PORTS: RangeInclusive<u16> = 61_000..=61_499;

/// Returns once the fault has been undone.
pub fn play(episode: &Episode, testbed: &Testbed, incumbent: &mut Incumbent) {
    let mut rng = StdRng::seed_from_u64(episode.seed);
    let delay = rng.random_range(Duration::ZERO..episode.hold / 2);
    let overlap_rng = StdRng::seed_from_u64(rng.random());
    thread::scope(|scope| {
        scope.spawn(|| match episode.overlap {
            Some(Fault::PodChurn) => pods::come_and_go(testbed, episode.hold, overlap_rng),
            Some(Fault::Reload) => {
                sleep(delay);
                testbed.edit_corefile(Form::Usual);
            }
            Some(other) => unreachable!("{other} is not harmless"),
            None => {}
        });
        inject(episode.fault, episode.hold, rng, testbed, incumbent);
    });
}

fn inject(
    fault: Fault,
    hold: Duration,
    mut rng: StdRng,
    testbed: &Testbed,
    incumbent: &mut Incumbent,
) {
    let daemon = &incumbent.daemon;
    match fault {
        Fault::NodeDropped => block_cluster_dns(testbed, Blocked::Node, "drop", hold),
        Fault::NodeRejected => block_cluster_dns(testbed, Blocked::Node, "reject", hold),
        Fault::NodeRefused => refuse_the_node(testbed, hold),
        Fault::NoDescriptors => take_descriptors(testbed, daemon, hold),
        Fault::NoPorts => take_ports(testbed, hold),
        Fault::ClusterDnsDown => {
            let action = if rng.random() { "drop" } else { "reject" };
            block_cluster_dns(testbed, Blocked::Everyone, action, hold);
        }
        Fault::UpstreamsSilent => silence_upstreams(testbed, daemon, hold),
        Fault::Starvation => starve(daemon, hold),
        Fault::Freeze => {
            let first = Instant::now() - IN_FLIGHT;
            daemon.freeze();
            let last = Instant::now() + HEARTBEAT_LIMIT;
            testbed.ledger.excuse(first..last, Excuse::Freeze);
            sleep(hold);
            daemon.thaw();
        }
        Fault::Kill => {
            let first = Instant::now() - IN_FLIGHT;
            daemon.kill();
            testbed.ledger.excuse(first..Instant::now(), Excuse::Kill);
            sleep(hold);
            incumbent.replace(testbed);
        }
        Fault::Restart => {
            incumbent.stop();
            incumbent.replace(testbed);
        }
        Fault::Upgrade => incumbent.replace(testbed),
        Fault::Resize => {
            let limits = Incumbent::MEMORY_LIMITS.into_iter();
            let others = limits.filter(|&limit| limit != incumbent.memory_limit);
            incumbent.memory_limit = others.choose(&mut rng).expect("several limits");
            incumbent.replace(testbed);
        }
        Fault::Reload => reload(testbed, daemon, Form::Usual),
        Fault::BrokenCorefile => misconfigure(testbed, daemon, Form::Broken, hold),
        Fault::DeadUpstream => misconfigure(testbed, daemon, Form::DeadUpstream, hold),
        Fault::WrongInstance => start_wrong_instance(testbed, incumbent, hold),
        Fault::Flood => pods::flood(testbed, hold),
        Fault::ConnectionChurn => pods::churn_connections(testbed, hold),
        Fault::UnreadReplies => pods::leave_replies_unread(testbed, hold),
        Fault::PodChurn => pods::come_and_go(testbed, hold, rng),
    }
}

/// Holds a fault that has just begun, and that keeps the daemon alone from its upstreams.
fn hold_cut_off(testbed: &Testbed, notice_limit: Duration, hold: Duration) {
    let now = Instant::now();
    let unnoticed = now - IN_FLIGHT..now + notice_limit.min(hold + IN_FLIGHT);
    testbed.ledger.excuse(unnoticed, Excuse::Unnoticed);
    sleep(hold);
}

enum Blocked {
    Node,
    Everyone,
}

fn block_cluster_dns(testbed: &Testbed, blocked: Blocked, action: &str, hold: Duration) {
    let (ipv4, ipv6) = match blocked {
        Blocked::Node => (NODE_IP.to_string(), NODE_IP_V6.to_string()),
        Blocked::Everyone => ("0.0.0.0/0".to_owned(), "::/0".to_owned()),
    };
    let outside = testbed.rig.outside();
    outside.nft(&format!(
        "table inet blocked {{
            chain input {{
                type filter hook input priority 0
                ip saddr {ipv4} ip daddr {CLUSTER_DNS} {action}
                ip6 saddr {ipv6} ip6 daddr {CLUSTER_DNS_V6} {action}
            }}
        }}"
    ));
    match blocked {
        Blocked::Node => hold_cut_off(testbed, NOTICE_LIMIT, hold),
        Blocked::Everyone => sleep(hold),
    }
    outside.nft("delete table inet blocked");
}

fn refuse_the_node(testbed: &Testbed, hold: Duration) {
    testbed.rig.cluster_dns.respond(|request| {
        if zones::is_from_node(request) {
            request.empty(ResponseCode::Refused).into()
        } else {
            zones::cluster_dns(request)
        }
    });
    hold_cut_off(testbed, PROBE_INTERVAL + NOTICE_LIMIT, hold);
    testbed.rig.cluster_dns.respond(zones::cluster_dns);
}

fn take_descriptors(testbed: &Testbed, daemon: &Daemon, hold: Duration) {
    let limit = |files: u64| {
        let pid = daemon.pid();
        (testbed.rig).sh(&format!("prlimit --pid {pid} --nofile={files}:"));
    };
    let (inherited, _) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit");
    limit(3);
    hold_cut_off(testbed, NOTICE_LIMIT, hold);
    limit(inherited);
}

fn take_ports(testbed: &Testbed, hold: Duration) {
    const RANGE: &str = "net.ipv4.ip_local_port_range";
    let rig = &testbed.rig;
    let usual = rig.read("/proc/sys/net/ipv4/ip_local_port_range");
    // Each of these takes the port in both families.
    let take = |port| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)).expect("take a port");
    let _taken: Vec<_> = rig.run(|| FEW_PORTS.map(take).collect());
    rig.sysctl(RANGE, &format!("{} {}", FEW_PORTS.start(), FEW_PORTS.end()));
    hold_cut_off(testbed, NOTICE_LIMIT, hold);
    rig.sysctl(RANGE, &usual);
}

fn silence_upstreams(testbed: &Testbed, daemon: &Daemon, hold: Duration) {
    reload(testbed, daemon, Form::Direct);
    testbed.wait_until_served();
    testbed.rig.upstream.go_silent();
    hold_cut_off(testbed, NOTICE_LIMIT, hold);
    testbed.rig.upstream.respond(zones::host_resolver);
    testbed.wait_until_served();
    reload(testbed, daemon, Form::Usual);
}

/// The quota is CPU time, as in a cgroup. On a busy machine, a turn by the clock could give it none.
fn starve(daemon: &Daemon, hold: Duration) {
    let clock = clock_getcpuclockid(Pid::from_raw(daemon.pid() as i32)).expect("a running daemon");
    let cpu_time = || Duration::from(clock.now().expect("a running daemon"));
    let started = Instant::now();
    while started.elapsed() < hold {
        let (period_end, quota_end) = (Instant::now() + CPU_PERIOD, cpu_time() + CPU_QUOTA);
        while cpu_time() < quota_end && Instant::now() < period_end {
            sleep(CPU_CHECK_INTERVAL);
        }
        daemon.signal(Signal::SIGSTOP);
        sleep(period_end - Instant::now());
        daemon.thaw();
    }
}

fn reload(testbed: &Testbed, daemon: &Daemon, form: Form) {
    testbed.edit_corefile(form);
    daemon.signal(Signal::SIGUSR1);
}

fn misconfigure(testbed: &Testbed, daemon: &Daemon, form: Form, hold: Duration) {
    reload(testbed, daemon, form);
    sleep(hold);
    wait_until("the Corefile to be set aside", || {
        daemon.metrics().count("dnsebpf_config_source_error", &[]) == 1
    });
    reload(testbed, daemon, Form::Usual);
}

fn start_wrong_instance(testbed: &Testbed, incumbent: &Incumbent, hold: Duration) {
    testbed.edit_corefile(Form::DeadUpstream);
    let wrong = testbed.spawn_daemon(incumbent.memory_limit);
    sleep(hold);
    wrong.wait_for_log("the running instance keeps the hooks");
    wrong.stop();
    reload(testbed, &incumbent.daemon, Form::Usual);
}
