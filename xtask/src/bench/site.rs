//! One cache in a node of its own, with an upstream that is a few milliseconds away.
//!
//! The upstream is its own too, so that its queries can be counted while other caches work.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dnsebpf_tests::{Daemon, LOCAL_IP, Node, Process, UPSTREAM};

use super::contenders::{Contender, Contenders};
use super::generator::{Generator, Names};
use super::names::UDP_ZONE;
use super::peers;
use super::resolver::{Library, Resolver, Search};
use super::testbed::hooked_pods;
use super::upstream::Upstream;

const DELAY: Duration = Duration::from_millis(4);

pub struct Site {
    server: Server,
    address: IpAddr,
    pub upstream: Upstream,
    node: Node,
}

enum Server {
    Dnsebpf(Daemon),
    Peer { _process: Process },
}

impl Site {
    /// Starts every one of `contenders`.
    pub fn for_each(contenders: &Contenders) -> Result<Vec<(Contender, Self)>> {
        let mut sites = Vec::new();
        for (build, program) in contenders.builds() {
            sites.push((build, Self::of_dnsebpf(&program, &[])?));
        }
        for &peer in contenders.peers() {
            let site = Self::new(peers::address(peer), |node| {
                peers::add_untracked_address(node, peers::address(peer));
                let _process = peers::start(node, peer)?;
                Ok(Server::Peer { _process })
            })?;
            sites.push((peer, site));
        }
        Ok(sites)
    }

    pub fn of_dnsebpf(program: &Path, flags: &[&str]) -> Result<Self> {
        Self::new(LOCAL_IP, |node| {
            let corefile = node.write("/run/Corefile", peers::our_corefile(peers::ENTRIES));
            let args = [&["run", "--corefile", corefile], flags].concat();
            Ok(Server::Dnsebpf(node.daemon_of(program, &args)))
        })
    }

    fn new(address: IpAddr, start: impl FnOnce(&Node) -> Result<Server>) -> Result<Self> {
        let node = Node::new();
        Ok(Self {
            upstream: Upstream::delayed(node.outside(), DELAY)?,
            server: start(&node)?,
            address,
            node,
        })
    }

    /// Starts a resolver that asks the cache, in a new pod.
    pub fn resolver(&self, library: Library, search: Search) -> Result<Resolver> {
        let pod = match self.server {
            Server::Dnsebpf(_) => hooked_pods(&self.node, 1).remove(0),
            Server::Peer { .. } => self.node.pod(),
        };
        Resolver::start(pod, self.address, library, search)
    }

    /// The median time of a few queries that go straight to the upstream.
    pub fn round_trip(&self) -> Result<Duration> {
        let mut direct = Generator::new(&[&self.node], UPSTREAM, UDP_ZONE, Names::New)?;
        let microseconds = direct.closed_loop(1, 5 * DELAY)?.latency(0.5);
        Ok(Duration::from_secs_f64(microseconds / 1e6))
    }

    /// A peer has no such count.
    pub fn kernel_hits(&self) -> Option<u64> {
        match &self.server {
            Server::Dnsebpf(daemon) => Some(daemon.kernel_hits()),
            Server::Peer { .. } => None,
        }
    }
}
