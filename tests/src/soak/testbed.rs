//! The node, its pods and its daemon.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use super::corefile::{Corefile, Form, VERSION_NAME};
use super::ledger::Ledger;
use super::question::new_label;
use super::zones::{self, CLUSTER, Stamp};
use crate::pod::PODS_PER_SUBNET;
use crate::{
    CLUSTER_IP, CLUSTER_IPS, Daemon, Node, Pod, PodOptions, Rig, TRANSPORTS, Transport, addresses,
    binary, query, wait_until,
};

const PROBE_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Testbed {
    pub routed: Pod,
    pub bridged: Pod,
    pub control: Pod,
    /// A hooked pod that misbehaves. Its own queries are not judged.
    pub noisy: Pod,
    pub rig: Rig,
    pub ledger: Ledger,
    corefile: Mutex<Corefile>,
}

impl Testbed {
    pub fn new() -> Self {
        // A pod that is created while the daemon is dead needs the masquerade at the local address.
        let rig = Rig::on(Node::builder().masquerade());
        rig.cluster_dns.respond(zones::cluster_dns);
        rig.upstream.respond(zones::host_resolver);
        rig.outside().sysctl("net.ipv4.icmp_ratemask", "0");
        rig.outside().sysctl("net.ipv6.icmp.ratelimit", "0");
        let testbed = Self {
            bridged: rig.bridged_pod(),
            routed: rig.pod(),
            control: rig.pod(),
            noisy: rig.pod(),
            rig,
            ledger: Ledger::default(),
            corefile: Mutex::default(),
        };
        testbed.edit_corefile(Form::Usual);
        testbed
    }

    pub fn new_pod(&self, bridged: bool) -> Pod {
        // The bridge's addresses come round again, and the first of them is taken.
        let is_address_free = !self.rig.pods_made().is_multiple_of(PODS_PER_SUBNET);
        let pod = self.rig.pod_with(PodOptions {
            bridged: bridged && is_address_free,
            ..PodOptions::default()
        });
        self.rig.prepare_for_hook(&pod.veth);
        pod
    }

    fn corefile(&self) -> MutexGuard<'_, Corefile> {
        self.corefile.lock().expect("no panic under this lock")
    }

    /// Writes the next version. The daemon notices by itself.
    pub fn edit_corefile(&self, form: Form) {
        let mut corefile = self.corefile();
        (corefile.version, corefile.form) = (corefile.version + 1, form);
        self.rig.write(Rig::COREFILE, corefile.to_string());
    }

    /// Starts an instance, and does not wait for it.
    pub fn spawn_daemon(&self, memory_limit: &str) -> Daemon {
        let mut command = self.rig.command(binary());
        command.args(Rig::arguments());
        command.args(["--exclude-interface", &self.control.veth]);
        command.args(["--memory-limit", memory_limit]);
        Daemon::spawn(&self.rig, command)
    }

    /// Waits until the latest Corefile is in force, and the hooked pods' misses reach the daemon. A
    /// daemon that stayed bypassed for good would otherwise pass.
    pub fn wait_until_served(&self) {
        let version = self.corefile().version_address();
        wait_until("the latest Corefile to apply", || {
            probe(&self.routed, Transport::Udp, CLUSTER_IP, VERSION_NAME)
                .is_some_and(|reply| addresses(&reply) == [version])
        });
        for (pod, server) in [&self.routed, &self.bridged].into_iter().zip(CLUSTER_IPS) {
            for transport in TRANSPORTS {
                wait_until("the daemon to take misses again", || {
                    let name = format!("{}.{CLUSTER}", new_label());
                    let reply = probe(pod, transport, server, &name);
                    (reply.iter().flat_map(|reply| &reply.answers))
                        .filter_map(|record| Stamp::in_record(&record.data))
                        .any(|stamp| stamp.is_for_node)
                });
            }
        }
    }
}

fn probe(pod: &Pod, transport: Transport, server: IpAddr, name: &str) -> Option<Message> {
    let client = pod.connect(transport, server).ok()?.timeout(PROBE_TIMEOUT);
    client.exchange(&query(name, RecordType::A)).ok()
}

/// The daemon in charge, through all its replacements.
pub struct Incumbent {
    pub daemon: Daemon,
    pub memory_limit: &'static str,
    /// How much of its log has been taken.
    log_taken: usize,
    /// What other instances have logged since then.
    others_log: String,
}

impl Incumbent {
    pub const MEMORY_LIMITS: [&str; 3] = ["48Mi", "32Mi", "96Mi"];

    pub fn start(testbed: &Testbed) -> Self {
        let memory_limit = Self::MEMORY_LIMITS[0];
        Self {
            daemon: testbed.spawn_daemon(memory_limit).ready(),
            memory_limit,
            log_taken: 0,
            others_log: String::new(),
        }
    }

    /// Starts the next instance, and stops the last one if that still runs.
    pub fn replace(&mut self, testbed: &Testbed) {
        let successor = testbed.spawn_daemon(self.memory_limit).ready();
        if self.daemon.is_running() {
            self.stop();
        }
        self.others_log = self.take_log() + "(the next instance)\n";
        (self.daemon, self.log_taken) = (successor, 0);
    }

    pub fn stop(&self) {
        let status = self.daemon.stop();
        assert!(status.success(), "the daemon ended with {status}");
    }

    /// What has been logged since the last call.
    pub fn take_log(&mut self) -> String {
        let log = self.daemon.log();
        let taken = std::mem::replace(&mut self.log_taken, log.len());
        std::mem::take(&mut self.others_log) + log.get(taken..).unwrap_or_default()
    }
}
