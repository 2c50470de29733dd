//! The sealed node in which the contenders run.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dnsebpf_tests::*;

use super::contenders::{Contender, Contenders};
use super::generator::{Generator, Names, Outcome};
use super::names::UDP_ZONE;
use super::{peers, upstream};

pub const CACHED_NAMES: u32 = 1000;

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
    pub node: Node,
}

impl Testbed {
    /// Starts today's dnsebpf alone, with room for `entries` and with `flags` added.
    pub fn without_peers(entries: u32, flags: &[&str]) -> Result<Self> {
        Self::running(&binary(), &[LOCAL_IP], entries, flags)
    }

    /// Starts today's dnsebpf alone, serving the ClusterIP too.
    pub fn with_cluster_ip() -> Result<Self> {
        let flags = ["--cluster-dns", &CLUSTER_IP.to_string()];
        Self::running(&binary(), &[LOCAL_IP, CLUSTER_IP], peers::ENTRIES, &flags)
    }

    /// Starts every one of `contenders`.
    pub fn new(contenders: &Contenders) -> Result<Self> {
        let prepare = |program: &Path| {
            let testbed = Self::running(program, &[LOCAL_IP], peers::ENTRIES, &[])?;
            // The release's node gets these too, so that its packets pass the same firewall rules.
            for &peer in contenders.peers() {
                testbed.add_untracked_address(address(peer));
            }
            anyhow::Ok(testbed)
        };
        let mut testbed = prepare(&binary())?;
        if let Some(program) = &contenders.release {
            testbed.release = Some(Box::new(prepare(program)?));
        }
        for &peer in contenders.peers() {
            testbed.start_peer(peer)?;
        }
        Ok(testbed)
    }

    fn running(program: &Path, addresses: &[IpAddr], entries: u32, flags: &[&str]) -> Result<Self> {
        let node = Node::new();
        upstream::start(node.outside())?;
        let [plain_pod, reflected_pod, hooked_pod] = [(); 3].map(|()| node.pod());
        let corefile = node.write("/run/Corefile", peers::corefile(addresses, 9253, entries));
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
            node,
        })
    }

    /// Gives the host an address that conntrack skips, as node-cache does for its own.
    fn add_untracked_address(&self, address: IpAddr) {
        self.node.add_loopback_addresses(&[address]);
        self.node.nft(&format!(
            "table ip untracked {{
                chain prerouting {{ type filter hook prerouting priority raw; ip daddr {address} th dport 53 notrack; }}
                chain output {{
                    type filter hook output priority raw
                    ip saddr {address} th sport 53 notrack
                    ip daddr {address} th dport 53 notrack
                }}
            }}"
        ));
    }

    fn start_peer(&mut self, peer: Contender) -> Result<()> {
        let process = peers::start(&self.node, peer, address(peer));
        self.peers.push((peer, process));
        let client = self
            .plain_pod
            .connect(Transport::Udp, address(peer))?
            .timeout(Duration::from_millis(200));
        wait_until(&format!("{peer} to answer"), || {
            client
                .exchange(&query("ready.example", RecordType::A))
                .is_ok()
        });
        Ok(())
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

    /// Runs `load`, and also returns the percentage of its answers that came from the kernel.
    pub fn with_kernel_share(
        &self,
        load: impl FnOnce() -> Result<Outcome>,
    ) -> Result<(Outcome, f64)> {
        let before = self.daemon.kernel_hits();
        let outcome = load()?;
        let share = 100.0 * (self.daemon.kernel_hits() - before) as f64 / outcome.answered as f64;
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

pub fn address(contender: Contender) -> IpAddr {
    match Contender::PEERS.iter().position(|&peer| peer == contender) {
        Some(index) => Ipv4Addr::new(169, 254, 20, 11 + index as u8).into(),
        None => LOCAL_IP,
    }
}
