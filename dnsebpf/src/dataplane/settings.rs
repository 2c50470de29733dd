//! What the daemon asks of the dataplane.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use dnsebpf_common::{AddressKind, PodRole};
use glob::Pattern;
use serde::{Deserialize, Serialize};

/// The settings that are fixed for the life of an instance.
#[derive(Clone, Debug)]
pub struct Options {
    pub pin_dir: PathBuf,
    pub port: u16,
    /// The bytes for entries in the kernel's cache. Its buckets take memory on top of that.
    pub cache_bytes: usize,
    /// How many entries each flow table holds.
    pub flows: u32,
    /// Interfaces to hook even though they are not pods' veths.
    pub include: Vec<Pattern>,
    /// Interfaces never to hook. This overrides `include`.
    pub exclude: Vec<Pattern>,
    /// Interfaces to hook at XDP too, each as `NAME`, `NAME:native` or `NAME:generic`.
    pub xdp: Vec<String>,
    /// How long a new pod is left alone, so that its CNI can add a qdisc first.
    pub hook_delay: Duration,
    /// Whether cluster DNS's pods inherit a resolv.conf that names a local address. If so, an
    /// unhooked pod's queries are not sent on to cluster DNS while no daemon runs, since the pod
    /// may be cluster DNS itself.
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
    /// The host's resolvers. While no daemon serves, cluster DNS's own pods use the first of each
    /// family that a pod can reach.
    pub host_resolvers: Vec<IpAddr>,
}

impl Steering {
    pub(super) fn contains(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|steered| steered.ip == ip)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SteeredAddress {
    pub ip: IpAddr,
    pub kind: AddressKind,
    pub scope: u8,
    /// Where queries go while no daemon serves. It must be of the same family as `ip`. Without one,
    /// a local address refuses those queries, and a ClusterIP leaves them to the service proxy.
    pub fallback: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodRules {
    /// The role of a pod none of whose addresses is listed.
    pub unknown: PodRole,
    pub by_address: HashMap<IpAddr, PodRole>,
}

impl PodRules {
    /// The most restricted role wins, so a pod gains nothing by giving itself another's address.
    pub(super) fn role(&self, addresses: &[IpAddr]) -> PodRole {
        let listed = addresses
            .iter()
            .filter_map(|address| self.by_address.get(address));
        listed.max().copied().unwrap_or(self.unknown)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    /// Answer pods' queries
    #[default]
    Serve,
    /// Let every query take its ordinary path, and work out what `dnsebpf preview` shows
    Observe,
}
