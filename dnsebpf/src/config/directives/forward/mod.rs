//! The settings of `forward FROM TO...`. `options` parses the directive, `targets` turns its words
//! into upstreams, `doh` handles their URLs, and `tls` their certificates.

mod doh;
mod options;
mod targets;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub(crate) use self::doh::{Doh, DohMethod};
pub(super) use self::options::parse;
pub(in crate::config) use self::targets::names_resolv_conf;
pub use self::tls::Tls;
use crate::config::context::Context;
use crate::config::source::Span;
use crate::config::{Zone, Zones, memory};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forward {
    /// The zone to forward. A CIDR can expand to several.
    pub from: Zones,
    pub except: Zones,
    /// The primary upstreams. The list is empty while the resolv.conf or the cluster DNS Service that
    /// it comes from has no server.
    pub to: Vec<Upstream>,
    /// The backup upstreams, which are asked only when those in `to` are down.
    pub fallback: Vec<Upstream>,
    pub force_tcp: bool,
    pub prefer_udp: bool,
    pub policy: Policy,
    /// How many health checks may fail before an upstream is down. Zero turns them off.
    pub max_fails: u32,
    pub health_check: HealthCheck,
    /// How long a pooled connection may stay idle.
    pub expire: Duration,
    /// How long a pooled connection may be used in all, if the Corefile sets that.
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

/// The options that release 0.1.0 did not have, which the block's extension holds. They are boxed,
/// since few lines set any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AddedOptions(Option<Box<(Option<Duration>, Option<IpAddr>)>>);

impl AddedOptions {
    fn new(read_timeout: Option<Duration>, source_address: Option<IpAddr>) -> Self {
        let options = (read_timeout, source_address);
        Self((options != (None, None)).then(|| options.into()))
    }

    /// How long an upstream has for its reply, if the Corefile sets that.
    pub(crate) fn read_timeout(&self) -> Option<Duration> {
        self.0.as_ref()?.0
    }

    /// The address from which upstreams of its family are asked.
    pub(crate) fn source_address(&self) -> Option<IpAddr> {
        self.0.as_ref()?.1
    }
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
    /// `server_name` comes from the target's `%NAME`, or else from `tls_servername`, or else from
    /// the target's host name.
    ///
    /// For DNS over HTTPS it is a URI template with that name for its host, such as
    /// `https://dns.example/dns-query`, followed by `{?dns}` for GET. A variant of its own would
    /// break those who match on this type.
    Tls {
        server_name: Option<String>,
    },
}

/// Where an upstream's address came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UpstreamOrigin {
    /// An address or host name in the Corefile or a ConfigMap.
    Written,
    ResolvConf,
    /// The variable `__PILLAR__CLUSTER__DNS__`.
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

impl Upstream {
    pub(in crate::config) fn plain(address: SocketAddr, origin: UpstreamOrigin) -> Self {
        Self {
            address,
            transport: Transport::Dns,
            origin,
        }
    }
}

impl Forward {
    /// Whether the line forwards `name`, given in lower-case wire form.
    pub(crate) fn takes(&self, name: &[u8]) -> bool {
        self.from.contains(name) && !self.except.contains(name)
    }

    /// Counts the memory of this line, and of the upstreams that no earlier one reaches in the same way.
    pub(in crate::config) fn charge(&self, added: &AddedOptions, span: &Span, cx: &Context) {
        cx.charge(span, size_of::<Self>() + 4 * memory::ALLOCATION);
        let pooling = (self.expire, self.max_age, self.max_idle_conns);
        let limits = (self.force_tcp, self.max_fails, self.packet_budget);
        let source = added.source_address();
        let settings = (&self.tls, &self.health_check, pooling, limits, source);
        for Upstream {
            address, transport, ..
        } in self.to.iter().chain(&self.fallback)
        {
            let (name_bytes, is_tls) = match transport {
                Transport::Dns => (0, false),
                Transport::Tls { server_name } => {
                    (server_name.as_ref().map_or(0, String::len), true)
                }
            };
            // The running line has a copy of the name.
            cx.charge(span, size_of::<Upstream>() + 2 * name_bytes);
            cx.charge_once(span, (address, transport, settings), || {
                let earlier = cx.facts.upstream_count.get();
                cx.facts.upstream_count.set(earlier + 1);
                let series = usize::from(earlier < memory::MAX_METERED_UPSTREAMS);
                let tls = is_tls.then(|| memory::TLS_CLIENT + self.tls.memory());
                memory::UPSTREAM + series * memory::UPSTREAM_SERIES + tls.unwrap_or(0)
            });
        }
    }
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
