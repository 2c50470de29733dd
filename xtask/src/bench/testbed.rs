//! The sealed node in which the contenders run.

use std::path::Path;

use anyhow::Result;
use dnsebpf_tests::*;

use super::contenders::{Contender, Contenders};
use super::generator::{Generator, Names, Outcome};
use super::names::UDP_ZONE;
use super::peers::{self, ENTRIES, address};
use super::upstream::Upstream;

pub const CACHED_NAMES: u32 = 1000;
/// The flags with which 100,000 names are all answered in the kernel.
pub const LARGE_MEMORY: [&str; 2] = ["--memory-limit", "128Mi"];

pub struct Testbed {
    pub daemon: Daemon,
    peers: Vec<(Contender, Process)>,
    /// The release runs in an identical node of its own, since one daemon would replace the other.
    release: Option<Box<Testbed>>,
    /// The pod that asks the peers. It has no hook.
    pub plain_pod: Pod,
    pub hooked_pod: Pod,
    /// A pod with no hook, kept for the program that measures the limit.
    pub reflected_pod: Pod,
    pub upstream: Upstream,
    pub node: Node,
}

impl Testbed {
    /// Starts today's dnsebpf alone, with room for `entries` and with `flags` added.
    pub fn without_peers(entries: u32, flags: &[&str]) -> Result<Self> {
        Self::running(&binary(), &peers::our_corefile(entries), flags)
    }

    /// Starts today's dnsebpf alone, serving the ClusterIP too.
    pub fn with_cluster_ip() -> Result<Self> {
        let flags = ["--cluster-dns", &CLUSTER_IP.to_string()];
        let corefile = peers::corefile(&[LOCAL_IP, CLUSTER_IP], ENTRIES);
        Self::running(&binary(), &corefile, &flags)
    }

    /// Starts every one of `contenders`.
    pub fn new(contenders: &Contenders) -> Result<Self> {
        let prepare = |program: &Path| {
            let testbed = Self::running(program, &peers::our_corefile(ENTRIES), &[])?;
            // The release's node gets these too, so that its packets pass the same firewall rules.
            for &peer in contenders.peers() {
                peers::add_untracked_address(&testbed.node, address(peer));
            }
            anyhow::Ok(testbed)
        };
        let mut testbed = prepare(&binary())?;
        if let Some(program) = &contenders.release {
            testbed.release = Some(Box::new(prepare(program)?));
        }
        for &peer in contenders.peers() {
            let process = peers::start(&testbed.node, peer)?;
            testbed.peers.push((peer, process));
        }
        Ok(testbed)
    }

    /// Starts `program`, which is a build of dnsebpf, alone.
    pub fn running(program: &Path, corefile: &str, flags: &[&str]) -> Result<Self> {
        let node = Node::new();
        let upstream = Upstream::start(node.outside())?;
        let [plain_pod, reflected_pod, hooked_pod] = [(); 3].map(|()| node.pod());
        let corefile = node.write("/run/Corefile", corefile);
        let usual = [
            "run",
            "--corefile",
            corefile,
            "--exclude-interface",
            "pod[01]",
        ];
        Ok(Self {
            daemon: node.daemon_of(program, &[&usual, flags].concat()),
            peers: Vec::new(),
            release: None,
            plain_pod,
            hooked_pod,
            reflected_pod,
            upstream,
            node,
        })
    }

    /// The testbed in whose node `contender` runs.
    pub fn of(&self, contender: Contender) -> &Self {
        if contender == Contender::Release {
            self.release.as_ref().expect("the release takes part")
        } else {
            self
        }
    }

    pub fn process(&self, contender: Contender) -> &Process {
        match self.peers.iter().find(|(peer, _)| *peer == contender) {
            Some((_, process)) => process,
            None => &self.of(contender).daemon,
        }
    }

    /// The pod from which `contender` is asked.
    pub fn pod(&self, contender: Contender) -> &Pod {
        match contender {
            Contender::Dnsebpf | Contender::Release => &self.of(contender).hooked_pod,
            _ => &self.plain_pod,
        }
    }

    /// Runs `load`, and also returns the percentage of its queries that the kernel answered.
    pub fn with_kernel_share(
        &self,
        load: impl FnOnce() -> Result<Outcome>,
    ) -> Result<(Outcome, f64)> {
        let before = self.daemon.kernel_hits();
        let outcome = load()?;
        let hits = self.daemon.kernel_hits() - before;
        let share = 100.0 * hits as f64 / (outcome.answered + outcome.failed) as f64;
        Ok((outcome, share))
    }

    /// Has the contender cache `count` names, and returns a load that asks for them.
    pub fn hits(&self, contender: Contender, count: u32) -> Result<Generator> {
        Generator::new(
            &[self.pod(contender)],
            address(contender),
            UDP_ZONE,
            Names::Cached { count },
        )?
        .warm()
    }
}

/// Adds pods to a node where dnsebpf runs, and waits until they are hooked.
pub fn hooked_pods(node: &Node, count: usize) -> Vec<Pod> {
    let pods: Vec<_> = (0..count).map(|_| node.pod()).collect();
    let is_hooked = |pod: &Pod| !node.ingress_programs(&pod.veth).is_empty();
    wait_until("every pod to be hooked", || pods.iter().all(is_hooked));
    pods
}
