//! Each directive's settings, beside the code that reads them.

mod args;
pub mod cache;
pub mod forward;
pub mod hosts;
pub mod kubernetes;
pub mod local;
pub mod logging;
pub mod rewrite;
pub mod server;
pub mod template;

use self::args::{Args, Table, set};
use super::context::Context;
use super::report::{Problem, suggestion};
use super::syntax::{Node, Word};
use super::{Block, Zones, values};

const DIRECTIVES: Table<Block> = &[
    ("autopath", |_, args| {
        args.no_effect("clients walk their own search list, and each step is cached")
    }),
    ("bind", server::bind),
    ("bufsize", |block, args| {
        set(
            &mut block.bufsize,
            args.optional(values::number(512..=4096))?.or(Some(1232)),
        )
    }),
    ("cache", cache::parse),
    ("chaos", local::chaos),
    ("debug", |_, args| args.no_effect("use --log-level debug")),
    ("dns64", local::dns64),
    ("errors", logging::errors),
    ("forward", forward::parse),
    ("health", server::health),
    ("hosts", hosts::parse),
    ("kubernetes", kubernetes::parse),
    ("loadbalance", local::load_balance),
    ("log", logging::log),
    ("loop", |block, _| set(&mut block.detect_loops, true)),
    ("metadata", |_, args| {
        args.no_effect("no directive here publishes metadata")
    }),
    ("multisocket", |_, args| {
        args.no_effect("hits are answered in the kernel, on every core")
    }),
    ("nsid", local::nsid),
    ("pprof", |_, args| {
        args.no_effect("there is no Go runtime to profile")
    }),
    ("prometheus", server::prometheus),
    ("ready", server::ready),
    ("reload", server::reload),
    ("rewrite", rewrite::parse),
    ("template", template::parse),
    ("timeouts", server::timeouts),
    ("trace", |_, args| {
        args.no_effect("use `dnsebpf trace` to watch queries")
    }),
    ("whoami", |block, _| set(&mut block.whoami, true)),
];

const ONCE_PER_BLOCK: &[&str] = &[
    "bufsize",
    "cache",
    "chaos",
    "dns64",
    "errors",
    "kubernetes",
    "loadbalance",
    "loop",
    "nsid",
    "prometheus",
    "ready",
];

/// So that a refusal can tell a missing feature from a typing mistake.
const ONLY_IN_COREDNS: &str = "acl any auto azure cancel clouddns dnssec dnstap erratic etcd file geoip grpc \
    grpc_server header https https3 k8s_external local minimal nomad on proxyproto quic root route53 secondary \
    sign tls transfer tsig view";

pub fn names() -> impl Iterator<Item = &'static str> {
    DIRECTIVES.iter().map(|(name, _)| *name)
}

/// Adds the directives in `nodes` to `block`.
pub(super) fn apply(block: &mut Block, nodes: &[Node], cx: &Context) {
    let mut zones = Zones::default();
    for key in &block.keys {
        if !zones.0.contains(&key.zone) {
            zones.0.push(key.zone.clone());
        }
    }
    for node in nodes {
        let Some((name, parse)) = DIRECTIVES.iter().find(|(name, _)| node.name.is(name)) else {
            cx.error(unknown(&node.name));
            continue;
        };
        if !block.note_directive(name) && ONCE_PER_BLOCK.contains(name) {
            cx.error(node.name.problem(format!(
                "this server block already has `{name}`, and may have only one"
            )));
        }
        Args::read(node, &zones, cx, |args| parse(block, args));
    }
    block.bind.sort();
    block.bind.dedup();
    if block.bind.iter().any(|ip| ip.is_unspecified()) {
        block.bind.clear();
    }
}

fn unknown(word: &Word) -> Problem {
    let name = &word.text;
    word.problem(if word.is("proxy") {
        format!("`{name}` was removed from CoreDNS and is not supported; did you mean `forward`?")
    } else if ONLY_IN_COREDNS.split(' ').any(|known| word.is(known)) {
        format!("`{name}` is a CoreDNS directive that dnsebpf does not support: forward these names to CoreDNS")
    } else {
        format!("unknown directive `{name}`{}", suggestion(name, names()).unwrap_or_default())
    })
}
