//! Server blocks, and the rule that no two serve the same zone at the same address.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::Context;
use super::report::{Parsed, Source, Span};
use super::syntax::{self, Node, Word};
use super::{Block, Key, directives, values};

const MAX_KEYS: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Server {
    pub block: Block,
    /// Where it is defined.
    pub span: Span,
}

pub(super) fn parse(source: &Arc<Source>, cx: &Context) -> Vec<Server> {
    let mut servers = Vec::new();
    let mut key_count = 0;
    let mut nodes = syntax::server_blocks(source, cx);
    // A lone server block may omit its braces.
    if nodes.len() > 1 && nodes[0].body.is_none() && !is_directive(&nodes[0]) {
        nodes[0].body = Some(nodes.split_off(1));
    }
    for node in nodes {
        if is_directive(&node) {
            let name = &node.name.text;
            cx.error(node.name.problem(format!(
                "`{name}` is outside any server block; for a zone, write `{name}.`"
            )));
            continue;
        }
        let mut block = Block {
            keys: keys(&node, cx),
            ..Block::default()
        };
        key_count += block.keys.len();
        if key_count > MAX_KEYS {
            cx.error(
                node.name
                    .problem(format!("there are more zones than the limit of {MAX_KEYS}")),
            );
            break;
        }
        directives::apply(&mut block, node.children(), cx);
        servers.push(Server {
            block,
            span: node.name.span,
        });
    }
    servers
}

fn is_directive(node: &Node) -> bool {
    directives::names().any(|directive| node.name.is(directive))
}

fn keys(node: &Node, cx: &Context) -> Vec<Key> {
    if node.body.is_none() {
        cx.error(
            node.name
                .problem(format!("`{}` has no `{{ ... }}` block", node.name.text)),
        );
        return Vec::new();
    }
    let mut keys = Vec::new();
    for word in node.words() {
        for text in word.text.split(',').filter(|text| !text.is_empty()) {
            if keys.len() <= MAX_KEYS {
                keys.extend(cx.attempt(key(word, text, cx)).unwrap_or_default());
            }
        }
        if word.text.is_empty() {
            cx.error(word.problem("the zone is empty"));
        }
    }
    keys
}

/// `[dns://]ZONE[:PORT]`
fn key(word: &Word, text: &str, cx: &Context) -> Parsed<Vec<Key>> {
    word.parse(|_| {
        let text = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("dns") => rest,
            Some((scheme, _)) => {
                return Err(format!(
                    "{scheme}:// listeners are not supported: dnsebpf serves plain DNS"
                ));
            }
            None => text,
        };
        // A colon before a slash belongs to an IPv6 CIDR, and does not introduce a port.
        let (zone, port) = match text.rsplit_once(':') {
            Some((zone, port)) if !port.contains('/') => {
                (zone, values::number(1..=u16::MAX)(port)?)
            }
            _ => (text, cx.facts.settings.port),
        };
        let zones = values::zones(if zone.is_empty() { "." } else { zone })?;
        Ok(zones.into_iter().map(|zone| Key { zone, port }).collect())
    })
}

/// Reports each zone of `added` that is already served, by `existing` or by `added` itself.
pub(super) fn check_overlaps(existing: &[Server], added: &[Server], cx: &Context) {
    let mut owners: HashMap<&Key, Vec<&Server>> = HashMap::new();
    for server in existing.iter().chain(added) {
        let ours = &server.block.bind;
        let overlaps = |other: &&&Server| {
            let theirs = &other.block.bind;
            ours.is_empty() || theirs.is_empty() || ours.iter().any(|ip| theirs.contains(ip))
        };
        for key in &server.block.keys {
            let others = owners.entry(key).or_default();
            if let Some(other) = others.iter().find(overlaps) {
                let Key { zone, port } = key;
                cx.error(server.span.problem(format!(
                    "the zone {zone} is already served on port {port} by the block at {}",
                    other.span
                )));
            }
            others.push(server);
        }
    }
    if owners.len() > MAX_KEYS
        && let Some(last) = added.last()
    {
        cx.error(
            last.span
                .problem(format!("there are more zones than the limit of {MAX_KEYS}")),
        );
    }
}
