//! What every source of one load is read against.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::host_root::HostRoot;
use super::inputs::Inputs;
use super::memory::MemoryBudget;
use super::pattern_budget::PatternBudget;
use super::provenance::Place;
use super::saved::Saved;
use super::{ApiFacts, Cluster, Settings, resolv_conf};

/// The inputs that all sources of one load share.
pub(super) struct Facts<'a> {
    pub settings: &'a Settings,
    pub inputs: &'a Inputs,
    pub cluster: &'a Cluster,
    pub api: &'a ApiFacts,
    /// kube-dns's `upstreamNameservers`.
    pub custom_upstreams: Vec<SocketAddr>,
    /// Where those are listed, if there are any.
    pub custom_upstreams_origin: Option<Place>,
    pub patterns: PatternBudget,
    pub memory: MemoryBudget,
    /// How many words snippets have added to the fragments so far.
    pub words_from_snippets: Cell<usize>,
    /// How many distinct upstreams have been read.
    pub upstream_count: Cell<usize>,
    /// The servers of each resolv.conf, which many `forward` lines may name.
    nameservers: RefCell<HashMap<PathBuf, Arc<[SocketAddr]>>>,
}

impl<'a> Facts<'a> {
    pub fn new(settings: &'a Settings, inputs: &'a Inputs, earlier: &'a Saved) -> Self {
        Self {
            settings,
            inputs,
            cluster: &earlier.cluster,
            api: &earlier.api,
            custom_upstreams: Vec::new(),
            custom_upstreams_origin: None,
            patterns: PatternBudget::default(),
            memory: MemoryBudget::new(settings),
            words_from_snippets: Cell::default(),
            upstream_count: Cell::default(),
            nameservers: RefCell::default(),
        }
    }

    /// The kube-dns ClusterIPs: from flags, or else from the API.
    pub fn cluster_ips(&self) -> Vec<IpAddr> {
        let known = match self.settings.cluster_ips.as_slice() {
            [] => &self.cluster.service_ips,
            from_flags => from_flags,
        };
        known
            .iter()
            .copied()
            .filter(|ip| !self.settings.local_ips.contains(ip))
            .collect()
    }

    /// Where to forward cluster names: the addresses from flags, or else the Service's endpoints,
    /// or else its ClusterIPs.
    pub fn cluster_dns(&self) -> Vec<SocketAddr> {
        let on_port_53 = |ips: &[IpAddr]| ips.iter().map(|&ip| SocketAddr::new(ip, 53)).collect();
        match (
            self.settings.cluster_dns.as_slice(),
            self.cluster.endpoints.as_slice(),
        ) {
            ([], []) => on_port_53(&self.cluster.service_ips),
            ([], endpoints) => endpoints.to_vec(),
            (from_flags, _) => on_port_53(from_flags),
        }
    }

    pub fn is_ourselves(&self, server: &SocketAddr) -> bool {
        self.settings.dataplane
            && server.port() == self.settings.port
            && self.settings.local_ips.contains(&server.ip())
    }

    /// The servers that a resolv.conf lists.
    pub fn nameservers_in(&self, path: &Path) -> Arc<[SocketAddr]> {
        let read = || {
            let as_on_the_host = |_| self.inputs.read(&HostRoot::above(path).follow(path));
            let text = self.inputs.read(path).or_else(as_on_the_host);
            resolv_conf::nameservers(&text.unwrap_or_default()).into()
        };
        let mut known = self.nameservers.borrow_mut();
        known.entry(path.into()).or_insert_with(read).clone()
    }

    /// The servers that a resolv.conf lists, other than this cache. If it lists none, as while it
    /// is being rewritten, the servers from the previous load are returned.
    pub fn resolvers_in(&self, path: &Path) -> Vec<SocketAddr> {
        let mut servers = self.nameservers_in(path).to_vec();
        servers.retain(|server| !self.is_ourselves(server));
        self.inputs.or_last_known(&path.to_string_lossy(), servers)
    }
}
