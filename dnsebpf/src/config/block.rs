//! One server block: its keys, its addresses and its directives.

use std::net::IpAddr;

use super::{
    Cache, Chaos, Dns64, Errors, Forward, Hosts, HostsAnswer, Kubernetes, LoadBalance, Log,
    Rewrite, Template, Zone, fingerprint,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub zone: Zone,
    pub port: u16,
}

/// A server block. Across a reload, equal blocks keep their running handlers, and blocks with the
/// same [`Block::fingerprint`] keep their cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub keys: Vec<Key>,
    /// The addresses that the block serves, sorted. Empty means all: there is no `bind`, or it
    /// names a wildcard address.
    pub bind: Vec<IpAddr>,
    /// The names of the directives that the block uses, sorted, each once.
    pub directives: Vec<&'static str>,
    /// A digest of the block's settings, which is the same in every process and release. It ignores
    /// the Corefile's layout, hosts entries, and the addresses of cluster DNS among `forward`'s
    /// primary upstreams.
    pub fingerprint: u64,
    /// Whether the block names `prometheus`, and so counts in `coredns_dns_*`.
    pub prometheus: bool,
    pub errors: Option<Errors>,
    /// The `log` directives. The first one that matches a name applies.
    pub log: Vec<Log>,
    /// The upper limit on the UDP size that a query advertises with EDNS.
    pub bufsize: Option<u16>,
    pub nsid: Option<String>,
    pub dns64: Option<Dns64>,
    pub chaos: Option<Chaos>,
    pub load_balance: Option<LoadBalance>,
    pub cache: Option<Cache>,
    pub rewrite: Vec<Rewrite>,
    pub template: Vec<Template>,
    pub hosts: Vec<Hosts>,
    pub kubernetes: Option<Kubernetes>,
    /// Whether the block names `loop`.
    pub detect_loops: bool,
    /// The `forward` directives in the order written. The first whose `from` matches applies.
    pub forward: Vec<Forward>,
    pub whoami: bool,
}

impl Block {
    /// Whether the block answers queries sent to this address and port.
    pub fn serves(&self, address: IpAddr, port: u16) -> bool {
        self.keys.iter().any(|key| key.port == port)
            && (self.bind.is_empty() || self.bind.contains(&address))
    }

    /// A digest of all the configuration that decides the answer for `name`, given in lower-case
    /// wire form: the fingerprint and the name's hosts entries. A cached reply stays good, across
    /// reloads and restarts, for as long as this stays the same.
    pub fn origin(&self, name: &[u8]) -> u64 {
        match HostsAnswer::find(&self.hosts, name) {
            HostsAnswer::Fallthrough => self.fingerprint,
            answer => fingerprint::of_hosts_answer(self.fingerprint, answer),
        }
    }

    /// Records that the block uses a directive. Returns false if that was already recorded.
    pub(super) fn note_directive(&mut self, name: &'static str) -> bool {
        let Err(position) = self.directives.binary_search(&name) else {
            return false;
        };
        self.directives.insert(position, name);
        true
    }

    pub(super) fn with_fingerprint(mut self) -> Self {
        self.fingerprint = fingerprint::of_block(&self);
        self
    }
}
