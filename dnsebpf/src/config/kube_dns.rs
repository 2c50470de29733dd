//! The kube-dns ConfigMap's `stubDomains` and `upstreamNameservers`.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::context::Context;
use super::inputs::Inputs;
use super::provenance::Outline;
use super::report::Parsed;
use super::servers::{self, MAX_KEYS, Server};
use super::source::{Source, Span};
use super::{
    Block, Cache, Errors, Forward, Fragment, FragmentKind, Key, Upstream, UpstreamOrigin, Zone,
    Zones, values,
};

const MAX_UPSTREAM_NAMESERVERS: usize = 3;
const MAX_STUB_SERVERS: usize = 15;
/// No valid text has more, and each takes many times its size once parsed.
const MAX_STRINGS: usize = MAX_KEYS * (1 + MAX_STUB_SERVERS);

/// One key of a mounted ConfigMap.
pub(super) struct MountedKey {
    pub fragment: Fragment,
    /// Why the file could not be read. The fragment's text is then empty.
    pub read_error: Option<String>,
}

/// Reads whichever of the two keys exist in the directory where the ConfigMap is mounted.
pub(super) fn mounted(directory: &Path, inputs: &Inputs) -> Vec<MountedKey> {
    let keys = [
        ("stubDomains", FragmentKind::StubDomains),
        ("upstreamNameservers", FragmentKind::UpstreamNameservers),
    ];
    let mut found = Vec::new();
    for (key, kind) in keys {
        let path = directory.join(key);
        let name = path.display().to_string();
        let (text, read_error) = match inputs.read(&path) {
            Ok(text) => (text, None),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => (String::new(), Some(format!("cannot read {name}: {error}"))),
        };
        let fragment = Fragment { name, kind, text };
        found.push(MountedKey {
            fragment,
            read_error,
        });
    }
    found
}

pub(super) fn upstream_nameservers(source: &Arc<Source>, cx: &Context) -> Vec<SocketAddr> {
    let servers: Vec<String> = cx
        .attempt(json(source, r#"["10.0.0.1"]"#))
        .unwrap_or_default();
    addresses(&servers, MAX_UPSTREAM_NAMESERVERS, &Strings::of(source), cx)
}

/// Makes one server block for each domain, with `errors`, `cache 30` and `forward`, as node-cache
/// does.
pub(super) fn stub_domains(source: &Arc<Source>, cx: &Context) -> Vec<Server> {
    let domains: BTreeMap<String, Vec<String>> = cx
        .attempt(json(source, r#"{"corp.example": ["10.0.0.1"]}"#))
        .unwrap_or_default();
    if domains.len() > MAX_KEYS {
        cx.error(servers::too_many_zones(&source.span(0..0)));
        return Vec::new();
    }
    let strings = Strings::of(source);
    let stub = |(domain, servers): (&String, &Vec<String>)| {
        let span = strings.span_of(domain);
        let zone = domain.trim().parse::<Zone>();
        let zone = cx.attempt(zone.map_err(|error| span.problem(error)))?;
        if servers.is_empty() {
            cx.error(span.problem(format!("the stub domain {domain} has no server")));
        }
        let upstream = |address| Upstream::plain(address, UpstreamOrigin::Written);
        let to = addresses(servers, MAX_STUB_SERVERS, &strings, cx)
            .into_iter()
            .map(upstream)
            .collect();
        let mut cache = Cache {
            zones: Zones(vec![zone.clone()]),
            ..Cache::default()
        };
        (cache.success.max_ttl, cache.denial.max_ttl) = (30, 30);
        let forward = Forward {
            to,
            ..Forward::default()
        };
        forward.charge(&Default::default(), &span, cx);
        let written = forward.to.iter().map(|to| format!(" {}", to.address));
        let written = format!("forward .{}", String::from_iter(written));
        let mut outline = Outline::default();
        for directive in ["errors", "cache 30", &written] {
            outline.imply(directive, &span, cx);
        }
        outline.shrink();
        let block = Block {
            keys: vec![Key {
                zone,
                port: cx.facts.settings.port,
            }],
            directives: vec!["cache", "errors", "forward"],
            errors: Some(Errors::default()),
            cache: Some(cache),
            forward: vec![forward],
            ..Block::default()
        };
        Some(Server {
            block,
            span,
            outline,
        })
    };
    domains.iter().filter_map(stub).collect()
}

fn addresses(servers: &[String], limit: usize, strings: &Strings, cx: &Context) -> Vec<SocketAddr> {
    if let Some(extra) = servers.get(limit) {
        cx.error(
            strings
                .span_of(extra)
                .problem(format!("at most {limit} servers may be listed")),
        );
    }
    let address = |server: &String| {
        let span = strings.span_of(server);
        let address = values::socket_address(server.trim(), 53);
        let address = cx.attempt(address.map_err(|error| span.problem(error)))?;
        cx.attempt(cx.require_reachable(&span, address))?;
        Some(address)
    };
    servers.iter().take(limit).filter_map(address).collect()
}

/// An empty text and `null` both mean that nothing is set.
fn json<T: DeserializeOwned + Default>(source: &Arc<Source>, example: &str) -> Parsed<T> {
    if source.text.trim().is_empty() {
        return Ok(T::default());
    }
    if source.text.matches('"').count() > 2 * MAX_STRINGS {
        let message = format!("it has more strings than the limit of {MAX_STRINGS}");
        return Err(source.span(0..0).problem(message));
    }
    serde_json::from_str(&source.text)
        .map(Option::unwrap_or_default)
        .map_err(|error| {
            let line = source
                .text
                .split('\n')
                .nth(error.line().saturating_sub(1))
                .unwrap_or(&source.text);
            let column = line.floor_char_boundary(error.column().saturating_sub(1));
            source
                .span_of(&line[column..column])
                .problem(format!("{error}; expected JSON such as {example}"))
        })
}

/// Where each JSON string first occurs in a text, for an error to point at.
struct Strings<'a> {
    source: &'a Arc<Source>,
    starts: HashMap<&'a str, usize>,
}

impl<'a> Strings<'a> {
    fn of(source: &'a Arc<Source>) -> Self {
        let text = source.text.as_str();
        let mut quotes = text
            .match_indices('"')
            .map(|(at, _)| at)
            .take(2 * MAX_STRINGS);
        let mut starts = HashMap::new();
        while let (Some(open), Some(close)) = (quotes.next(), quotes.next()) {
            starts.entry(&text[open + 1..close]).or_insert(open);
        }
        Self { source, starts }
    }

    fn span_of(&self, string: &str) -> Span {
        let quoted = |&start: &usize| start..start + string.len() + 2;
        self.source
            .span(self.starts.get(string).map_or(0..0, quoted))
    }
}
