//! What the daemon asks of the dataplane.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use dnsebpf_common::{AddressKind, PodRole};
use glob::Pattern;

/// Fixed for the life of an instance.
#[derive(Clone, Debug)]
pub struct Options {
    pub pin_dir: PathBuf,
    pub port: u16,
    /// Room for entries in the kernel's cache. Its index takes up to a quarter as much again.
    pub cache_bytes: usize,
    /// Entries in each flow table.
    pub flows: u32,
    /// Interfaces to hook even though they are not pods' veths.
    pub include: Vec<Pattern>,
    /// Interfaces never to hook. This beats `include`.
    pub exclude: Vec<Pattern>,
    /// `NAME`, `NAME:native` or `NAME:generic`.
    pub xdp: Vec<String>,
    /// How long a new pod is left alone, so that its CNI can add a qdisc first.
    pub hook_delay: Duration,
    /// Whether cluster DNS's pods inherit a resolv.conf that names a local address. A pod that no
    /// daemon has seen then gets no fallback, since it may be one of them.
    pub cluster_dns_may_loop: bool,
    /// Log each DNS packet's outcome from the programs.
    pub debug: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pin_dir: "/sys/fs/bpf/dnsebpf".into(),
            port: 53,
            cache_bytes: 2 << 20,
            flows: 4096,
            include: Vec::new(),
            exclude: Vec::new(),
            xdp: Vec::new(),
            hook_delay: Duration::ZERO,
            cluster_dns_may_loop: false,
            debug: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    pub addresses: Vec<SteeredAddress>,
    /// The first of each family that a pod can reach is the fallback of cluster DNS's own pods.
    pub host_resolvers: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SteeredAddress {
    pub ip: IpAddr,
    pub kind: AddressKind,
    pub scope: u8,
    /// Of the same family. Without one, a local address refuses queries while no daemon serves,
    /// and a ClusterIP is left to the service proxy.
    pub fallback: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodRules {
    /// The role of a pod none of whose addresses is listed.
    pub unknown: PodRole,
    pub by_address: HashMap<IpAddr, PodRole>,
}

impl PodRules {
    /// A pod that gives itself another's address gains nothing: the most careful role wins.
    pub(super) fn role(&self, addresses: &[IpAddr]) -> PodRole {
        let listed = addresses
            .iter()
            .filter_map(|address| self.by_address.get(address));
        listed.max().copied().unwrap_or(self.unknown)
    }
}
