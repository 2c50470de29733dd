//! The directives. Each file holds the settings of a few, and the code that parses them.
//!
//! [`DIRECTIVES`] maps each name to its parser. A parser reads its line through [`Args`], and
//! stores the result in the [`Block`], or in [`Context::process`] if it concerns the whole process.

mod args;
pub mod cache;
pub mod dnstap;
pub mod forward;
pub mod hosts;
pub mod kubernetes;
pub mod local;
pub mod logging;
pub mod rewrite;
pub mod server;
pub mod template;

use self::args::{Args, set};
use super::context::Context;
use super::extension::Extension;
use super::provenance::Outline;
use super::report::{Parsed, Problem, suggestion};
use super::syntax::{Node, Word};
use super::{Block, Zones, values};

type Parser = fn(&mut Block, &mut Args) -> Parsed;

struct Directive {
    name: &'static str,
    /// Whether one server block may have it more than once.
    repeats: Repeats,
    parse: Parser,
}

enum Repeats {
    Never,
    /// A later one changes the earlier, which a fragment must not do to the Corefile's.
    IfTrusted,
    Always,
}

const fn once(name: &'static str, parse: Parser) -> Directive {
    Directive {
        name,
        repeats: Repeats::Never,
        parse,
    }
}

const fn repeatable(name: &'static str, parse: Parser) -> Directive {
    Directive {
        name,
        repeats: Repeats::Always,
        parse,
    }
}

const fn amendable(name: &'static str, parse: Parser) -> Directive {
    Directive {
        name,
        repeats: Repeats::IfTrusted,
        parse,
    }
}

const DIRECTIVES: &[Directive] = &[
    repeatable("autopath", |_, args| {
        args.no_effect("clients walk their own search list, and each step is cached")
    }),
    repeatable("bind", server::bind),
    repeatable("bufsize", |block, args| {
        let size = args.optional(values::number(512..=4096))?.unwrap_or(1232);
        args.keep_first(&mut block.bufsize, size)
    }),
    once("cache", cache::parse),
    repeatable("chaos", local::chaos),
    repeatable("debug", |_, args| args.no_effect("use --log-level debug")),
    amendable("dns64", local::dns64),
    repeatable("dnstap", dnstap::parse),
    once("errors", logging::errors),
    repeatable("forward", forward::parse),
    repeatable("health", server::health),
    repeatable("hosts", hosts::parse),
    once("kubernetes", kubernetes::parse),
    amendable("loadbalance", local::load_balance),
    repeatable("log", logging::log),
    once("loop", |block, _| set(&mut block.detect_loops, true)),
    repeatable("metadata", |_, args| {
        args.no_effect("`log` has its placeholders without it")
    }),
    repeatable("multisocket", |_, args| {
        args.no_effect("hits are answered in the kernel, on every core")
    }),
    once("nsid", local::nsid),
    repeatable("pprof", |_, args| {
        args.no_effect("there is no Go runtime to profile")
    }),
    once("prometheus", server::prometheus),
    once("ready", server::ready),
    repeatable("reload", server::reload),
    repeatable("rewrite", rewrite::parse),
    once("shed", |_, args| {
        args.no_effect("every queue is bounded anyway, and the excess takes the fallback")
    }),
    repeatable("template", template::parse),
    repeatable("timeouts", server::timeouts),
    repeatable("trace", |_, args| {
        args.no_effect("use `dnsebpf trace` to watch queries")
    }),
    repeatable("whoami", |block, _| set(&mut block.whoami, true)),
];

/// CoreDNS's other directives, listed so that an error can tell a missing feature from a typo.
const ONLY_IN_COREDNS: &str = "acl any auto azure cancel clouddns dnssec erratic etcd file geoip grpc \
    grpc_server header https https3 k8s_external local minimal nomad on proxyproto quic root route53 secondary \
    sign tls transfer tsig view";

pub fn names() -> impl Iterator<Item = &'static str> {
    DIRECTIVES.iter().map(|directive| directive.name)
}

/// Adds the directives in `nodes` to `block`, and returns their outline. `zones` are those of its keys.
pub(super) fn apply(block: &mut Block, zones: &Zones, nodes: &[Node], cx: &Context) -> Outline {
    let mut outline = Outline::default();
    for node in nodes.iter().take_while(|_| !cx.should_stop()) {
        let Some(directive) = DIRECTIVES.iter().find(|known| node.name.is(known.name)) else {
            cx.error(unknown(&node.name));
            continue;
        };
        let name = directive.name;
        let is_first = block.note_directive(name);
        let may_repeat = match directive.repeats {
            Repeats::Never => false,
            Repeats::IfTrusted => !cx.restricted,
            Repeats::Always => true,
        };
        if !is_first && !may_repeat {
            cx.error(node.name.problem(format!(
                "this server block already has `{name}`, and may have only one"
            )));
        }
        Args::read(node, zones, cx, |args| (directive.parse)(block, args));
        outline.record(name, node, cx);
    }
    server::finish_bind(block, nodes, cx);
    let extension = cx.extension.take();
    outline.extension = (extension != Extension::default()).then(|| extension.into());
    block.shrink();
    outline.shrink();
    outline
}

fn unknown(word: &Word) -> Problem {
    let name = word.text();
    word.problem(if word.is("proxy") {
        format!("`{name}` was removed from CoreDNS and is not supported; did you mean `forward`?")
    } else if ONLY_IN_COREDNS.split(' ').any(|known| word.is(known)) {
        format!("`{name}` is a CoreDNS directive that dnsebpf does not support: forward these names to CoreDNS")
    } else {
        format!("unknown directive `{name}`{}", suggestion(name, names()).unwrap_or_default())
    })
}
