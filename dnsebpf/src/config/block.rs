//! One server block: its keys, its addresses and its directives.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::{
    Cache, Chaos, Dns64, Errors, Forward, Hosts, HostsAnswer, Kubernetes, LoadBalance, Log,
    Rewrite, Template, UpstreamOrigin, Zone,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub zone: Zone,
    pub port: u16,
}

/// Equal blocks can share running handlers. Blocks of equal [`Block::fingerprint`] can share a cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub keys: Vec<Key>,
    /// Sorted. Empty with no `bind`, or with a wildcard one.
    pub bind: Vec<IpAddr>,
    /// The names of the directives that the block uses, sorted, each once.
    pub directives: Vec<&'static str>,
    /// A digest of what the block means, whatever its layout, and the same in every process.
    /// It leaves out hosts entries and the current addresses of cluster DNS.
    pub fingerprint: u64,
    /// Whether the block names `prometheus`, and so counts in `coredns_dns_*`.
    pub prometheus: bool,
    pub errors: Option<Errors>,
    /// The first rule that matches a name applies.
    pub log: Vec<Log>,
    /// The most that a query's EDNS size may be.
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
    /// In written order; the first whose `from` matches applies.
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
            answer => digest(&(self.fingerprint, answer)),
        }
    }

    /// False if the block had it already.
    pub(super) fn note_directive(&mut self, name: &'static str) -> bool {
        let place = self.directives.binary_search(&name).err();
        place
            .inspect(|&place| self.directives.insert(place, name))
            .is_some()
    }

    pub(super) fn with_fingerprint(mut self) -> Self {
        let mut meaning = Self {
            fingerprint: 0,
            directives: Vec::new(),
            hosts: Vec::new(),
            ..self.clone()
        };
        for forward in &mut meaning.forward {
            forward
                .to
                .retain(|upstream| upstream.origin != UpstreamOrigin::ClusterDns);
        }
        self.fingerprint = digest(&meaning);
        self
    }
}

/// Unlike the standard hashers, this one has no random seed.
fn digest(value: &impl Hash) -> u64 {
    struct Stable(Sha256);

    impl Hasher for Stable {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            let digest = self.0.clone().finalize();
            digest[..8]
                .iter()
                .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        }
    }

    let mut hasher = Stable(Sha256::new());
    value.hash(&mut hasher);
    hasher.finish()
}
