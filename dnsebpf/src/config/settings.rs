//! What a command line decides. `dnsebpf run` and node-cache's flags both produce [`Settings`].

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use super::{Endpoint, Zone};

#[derive(Clone, Debug)]
pub struct Settings {
    pub corefile: CorefileSource,
    /// A mounted kube-dns ConfigMap, with `stubDomains` and `upstreamNameservers`.
    pub kube_dns_dir: Option<PathBuf>,
    /// Addresses that exist only on this node.
    pub local_ips: Vec<IpAddr>,
    /// The kube-dns ClusterIPs given by flags. [`super::Config::addresses`] has those that are
    /// really steered.
    pub cluster_ips: Vec<IpAddr>,
    /// Where cluster names are forwarded. If empty, the Kubernetes API decides.
    pub cluster_dns: Vec<IpAddr>,
    pub upstream: UpstreamChoice,
    pub cluster_domain: Zone,
    /// The port that is steered. It is also the default port of a server block.
    pub port: u16,
    pub dataplane: bool,
    /// The daemon's memory budget, in bytes.
    pub memory_limit: usize,
    pub xdp: Vec<String>,
    pub include_interfaces: Vec<glob::Pattern>,
    pub exclude_interfaces: Vec<glob::Pattern>,
    pub hook_delay: Duration,
    pub bpf_debug: bool,
    pub pin_dir: PathBuf,
    pub state_dir: PathBuf,
    pub run_dir: PathBuf,
    pub probe_socket: Option<PathBuf>,
    /// The interface that node-cache made, to be removed once it is unused.
    pub node_cache_interface: String,
    /// The host's resolv.conf.
    pub resolv_conf: PathBuf,
    /// An extra metrics listener, which the loader adds to [`super::Config::metrics`].
    pub metrics_address: Option<Endpoint>,
    /// An extra health listener, which the loader adds to [`super::Config::health`].
    pub health_address: Option<Endpoint>,
    /// The value of `__PROMETHEUS__ENDPOINT__`.
    pub prometheus_endpoint: Endpoint,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
    /// Warnings about the command line. The loader reports them along with its own.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CorefileSource {
    BuiltIn,
    File(PathBuf),
    /// node-cache's two paths. `template` is loaded if it exists, and otherwise the finished
    /// Corefile at `conf`.
    NodeCache {
        template: PathBuf,
        conf: PathBuf,
    },
}

/// Where the built-in Corefile sends names outside the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum UpstreamChoice {
    /// Cluster DNS, and the host's resolvers when it fails
    Cluster,
    /// The host's resolvers
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub const LOCAL_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 20, 10));
    pub const CLUSTER_DOMAIN: &str = "cluster.local";
    pub const MEMORY_LIMIT: usize = 48 << 20;
    pub const NODE_CACHE_INTERFACE: &str = "nodelocaldns";
    pub const PIN_DIR: &str = "/sys/fs/bpf/dnsebpf";
    pub const STATE_DIR: &str = "/var/lib/dnsebpf";
    pub const RUN_DIR: &str = "/run/dnsebpf";
    pub const RESOLV_CONF: &str = "/etc/resolv.conf";
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            corefile: CorefileSource::BuiltIn,
            kube_dns_dir: None,
            local_ips: vec![Self::LOCAL_IP],
            cluster_ips: Vec::new(),
            cluster_dns: Vec::new(),
            upstream: UpstreamChoice::Cluster,
            cluster_domain: Self::CLUSTER_DOMAIN.parse().expect("a valid name"),
            port: 53,
            dataplane: true,
            memory_limit: Self::MEMORY_LIMIT,
            xdp: Vec::new(),
            include_interfaces: Vec::new(),
            exclude_interfaces: Vec::new(),
            hook_delay: Duration::ZERO,
            bpf_debug: false,
            pin_dir: Self::PIN_DIR.into(),
            state_dir: Self::STATE_DIR.into(),
            run_dir: Self::RUN_DIR.into(),
            probe_socket: None,
            node_cache_interface: Self::NODE_CACHE_INTERFACE.into(),
            resolv_conf: Self::RESOLV_CONF.into(),
            metrics_address: None,
            health_address: None,
            prometheus_endpoint: Endpoint {
                ip: None,
                port: 9253,
            },
            log_format: LogFormat::Text,
            log_level: tracing::Level::INFO,
            notes: Vec::new(),
        }
    }
}
