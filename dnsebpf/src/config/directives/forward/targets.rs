//! The targets of `forward`: addresses, resolv.conf files, variables and host names.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::Path;

use rustls::pki_types::ServerName;

use super::{DohMethod, Transport, Upstream, UpstreamOrigin, doh};
use crate::config::cluster::CLUSTER_DNS_UNKNOWN;
use crate::config::context::Context;
use crate::config::inputs::Reach;
use crate::config::lookup::{self, FollowedName, Search};
use crate::config::report::Parsed;
use crate::config::syntax::{CLUSTER_DNS, UPSTREAM_SERVERS, Word};
use crate::config::{Settings, Zone, resolv_conf, values};

const MAX_TARGETS: usize = 15;
/// The options of `forward` that have no underscore.
const PLAIN_OPTIONS: [&str; 8] = [
    "except", "expire", "failover", "fallback", "next", "policy", "resolver", "tls",
];

/// The options that affect how a target is read.
#[derive(Default)]
pub struct Targets {
    pub server_name: Option<String>,
    pub doh_method: Option<DohMethod>,
    /// The servers that resolve targets given by name. If empty, the host's resolvers do.
    pub resolvers: Vec<SocketAddr>,
}

#[derive(Clone, Copy)]
enum Scheme<'a> {
    Dns,
    Tls,
    Https { path: &'a str },
}

impl Targets {
    pub fn read(&self, words: &[Word], cx: &Context) -> Vec<Upstream> {
        if let Some(extra) = words.get(MAX_TARGETS) {
            cx.error(extra.problem(format!("`forward` takes at most {MAX_TARGETS} upstreams")));
        }
        let (mut upstreams, mut seen) = (Vec::new(), HashSet::new());
        for word in words.iter().take(MAX_TARGETS) {
            for upstream in cx.attempt(self.target(word, cx)).unwrap_or_default() {
                if seen.insert(upstream.clone()) {
                    upstreams.push(upstream);
                }
            }
        }
        upstreams.shrink_to_fit();
        upstreams
    }

    fn target(&self, word: &Word, cx: &Context) -> Parsed<Vec<Upstream>> {
        let text = word.text();
        if let Some(port) = text.strip_prefix(CLUSTER_DNS) {
            return cluster_dns(word, port, cx);
        }
        if text == UPSTREAM_SERVERS && !cx.facts.custom_upstreams.is_empty() {
            return Ok(plain(
                cx.facts.custom_upstreams.clone(),
                UpstreamOrigin::Written,
            ));
        }
        if text == UPSTREAM_SERVERS || text == Settings::RESOLV_CONF {
            return Ok(host_resolvers(word, cx));
        }
        if let Some((address, interface)) = scoped_address(text) {
            cx.require_reachable(&word.span, address)?;
            let found = on_interface(address, interface, word, cx);
            return Ok(plain(Vec::from_iter(found), UpstreamOrigin::Written));
        }
        match text.split_once("://") {
            Some((scheme, server)) if scheme.eq_ignore_ascii_case("dns") => {
                self.server(word, server, Scheme::Dns, cx)
            }
            Some((scheme, server)) if scheme.eq_ignore_ascii_case("tls") => {
                self.server(word, server, Scheme::Tls, cx)
            }
            Some((scheme, url)) if scheme.eq_ignore_ascii_case("https") => {
                let (server, path) = doh::split_path(url).map_err(|error| word.problem(error))?;
                self.server(word, server, Scheme::Https { path: &path }, cx)
            }
            Some((scheme, _)) => Err(word.problem(format!(
                "cannot forward over {scheme}://, only over dns://, tls:// and https://"
            ))),
            None if names_file(word, cx) => file(word, cx),
            None => self.server(word, text, Scheme::Dns, cx),
        }
    }

    /// Parses an address or a host name, which `text` gives without its scheme.
    fn server(
        &self,
        word: &Word,
        text: &str,
        scheme: Scheme,
        cx: &Context,
    ) -> Parsed<Vec<Upstream>> {
        let ((server, own_name), default_port) = match scheme {
            Scheme::Dns => ((text.into(), None), 53),
            Scheme::Tls => (split_server_name(text), 853),
            Scheme::Https { .. } => (split_server_name(text), doh::DEFAULT_PORT),
        };
        let mut server_name = own_name.or_else(|| self.server_name.clone());
        let addresses = match values::socket_address(&server, default_port) {
            Ok(address) => {
                cx.require_reachable(&word.span, address)?;
                vec![address]
            }
            Err(error) => {
                let Some((host, port)) = host_and_port(&server, default_port) else {
                    return Err(word.problem(error));
                };
                server_name.get_or_insert_with(|| host.to_string().trim_end_matches('.').into());
                self.look_up(word, &host, port, cx)?
            }
        };
        if !matches!(scheme, Scheme::Dns)
            && let Some(name) = &server_name
            && ServerName::try_from(name.as_str()).is_err()
        {
            return Err(word.problem(format!("`{name}` is not a TLS server name")));
        }
        let transport = |address| match scheme {
            Scheme::Dns => Transport::Dns,
            Scheme::Tls => Transport::Tls {
                server_name: server_name.clone(),
            },
            Scheme::Https { path } => {
                let method = self.doh_method.unwrap_or_default();
                Transport::https(address, server_name.as_deref(), path, method)
            }
        };
        let upstream = |address| Upstream {
            address,
            transport: transport(address),
            origin: UpstreamOrigin::Written,
        };
        Ok(addresses.into_iter().map(upstream).collect())
    }

    fn look_up(
        &self,
        word: &Word,
        host: &Zone,
        port: u16,
        cx: &Context,
    ) -> Parsed<Vec<SocketAddr>> {
        cx.require_trust(&word.span, "forward to a host name: give an IP address")?;
        let facts = cx.facts;
        if facts.inputs.reach < Reach::Node {
            cx.warn(word.problem(lookup::not_checked(host)));
            return Ok(Vec::new());
        }
        let search = Search::new(host, &self.resolvers, facts);
        let addresses = search.or_last_known(&format!("{host}:{port}"), port, facts);
        let name = FollowedName::new(search, &addresses);
        facts.inputs.follow(name);
        if addresses.is_empty() {
            return Err(word.problem(format!("found no address for the upstream {host}: give an IP address, or a `resolver` that knows it")));
        }
        Ok(addresses)
    }
}

/// Whether a target stands for the servers of a resolv.conf, given no `upstreamNameservers`.
pub fn names_resolv_conf(target: &str) -> bool {
    let is_file = target.contains('/') || target.ends_with(".conf");
    target == UPSTREAM_SERVERS || (is_file && !target.contains("://"))
}

fn plain(addresses: Vec<SocketAddr>, origin: UpstreamOrigin) -> Vec<Upstream> {
    addresses
        .into_iter()
        .map(|address| Upstream::plain(address, origin))
        .collect()
}

fn cluster_dns(word: &Word, port: &str, cx: &Context) -> Parsed<Vec<Upstream>> {
    let mut servers = cx.facts.cluster_dns();
    if let Some(port) = port.strip_prefix(':') {
        let port = word.parse(|_| values::number(1..=u16::MAX)(port))?;
        for server in &mut servers {
            server.set_port(port);
        }
    }
    if servers.is_empty() && cx.facts.inputs.reach == Reach::Node {
        cx.warn(CLUSTER_DNS_UNKNOWN.to_owned().into());
    }
    Ok(plain(servers, UpstreamOrigin::ClusterDns))
}

/// A node may boot before it has resolvers, so having none is not an error.
fn host_resolvers(word: &Word, cx: &Context) -> Vec<Upstream> {
    let path = &cx.facts.settings.resolv_conf;
    let servers = cx.facts.resolvers_in(path);
    if cx.facts.inputs.reach == Reach::Node {
        let listed = cx.facts.nameservers_in(path);
        let path = path.display();
        if let Some(own) = listed.iter().find(|server| cx.facts.is_ourselves(server)) {
            cx.warn(word.problem(format!(
                "skipping {own} in {path}: it is this cache, and would be a forwarding loop"
            )));
        }
        if servers.is_empty() {
            cx.warn(word.problem(format!("{path} lists no nameserver to forward to yet")));
        }
    }
    plain(servers, UpstreamOrigin::ResolvConf)
}

/// As in CoreDNS, a file in the working directory comes before a host of that name.
fn names_file(word: &Word, cx: &Context) -> bool {
    let text = word.text();
    let may_be_name = !cx.restricted && values::socket_address(text, 53).is_err();
    names_resolv_conf(text) || may_be_name && cx.facts.inputs.read_unwatched(text.as_ref()).is_ok()
}

/// Whether `word` is a file, other than the host's resolv.conf, that has never listed a server.
pub fn is_empty_file(word: &Word, cx: &Context) -> bool {
    let path = Path::new(word.text());
    !cx.restricted
        && word.text() != Settings::RESOLV_CONF
        && names_file(word, cx)
        && cx.facts.inputs.read_unwatched(path).is_ok()
        && cx.facts.resolvers_in(path).is_empty()
}

fn file(word: &Word, cx: &Context) -> Parsed<Vec<Upstream>> {
    cx.require_trust(&word.span, "read the node's files")?;
    let (path, shown) = (Path::new(word.text()), word.text());
    let servers = cx.facts.resolvers_in(path);
    if servers.is_empty() {
        let unreadable =
            |error| word.problem(format!("cannot take upstreams from {shown}: {error}"));
        cx.facts.inputs.read(path).map_err(unreadable)?;
        cx.warn(word.problem(format!("{shown} lists no nameserver to forward to yet")));
    }
    Ok(plain(servers, UpstreamOrigin::ResolvConf))
}

/// Parses `[dns://]IP%INTERFACE` or `[dns://][IP%INTERFACE]:PORT`.
fn scoped_address(text: &str) -> Option<(SocketAddr, &str)> {
    let (address, rest) = text
        .strip_prefix("dns://")
        .unwrap_or(text)
        .split_once('%')?;
    let (interface, tail) = rest.split_at(rest.find([':', ']']).unwrap_or(rest.len()));
    let address = values::socket_address(&format!("{address}{tail}"), 53).ok()?;
    let is_ambiguous = address.is_ipv6() && tail.starts_with(':');
    (!interface.is_empty() && !is_ambiguous).then_some((address, interface))
}

/// Only a link-local address needs its interface. `None` if the node has no such interface.
fn on_interface(
    mut address: SocketAddr,
    interface: &str,
    word: &Word,
    cx: &Context,
) -> Option<SocketAddr> {
    if let SocketAddr::V6(address) = &mut address
        && address.ip().is_unicast_link_local()
        && cx.facts.inputs.reach == Reach::Node
    {
        let Some(index) = resolv_conf::interface_index(interface) else {
            let ip = address.ip();
            cx.warn(word.problem(format!(
                "skipping {ip}: there is no interface `{interface}`"
            )));
            return None;
        };
        address.set_scope_id(index);
    }
    Some(address)
}

/// Takes the name out of `IP%NAME`, `IP%NAME:PORT` or `[IP%NAME]:PORT`.
fn split_server_name(text: &str) -> (String, Option<String>) {
    let Some((address, rest)) = text.split_once('%') else {
        return (text.into(), None);
    };
    let (name, tail) = rest.split_at(rest.find([':', ']']).unwrap_or(rest.len()));
    (format!("{address}{tail}"), Some(name.into()))
}

/// Parses `HOST[:PORT]`. The host's last label must start with a letter, and a lone label must not
/// look like an option, so that a mistyped address or a misplaced option is not taken for a host.
fn host_and_port(text: &str, default_port: u16) -> Option<(Zone, u16)> {
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, values::number(1..=u16::MAX)(port).ok()?),
        None => (text, default_port),
    };
    let last_label = host.trim_end_matches('.').rsplit('.').next()?;
    let is_option = last_label == host && (host.contains('_') || PLAIN_OPTIONS.contains(&host));
    if is_option || !last_label.starts_with(char::is_alphabetic) {
        return None;
    }
    Some((host.parse().ok()?, port))
}
