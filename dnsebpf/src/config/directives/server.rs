//! Directives that configure the process, such as its listeners, rather than its answers.

use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use network_interface::{NetworkInterface, NetworkInterfaceConfig};

use super::args::{Args, Table, set};
use crate::config::context::Context;
use crate::config::inputs::Reach;
use crate::config::report::Parsed;
use crate::config::syntax::{Node, Word};
use crate::config::values::{self, choice, duration, duration_from, duration_in};
use crate::config::web::WebConfig;
use crate::config::{Block, Config, Zone, lookup, memory};

/// Where an HTTP listener binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// `None` means every address, of both families.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let ip: Option<IpAddr> = match host {
                "" => None,
                _ if host.eq_ignore_ascii_case("localhost") => Some(Ipv4Addr::LOCALHOST.into()),
                _ => Some(text.parse::<SocketAddr>().ok()?.ip()),
            };
            Some(Self {
                ip: ip.filter(|ip| !ip.is_unspecified()),
                port: port.parse().ok()?,
            })
        };
        parse().ok_or_else(|| {
            format!("`{text}` is not an address to listen on: write :PORT, IP:PORT or [IPv6]:PORT")
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, ":{}", self.port),
        }
    }
}

/// Limits on clients' TCP connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeouts {
    pub read: Duration,
    pub write: Duration,
    pub idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            read: Duration::from_secs(3),
            write: Duration::from_secs(5),
            idle: Duration::from_secs(10),
        }
    }
}

impl Endpoint {
    /// Adds this endpoint to `listeners`. A wildcard address replaces the other addresses of its
    /// port, since they could not be bound beside it.
    pub(in crate::config) fn add_to(self, listeners: &mut Vec<Endpoint>) {
        let covers = |wide: &Self, narrow: &Self| {
            wide == narrow || (wide.ip.is_none() && wide.port == narrow.port)
        };
        if !listeners.iter().any(|known| covers(known, &self)) {
            listeners.retain(|known| !covers(&self, known));
            listeners.push(self);
        }
    }
}

/// An [`Endpoint`], whose address may be a host name.
fn named_endpoint(word: &Word, cx: &Context) -> Parsed<Endpoint> {
    let host_and_port = || {
        let (host, port) = word.text().split_once(':')?;
        let last_label = host.trim_end_matches('.').rsplit('.').next()?;
        let host = host.parse::<Zone>().ok()?;
        Some((host, port.parse().ok()?)).filter(|_| last_label.starts_with(char::is_alphabetic))
    };
    let parsed = word.parse(str::parse);
    let (Err(_), Some((host, port))) = (&parsed, host_and_port()) else {
        return parsed;
    };
    if cx.facts.inputs.reach < Reach::Node {
        cx.warn(word.problem(lookup::not_checked(&host)));
        return Ok(Endpoint { ip: None, port });
    }
    let search = lookup::Search::new(&host, &[], cx.facts);
    match search.or_last_known(word.text(), port, cx.facts).first() {
        Some(address) => word.parse(|_| address.to_string().parse()),
        None => Err(word.problem(format!("found no address for {host} to listen on"))),
    }
}

fn listener(args: &mut Args, default: Endpoint) -> Parsed<Endpoint> {
    args.require_trust("open listeners")?;
    let written = args.words.split_off_first();
    let written = written.map(|word| args.cx.attempt(named_endpoint(word, args.cx)));
    let endpoint = written.flatten().unwrap_or(default);
    args.cx
        .charge_once(&args.name.span, endpoint, || memory::LISTENER);
    Ok(endpoint)
}

pub(super) fn health(_: &mut Block, args: &mut Args) -> Parsed {
    const OPTIONS: Table<Config> = &[("lameduck", |config, args| {
        let lameduck = config.lameduck.max(args.value("a duration", duration)?);
        set(&mut config.lameduck, lameduck)
    })];
    let mut config = args.cx.process.borrow_mut();
    let default = Endpoint {
        ip: None,
        port: 8080,
    };
    listener(args, default)?.add_to(&mut config.health);
    args.options(&mut *config, OPTIONS);
    Ok(())
}

pub(super) fn ready(_: &mut Block, args: &mut Args) -> Parsed {
    const OPTIONS: Table<Config> = &[("monitor", |config, args| {
        config.ready_continuously |= args.value(
            "a mode",
            choice(&[("continuously", true), ("until-ready", false)]),
        )?;
        Ok(())
    })];
    let mut config = args.cx.process.borrow_mut();
    let default = Endpoint {
        ip: None,
        port: 8181,
    };
    listener(args, default)?.add_to(&mut config.ready);
    args.options(&mut *config, OPTIONS);
    Ok(())
}

pub(super) fn prometheus(block: &mut Block, args: &mut Args) -> Parsed {
    const OPTIONS: Table<Endpoint> = &[
        ("runtime_metrics", |_, args| {
            args.no_effect("there is no Go runtime")
        }),
        ("tls", web_config),
    ];
    let default = Endpoint {
        ip: Some(Ipv4Addr::LOCALHOST.into()),
        port: 9153,
    };
    let mut endpoint = listener(args, default)?;
    endpoint.add_to(&mut args.cx.process.borrow_mut().metrics);
    args.options(&mut endpoint, OPTIONS);
    set(&mut block.prometheus, true)
}

/// Only tries the file. The listener reads it for itself, and so follows a renewal.
fn web_config(endpoint: &mut Endpoint, args: &mut Args) -> Parsed {
    let (cx, path) = (args.cx, args.path("a file of web configuration")?);
    if let Err(error) = WebConfig::read(&path, &|path| cx.facts.inputs.read(path)) {
        let problem = args.name.problem(format!("{error:#}"));
        if cx.refuses_bad_keys() {
            return Err(problem);
        }
        cx.warn(problem);
    }
    let web_config = Some((endpoint.port, path));
    set(&mut cx.extension.borrow_mut().web_config, web_config)
}

/// Only validates the arguments. Changes to files always apply, and sooner than the shortest
/// interval that `reload` accepts.
pub(super) fn reload(_: &mut Block, args: &mut Args) -> Parsed {
    let interval = args.optional(duration_from(Duration::from_secs(2)))?;
    args.optional(duration)?;
    if interval.is_some_and(|interval| interval > Duration::from_secs(2)) {
        args.cx.warn(
            args.name
                .problem("`reload`'s interval has no effect: a change always applies within 2 s"),
        );
    }
    Ok(())
}

pub(super) fn timeouts(_: &mut Block, args: &mut Args) -> Parsed {
    fn timeout(args: &mut Args) -> Parsed<Duration> {
        let allowed = duration_in(Duration::from_secs(1)..=Duration::from_secs(86_400));
        // Here alone, a number needs no unit.
        args.value("a duration", |word| match word.parse::<u32>() {
            Ok(seconds) => allowed(&format!("{seconds}s")),
            Err(_) => allowed(word),
        })
    }
    const OPTIONS: Table<Timeouts> = &[
        ("idle", |timeouts, args| {
            set(&mut timeouts.idle, timeout(args)?)
        }),
        ("maxtcpqueries", |_, args| {
            let most = args.value("a number", |word| match word.parse::<i64>() {
                Ok(most @ (-1 | 1..)) => Ok(u32::try_from(most).ok()),
                _ => Err(format!("`{word}` is neither above 0, nor -1 for no limit")),
            })?;
            set(&mut args.cx.extension.borrow_mut().max_tcp_queries, most)
        }),
        ("read", |timeouts, args| {
            set(&mut timeouts.read, timeout(args)?)
        }),
        ("write", |timeouts, args| {
            set(&mut timeouts.write, timeout(args)?)
        }),
    ];
    args.require_trust("change the listeners' timeouts")?;
    let mut config = args.cx.process.borrow_mut();
    let earlier = config.timeouts;
    args.options(&mut config.timeouts, OPTIONS);
    if earlier != Timeouts::default() && earlier != config.timeouts {
        args.cx.warn(
            args.name
                .problem("`timeouts` applies to every block, so these replace the earlier ones"),
        );
    }
    Ok(())
}

pub(super) fn bind(block: &mut Block, args: &mut Args) -> Parsed {
    const OPTIONS: Table<Vec<IpAddr>> = &[("except", |excepted, args| {
        excepted.extend(addresses(args)?);
        Ok(())
    })];
    args.require_trust("open listeners")?;
    let (mut bound, mut excepted) = (addresses(args)?, Vec::new());
    args.options(&mut excepted, OPTIONS);
    let excepted: HashSet<IpAddr> = excepted.into_iter().collect();
    bound.retain(|ip| !excepted.contains(ip));
    block.bind.extend(bound);
    Ok(())
}

/// Merges the `bind` lines among `nodes`, once all of them have been read.
pub(super) fn finish_bind(block: &mut Block, nodes: &[Node], cx: &Context) {
    // A block with no address would be served at all of them.
    if block.bind.is_empty()
        && cx.facts.inputs.reach == Reach::Node
        && !cx.has_errors()
        && let Some(line) = nodes.iter().find(|node| node.name.is("bind"))
    {
        cx.error(line.name.problem("`bind` leaves no address to bind"));
    }
    block.bind.sort();
    block.bind.dedup();
    if block.bind.iter().any(|ip| ip.is_unspecified()) {
        block.bind.clear();
    }
}

fn addresses(args: &mut Args) -> Parsed<Vec<IpAddr>> {
    let (facts, settings) = (args.cx.facts, args.cx.facts.settings);
    let on_node = facts.inputs.reach == Reach::Node;
    let read = |word: &str| match values::ip(word) {
        Ok(ip) => Ok(vec![ip]),
        Err(error) if !word.starts_with(char::is_alphabetic) || word.contains(':') => Err(error),
        // node-cache has its addresses on this interface, which does not exist here.
        Err(_) if settings.dataplane && word == settings.node_cache_interface => {
            Ok([&settings.local_ips[..], &facts.cluster_ips()].concat())
        }
        Err(_) if on_node => interface_addresses(word),
        // `dnsebpf check` may run on another machine, so it cannot look up the interface.
        Err(_) => Ok(Vec::new()),
    };
    Ok(args
        .at_least_one("an address or an interface", read)?
        .concat())
}

fn interface_addresses(name: &str) -> Result<Vec<IpAddr>, String> {
    let interfaces =
        NetworkInterface::show().map_err(|error| format!("cannot list interfaces: {error}"))?;
    let addresses: Vec<IpAddr> = interfaces
        .into_iter()
        .filter(|interface| interface.name == name)
        .flat_map(|interface| interface.addr)
        .map(|address| address.ip())
        .filter(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()))
        .collect();
    if addresses.is_empty() && nix::net::if_::if_nametoindex(name).is_err() {
        return Err(format!(
            "`{name}` is neither an IP address nor an interface"
        ));
    }
    Ok(addresses)
}
