//! `dnsebpf run`

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::config::{self, CorefileSource, Endpoint, LogFormat, Settings, UpstreamChoice, Zone};
use crate::daemon::{LoadOptions, SocketBalancer, SteeringOptions};
use crate::dataplane::{HostOptions, Mode};
use crate::{host, kube};

const MIN_MEMORY: usize = 16 << 20;
const MAX_MEMORY: usize = 64 << 30;

const EXAMPLES: &str = "\
Examples:
  dnsebpf run                                      In a pod: find cluster DNS through the API
  dnsebpf run --cluster-dns 10.96.0.10             With no API
  dnsebpf run --mode observe                       Change nothing; see `dnsebpf preview`
  dnsebpf run --corefile Corefile --dataplane off  As an ordinary DNS server, with no eBPF";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// The Corefile to serve [default: a built-in one]
    #[arg(long, value_name = "FILE")]
    corefile: Option<PathBuf>,
    /// The addresses at which the cache answers on this node
    #[arg(long, value_name = "IP,IP", value_delimiter = ',', value_parser = unicast, default_values_t = [Settings::LOCAL_IP])]
    local_ip: Vec<IpAddr>,
    /// Cluster DNS's ClusterIPs, to steer and to forward to [default: from the Kubernetes API]
    #[arg(long, value_name = "IP,IP", value_delimiter = ',', value_parser = unicast)]
    cluster_dns: Vec<IpAddr>,
    /// Where the built-in Corefile sends names outside the cluster [default: cluster]
    #[arg(long, value_name = "WHERE", conflicts_with = "corefile")]
    upstream: Option<UpstreamChoice>,
    /// Ask upstreams over TCP for these zones. "." is every name that has no other server block
    #[arg(long, value_name = "ZONE,ZONE", value_delimiter = ',')]
    force_tcp: Vec<Zone>,
    /// The cluster's DNS domain. Without it, a Corefile may show another [default: cluster.local]
    #[arg(long, value_name = "DOMAIN", value_parser = cluster_domain)]
    cluster_domain: Option<Zone>,
    /// The host's resolv.conf, read wherever a Corefile says /etc/resolv.conf [default: the managed one, or /etc/resolv.conf]
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<PathBuf>,
    /// One budget for caches, maps, queries in flight and connections, such as 48Mi or 1Gi
    #[arg(long, value_name = "SIZE", default_value = "48Mi", value_parser = memory_size)]
    memory_limit: usize,
    /// Whether to fetch the next names of a pod's search list before it asks them
    #[arg(long, default_value = "on", action = ArgAction::Set, value_name = "on|off", hide_possible_values = true, value_parser = on_or_off())]
    read_ahead: bool,
    /// Where the last good configuration is kept
    #[arg(long, value_name = "DIR", default_value = Settings::STATE_DIR)]
    state_dir: PathBuf,
    /// Where the lock and the admin socket are
    #[arg(long, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
    #[command(flatten)]
    dataplane: DataplaneArgs,
    #[command(flatten)]
    observe: ObserveArgs,
    #[command(flatten)]
    kube: kube::Args,
    #[command(flatten)]
    selectors: kube::Selectors,
    #[command(flatten)]
    host: host::Args,
    #[command(flatten)]
    kubelet: host::KubeletArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Dataplane")]
struct DataplaneArgs {
    /// With off, serve on ordinary sockets and load no eBPF
    #[arg(long, default_value = "on", action = ArgAction::Set, value_name = "on|off", hide_possible_values = true, value_parser = on_or_off())]
    dataplane: bool,
    /// Whether to answer queries, or only to look at them
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    mode: Mode,
    /// While observing, compare at most this many answers a second with cluster DNS's
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=1000))]
    compare_rate: u32,
    /// Also answer hits at XDP on this interface
    #[arg(long, value_name = "IFACE", value_delimiter = ',')]
    xdp: Vec<String>,
    /// Hook interfaces that match this glob, though they do not look like a pod's
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    include_interface: Vec<glob::Pattern>,
    /// Never hook interfaces that match this glob
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    exclude_interface: Vec<glob::Pattern>,
    /// Wait this long before hooking a new interface, so that its CNI can finish with it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = config::parse_duration)]
    hook_delay: Duration,
    /// Whether the CNI sends pods' sockets straight to cluster DNS's pods
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    socket_balancer: SocketBalancer,
    /// Whether to cache what host processes and hostNetwork pods ask the ClusterIP
    #[arg(long, default_value = "on", action = ArgAction::Set, value_name = "on|off", hide_possible_values = true, value_parser = on_or_off())]
    host_queries: bool,
    /// Also cache the host's unconnected sockets, such as musl's, in this version 2 cgroup and below it
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Where programs and maps are pinned, on a bpffs
    #[arg(long, value_name = "DIR", env = "DNSEBPF_PIN_DIR", default_value = Settings::PIN_DIR)]
    pin_dir: PathBuf,
    /// Log what the eBPF programs do with each packet
    #[arg(long)]
    bpf_debug: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Metrics and logs")]
struct ObserveArgs {
    /// Serve /metrics here, and wherever the Corefile says [default with no Corefile: :9253]
    #[arg(long, value_name = "[IP]:PORT")]
    metrics_address: Option<Endpoint>,
    /// Serve /health here, and wherever the Corefile says [default with no Corefile: LOCAL-IP:8080]
    #[arg(long, value_name = "[IP]:PORT")]
    health_address: Option<Endpoint>,
    /// Answer `dnsebpf probe` on this Unix socket
    #[arg(long, value_name = "PATH", env = "DNSEBPF_PROBE_SOCKET")]
    probe_socket: Option<PathBuf>,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The same as --log-format json
    #[arg(long)]
    json: bool,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

impl Args {
    pub(super) fn settings(&self) -> Settings {
        let Self {
            dataplane, observe, ..
        } = self;
        let (local_ips, cluster_ips) = split_steered(&self.local_ip, &self.cluster_dns);
        let resolv_conf = (self.resolv_conf.clone()).or_else(|| self.host.resolvers_file());
        let defaults = Settings::default();
        Settings {
            corefile: self
                .corefile
                .clone()
                .map_or(CorefileSource::BuiltIn, CorefileSource::File),
            local_ips,
            cluster_ips,
            cluster_dns: self.cluster_dns.clone(),
            upstream: self.upstream.unwrap_or(UpstreamChoice::Cluster),
            cluster_domain: (self.cluster_domain.clone())
                .unwrap_or(defaults.cluster_domain.clone()),
            dataplane: dataplane.dataplane,
            memory_limit: self.memory_limit,
            xdp: dataplane.xdp.clone(),
            include_interfaces: dataplane.include_interface.clone(),
            exclude_interfaces: dataplane.exclude_interface.clone(),
            hook_delay: dataplane.hook_delay,
            bpf_debug: dataplane.bpf_debug,
            pin_dir: dataplane.pin_dir.clone(),
            state_dir: self.state_dir.clone(),
            run_dir: self.run_dir.clone(),
            resolv_conf: resolv_conf.unwrap_or(Settings::RESOLV_CONF.into()),
            metrics_address: observe.metrics_address,
            health_address: observe.health_address,
            probe_socket: observe.probe_socket.clone(),
            log_format: if observe.json {
                LogFormat::Json
            } else {
                observe.log_format
            },
            log_level: observe.log_level,
            ..defaults
        }
    }

    /// Refuses addresses with which the daemon would start and answer nobody.
    fn check(&self, settings: &Settings) -> anyhow::Result<()> {
        if !settings.dataplane {
            if self.dataplane.mode == Mode::Observe {
                bail!("--mode observe needs the dataplane, which --dataplane off leaves out");
            }
            return Ok(());
        }
        if let Some(ip) = settings.local_ips.iter().find(|ip| ip.is_loopback()) {
            bail!(
                "the local address {ip} is loopback, which cannot be steered: choose another, or \
                 `bind` it in the Corefile"
            );
        }
        let is_the_cache = |ip: &&IpAddr| config::is_link_local(**ip) && self.local_ip.contains(ip);
        if let Some(ip) = self.cluster_dns.iter().find(is_the_cache) {
            bail!(
                "--cluster-dns {ip} is the cache's own address: give the ClusterIP of the kube-dns \
                 Service"
            );
        }
        Ok(())
    }

    /// Runs the daemon until it is told to stop.
    pub(super) fn serve(self, settings: Settings) -> anyhow::Result<ExitCode> {
        self.check(&settings)?;
        let steering = SteeringOptions {
            mode: self.dataplane.mode,
            compare_rate: self.dataplane.compare_rate,
            socket_balancer: self.dataplane.socket_balancer,
            host: HostOptions {
                is_enabled: self.dataplane.host_queries,
                cgroup: self.dataplane.cgroup,
            },
            selectors: self.selectors,
            reads_ahead: self.read_ahead,
        };
        crate::daemon::serve(
            settings,
            steering,
            LoadOptions {
                force_tcp: self.force_tcp,
                learns_cluster_domain: self.cluster_domain.is_none(),
            },
            &self.kube,
            self.host,
            self.kubelet,
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.settings();
    args.serve(settings)
}

/// Splits one list, as node-cache's `-localip` gives it, into local addresses and ClusterIPs.
///
/// Link-local addresses are local. In a family that has none, the first address is local. An
/// address in `known_cluster_ips` never is.
pub(super) fn split_steered(
    listed: &[IpAddr],
    known_cluster_ips: &[IpAddr],
) -> (Vec<IpAddr>, Vec<IpAddr>) {
    let (mut local, mut cluster) = (Vec::new(), Vec::new());
    let mut candidates: Vec<IpAddr> = [listed, known_cluster_ips].concat();
    candidates.sort_by_key(|&ip| !config::is_link_local(ip));
    for ip in candidates {
        if local.contains(&ip) || cluster.contains(&ip) {
            continue;
        }
        let is_first_of_family = !local
            .iter()
            .any(|other: &IpAddr| other.is_ipv4() == ip.is_ipv4());
        let is_local =
            !known_cluster_ips.contains(&ip) && (config::is_link_local(ip) || is_first_of_family);
        if is_local {
            local.push(ip)
        } else {
            cluster.push(ip)
        }
    }
    (local, cluster)
}

fn on_or_off() -> impl TypedValueParser<Value = bool> {
    PossibleValuesParser::new(["on", "off"]).map(|word| word == "on")
}

fn unicast(word: &str) -> Result<IpAddr, &'static str> {
    match word.trim().parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() || ip.is_multicast() => Err("it must be one host's address"),
        parsed => parsed.map_err(|_| "expected an IP address, with no port"),
    }
}

fn cluster_domain(word: &str) -> Result<Zone, String> {
    match word.parse::<Zone>()? {
        zone if zone.is_root() => Err("the root cannot be the cluster's domain".into()),
        zone => Ok(zone),
    }
}

/// Parses a Kubernetes quantity such as `48Mi`, with an optional `B` at the end.
fn memory_size(word: &str) -> Result<usize, &'static str> {
    let (amount, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let scale: usize = match unit.to_lowercase().trim_end_matches('b') {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        _ => return Err("the unit must be Ki, Mi, Gi, k, M or G"),
    };
    let amount: f64 = amount
        .trim()
        .parse()
        .map_err(|_| "expected a size such as 48Mi")?;
    let bytes = (amount * scale as f64) as usize;
    if (MIN_MEMORY..=MAX_MEMORY).contains(&bytes) {
        Ok(bytes)
    } else {
        Err("it must be from 16Mi to 64Gi")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(list: &str) -> Vec<IpAddr> {
        list.split_whitespace()
            .map(|ip| ip.parse().unwrap())
            .collect()
    }

    #[test]
    fn one_list_splits_into_local_addresses_and_cluster_ips() {
        for (listed, known, local, cluster) in [
            (
                "169.254.20.10 10.96.0.10",
                "",
                "169.254.20.10",
                "10.96.0.10",
            ),
            (
                "10.96.0.10 169.254.20.10",
                "",
                "169.254.20.10",
                "10.96.0.10",
            ),
            ("fd30::1 fd00:96::a", "", "fd30::1", "fd00:96::a"),
            (
                "169.254.20.10 fd30::1",
                "10.96.0.10",
                "169.254.20.10 fd30::1",
                "10.96.0.10",
            ),
            ("10.96.0.10 10.96.0.10", "10.96.0.10", "", "10.96.0.10"),
        ] {
            assert_eq!(
                split_steered(&ips(listed), &ips(known)),
                (ips(local), ips(cluster)),
                "{listed}"
            );
        }
    }

    #[test]
    fn sizes_take_kubernetes_units() {
        assert_eq!(memory_size("48Mi"), Ok(Settings::MEMORY_LIMIT));
        assert_eq!(memory_size("0.5GiB"), Ok(512 << 20));
        assert_eq!(memory_size("100M"), Ok(100_000_000));
        assert_eq!(memory_size("104857600"), Ok(100 << 20));
        for bad in ["48", "", "Mi", "-1Gi", "48X", "1e30"] {
            assert!(memory_size(bad).is_err(), "{bad}");
        }
    }
}
