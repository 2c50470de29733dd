//! One sealed node with every contender in it.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::Result;
use dnsebpf_tests::*;

use super::generator::{Generator, Names, Outcome};
use super::names::UDP_ZONE;
use super::report::Contender;
use super::{peers, upstream};

pub const CACHED_NAMES: u32 = 1000;

pub struct Stage {
    pub daemon: Daemon,
    peers: Vec<(Contender, Process)>,
    /// The peers' client, which has no hook.
    pub plain_pod: Pod,
    pub hooked_pod: Pod,
    /// Left free for the program that marks the limit.
    pub reflected_pod: Pod,
    pub node: Node,
}

impl Stage {
    /// Only dnsebpf, with room for `entries` and with `flags` added.
    pub fn without_peers(entries: u32, flags: &[&str]) -> Result<Self> {
        let node = Node::new();
        upstream::start(node.outside())?;
        let [plain_pod, reflected_pod, hooked_pod] = [(); 3].map(|()| node.pod());
        let corefile = peers::corefile(LOCAL_IP, 9253, entries);
        let flags = [&["--exclude-interface", "pod[01]"], flags].concat();
        let daemon = node.daemon_with_corefile(&corefile, &flags);
        Ok(Self {
            daemon,
            peers: Vec::new(),
            plain_pod,
            hooked_pod,
            reflected_pod,
            node,
        })
    }

    /// Each peer has an address of the host's, which conntrack skips, as node-cache's does.
    pub fn new() -> Result<Self> {
        let mut stage = Self::without_peers(peers::ENTRIES, &[])?;
        for peer in Contender::PEERS {
            let address = address(peer);
            stage.node.ip(&format!("address add {address} dev lo"));
            stage.node.nft(&format!(
                "table ip untracked {{
                    chain prerouting {{ type filter hook prerouting priority raw; ip daddr {address} th dport 53 notrack; }}
                    chain output {{
                        type filter hook output priority raw
                        ip saddr {address} th sport 53 notrack
                        ip daddr {address} th dport 53 notrack
                    }}
                }}"
            ));
            stage
                .peers
                .push((peer, peers::start(&stage.node, peer, address)));
            let client = stage
                .plain_pod
                .connect(Transport::Udp, address)?
                .timeout(Duration::from_millis(200));
            wait_until(&format!("{peer} to answer"), || {
                client
                    .exchange(&query("ready.example", RecordType::A))
                    .is_ok()
            });
        }
        Ok(stage)
    }

    pub fn process(&self, contender: Contender) -> &Process {
        let peer = self.peers.iter().find(|(peer, _)| *peer == contender);
        peer.map_or(&self.daemon, |(_, process)| process)
    }

    pub fn pod(&self, contender: Contender) -> &Pod {
        if contender == Contender::Dnsebpf {
            &self.hooked_pod
        } else {
            &self.plain_pod
        }
    }

    /// Also returns the percentage of the answers that came from our program.
    pub fn with_kernel_share(
        &self,
        load: impl FnOnce() -> Result<Outcome>,
    ) -> Result<(Outcome, f64)> {
        let before = self.daemon.kernel_hits();
        let outcome = load()?;
        let share = 100.0 * (self.daemon.kernel_hits() - before) as f64 / outcome.answered as f64;
        Ok((outcome, share))
    }

    /// A load of `count` names that the contender has cached.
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
    Ipv4Addr::new(169, 254, 20, 10 + contender as u8).into()
}
