//! The kube-dns ConfigMap's `stubDomains` and `upstreamNameservers`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::context::Context;
use super::inputs::Inputs;
use super::report::{Parsed, Source, Span};
use super::servers::Server;
use super::{
    Block, Cache, Errors, Forward, Fragment, FragmentKind, Key, Transport, Upstream,
    UpstreamOrigin, Zone, Zones, values,
};

const MAX_UPSTREAM_NAMESERVERS: usize = 3;
const MAX_STUB_SERVERS: usize = 15;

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
    addresses(&servers, MAX_UPSTREAM_NAMESERVERS, source, cx)
}

/// Makes one server block for each domain, with `errors`, `cache 30` and `forward`, as node-cache
/// does.
pub(super) fn stub_domains(source: &Arc<Source>, cx: &Context) -> Vec<Server> {
    let domains: BTreeMap<String, Vec<String>> = cx
        .attempt(json(source, r#"{"corp.example": ["10.0.0.1"]}"#))
        .unwrap_or_default();
    let stub = |(domain, servers): (&String, &Vec<String>)| {
        let span = span_of(domain, source);
        let zone = domain.trim().parse::<Zone>();
        let zone = cx.attempt(zone.map_err(|error| span.problem(error)))?;
        if servers.is_empty() {
            cx.error(span.problem(format!("the stub domain {domain} has no server")));
        }
        let upstream = |address| Upstream {
            address,
            transport: Transport::Dns,
            origin: UpstreamOrigin::Written,
        };
        let to = addresses(servers, MAX_STUB_SERVERS, source, cx)
            .into_iter()
            .map(upstream)
            .collect();
        let mut cache = Cache {
            zones: Zones(vec![zone.clone()]),
            ..Cache::default()
        };
        (cache.success.max_ttl, cache.denial.max_ttl) = (30, 30);
        let block = Block {
            keys: vec![Key {
                zone,
                port: cx.facts.settings.port,
            }],
            directives: vec!["cache", "errors", "forward"],
            errors: Some(Errors::default()),
            cache: Some(cache),
            forward: vec![Forward {
                to,
                ..Forward::default()
            }],
            ..Block::default()
        };
        Some(Server { block, span })
    };
    domains.iter().filter_map(stub).collect()
}

fn addresses(
    servers: &[String],
    limit: usize,
    source: &Arc<Source>,
    cx: &Context,
) -> Vec<SocketAddr> {
    if let Some(extra) = servers.get(limit) {
        cx.error(span_of(extra, source).problem(format!("at most {limit} servers may be listed")));
    }
    let address = |server: &String| {
        cx.attempt(
            values::socket_address(server.trim(), 53)
                .map_err(|error| span_of(server, source).problem(error)),
        )
    };
    servers.iter().take(limit).filter_map(address).collect()
}

/// An empty text and `null` both mean that nothing is set.
fn json<T: DeserializeOwned + Default>(source: &Arc<Source>, example: &str) -> Parsed<T> {
    if source.text.trim().is_empty() {
        return Ok(T::default());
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

/// The first occurrence of a JSON string in the text, for an error to point at.
fn span_of(string: &str, source: &Arc<Source>) -> Span {
    let quoted = format!("\"{string}\"");
    source.span(
        source
            .text
            .find(&quoted)
            .map_or(0..0, |start| start..start + quoted.len()),
    )
}
