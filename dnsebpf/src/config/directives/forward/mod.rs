//! `forward FROM TO...`

mod options;
mod targets;
mod tls;

use std::net::SocketAddr;
use std::time::Duration;

pub(super) use self::options::parse;
pub use self::tls::Tls;
use crate::config::{Zone, Zones};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forward {
    /// More than one zone only where a CIDR expands.
    pub from: Zones,
    pub except: Zones,
    /// The loader reads and follows resolv.conf files and cluster DNS's endpoints, so this may be
    /// empty for a while.
    pub to: Vec<Upstream>,
    /// Asked only when `to` fails or is slow.
    pub fallback: Vec<Upstream>,
    pub force_tcp: bool,
    pub prefer_udp: bool,
    pub policy: Policy,
    /// Zero turns health checks off.
    pub max_fails: u32,
    pub health_check: HealthCheck,
    /// The idle life of a pooled connection.
    pub expire: Duration,
    /// The whole life of a pooled connection, where the Corefile sets one.
    pub max_age: Option<Duration>,
    pub max_idle_conns: Option<usize>,
    pub max_concurrent: Option<usize>,
    pub max_connect_attempts: Option<u32>,
    /// The most packets a second that go to each upstream.
    pub packet_budget: Option<u32>,
    pub tls: Tls,
    /// Rcodes that pass the query to a following `forward`.
    pub next: Vec<u16>,
    pub next_on_nodata: bool,
    /// Rcodes that pass the query to another upstream. Empty where the Corefile names none.
    pub failover: Vec<u16>,
    pub failfast_all_unhealthy_upstreams: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upstream {
    pub address: SocketAddr,
    pub transport: Transport,
    pub origin: UpstreamOrigin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Dns,
    /// The name is the target's `%servername`, or else the `tls_servername` option.
    Tls {
        server_name: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UpstreamOrigin {
    Written,
    ResolvConf,
    /// `__PILLAR__CLUSTER__DNS__`
    ClusterDns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    Random,
    RoundRobin,
    Sequential,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HealthCheck {
    pub interval: Duration,
    pub recursion_desired: bool,
    pub domain: Zone,
}

impl Default for Forward {
    fn default() -> Self {
        Self {
            from: Zones::all(),
            except: Zones::default(),
            to: Vec::new(),
            fallback: Vec::new(),
            force_tcp: false,
            prefer_udp: false,
            policy: Policy::Random,
            max_fails: 2,
            health_check: HealthCheck {
                interval: Duration::from_millis(500),
                recursion_desired: true,
                domain: Zone::root(),
            },
            expire: Duration::from_secs(10),
            max_age: None,
            max_idle_conns: None,
            max_concurrent: None,
            max_connect_attempts: None,
            packet_budget: None,
            tls: Tls::default(),
            next: Vec::new(),
            next_on_nodata: false,
            failover: Vec::new(),
            failfast_all_unhealthy_upstreams: false,
        }
    }
}
