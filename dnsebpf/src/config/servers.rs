//! Server blocks, and the rule that no two serve the same zone at the same address.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::addresses::MAX_STEERED;
use super::context::Context;
use super::memory::Placement;
use super::provenance::Outline;
use super::report::{Parsed, Problem};
use super::source::{Source, Span};
use super::syntax::{self, Node, Word};
use super::{Block, Key, Zone, Zones, directives, memory, values};

pub(super) const MAX_KEYS: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Server {
    pub block: Block,
    /// Where it is defined.
    pub span: Span,
    pub outline: Outline,
}

/// The blocks of the sources that have loaded, in order.
#[derive(Default)]
pub(super) struct Servers {
    pub list: Vec<Server>,
    /// The positions in `list` of the blocks that have each key.
    owners: HashMap<Key, Vec<usize>>,
    /// The addresses that any block binds.
    bound: BTreeSet<IpAddr>,
    /// Where each block of `list` runs.
    pub placements: Vec<Placement>,
    key_count: usize,
}

impl Servers {
    /// Adds a source's blocks, unless it has an error. It takes time for `added` alone.
    pub fn add(&mut self, added: Vec<Server>, cx: &Context) {
        // Only the Corefile brings new addresses, and without it there is no configuration.
        self.bound
            .extend(added.iter().flat_map(|server| &server.block.bind));
        let mut key_count = self.key_count;
        let place = |Server { block, .. }: &Server| {
            let earlier_keys = key_count;
            key_count += block.keys.len();
            Placement {
                address_count: self.address_count(block),
                earlier_keys,
            }
        };
        let placements: Vec<Placement> = added.iter().map(place).collect();
        let mut placed = added.iter().zip(&placements);
        if placed.all(|(server, &placement)| charge(server, placement, cx)) {
            self.check_overlaps(&added, cx);
        }
        if cx.has_errors() {
            return;
        }
        self.key_count = key_count;
        self.placements.extend(placements);
        for server in added {
            for key in &server.block.keys {
                let owners = self.owners.entry(key.clone()).or_default();
                owners.push(self.list.len());
            }
            self.list.push(server);
        }
    }

    pub fn contains(&self, block: &Block) -> bool {
        let first_key = block.keys.first();
        first_key.is_some_and(|key| self.owners_of(key).any(|known| known.block == *block))
    }

    /// The positions of the blocks that take the name of `key`, at one address or another.
    pub fn serving(&self, key: &Key) -> Vec<usize> {
        let mut found: Vec<usize> = Vec::new();
        for zone in key.zone.ancestors().map(Zone::from_wire) {
            let port = key.port;
            for &position in self.owners.get(&Key { zone, port }).into_iter().flatten() {
                let block = &self.list[position].block;
                let hides = |&longer: &usize| share_address(&self.list[longer].block, block);
                if !found.iter().any(hides) {
                    found.push(position);
                }
            }
        }
        found
    }

    /// Gives some of the zones that a block serves to a copy of it, and returns the copy's position.
    /// `None` if a limit does not allow that.
    pub fn branch(&mut self, position: usize, keys: BTreeSet<Key>, cx: &Context) -> Option<usize> {
        let mut copy = self.list[position].clone();
        cx.charge(&copy.span, memory::of_copy(&copy.block));
        cx.charge_provenance(&copy.span, copy.outline.memory());
        let (moved, kept): (Vec<_>, _) =
            (copy.block.keys.drain(..)).partition(|it| keys.contains(it));
        copy.block.keys.extend(keys);
        for key in &moved {
            let owners = self.owners.entry(key.clone()).or_default();
            owners.retain(|&owner| owner != position);
        }
        self.add(vec![copy], cx);
        if cx.has_errors() {
            for key in moved {
                self.owners.entry(key).or_default().push(position);
            }
            return None;
        }
        self.list[position].block.keys = kept;
        Some(self.list.len() - 1)
    }

    /// At how many addresses `block` needs routes of its own. Those that no block binds share them.
    fn address_count(&self, block: &Block) -> usize {
        match block.bind.len() {
            0 => 1 + self.bound.len().min(MAX_STEERED),
            count => count,
        }
    }

    fn owners_of(&self, key: &Key) -> impl Iterator<Item = &Server> {
        let positions = self.owners.get(key).into_iter().flatten();
        positions.map(|&position| &self.list[position])
    }

    /// Reports each zone of `added` that is already served, by an earlier source or by `added` itself.
    fn check_overlaps(&self, added: &[Server], cx: &Context) {
        let mut new_owners: HashMap<&Key, Vec<&Server>> = HashMap::new();
        for server in added {
            let overlaps = |other: &&Server| share_address(&server.block, &other.block);
            for key in server.block.keys.iter().take_while(|_| !cx.should_stop()) {
                let siblings = new_owners.entry(key).or_default();
                let others = self.owners_of(key).chain(siblings.iter().copied());
                if let Some(other) = { others }.find(overlaps) {
                    let Key { zone, port } = key;
                    cx.error(server.span.problem(format!(
                        "the zone {zone} is already served on port {port} by the block at {}",
                        other.span
                    )));
                } else {
                    siblings.push(server);
                }
            }
        }
        let new_keys = new_owners
            .keys()
            .filter(|key| !self.owners.contains_key(key));
        if self.owners.len() + new_keys.count() > MAX_KEYS
            && let Some(last) = added.last()
        {
            cx.error(too_many_zones(&last.span));
        }
    }
}

fn share_address(one: &Block, other: &Block) -> bool {
    let (ours, theirs) = (&one.bind, &other.bind);
    ours.is_empty() || theirs.is_empty() || ours.iter().any(|ip| theirs.contains(ip))
}

/// Counts the memory of a block and of its listeners, and returns whether it fits.
fn charge(Server { block, span, .. }: &Server, placement: Placement, cx: &Context) -> bool {
    let ports: BTreeSet<u16> = block.keys.iter().map(|key| key.port).collect();
    let listen = |&ip: &IpAddr| {
        let mut sockets = ports.iter().map(|&port| SocketAddr::new(ip, port));
        sockets.all(|socket| cx.charge_once(span, socket, || memory::LISTENER))
    };
    cx.charge_provenance(span, memory::OUTLINE)
        && block.listen_ips().iter().all(listen)
        && cx.charge(span, memory::of_block(block, placement))
}

pub(super) fn too_many_zones(span: &Span) -> Problem {
    span.problem(format!("there are more zones than the limit of {MAX_KEYS}"))
}

/// The zones of a block's keys, each once.
pub(super) fn zones_of(block: &Block) -> Zones {
    let mut seen = HashSet::new();
    let zones = block.keys.iter().map(|key| &key.zone);
    Zones(zones.filter(|&zone| seen.insert(zone)).cloned().collect())
}

pub(super) fn parse(source: &Arc<Source>, cx: &Context) -> Vec<Server> {
    let mut servers = Vec::new();
    let mut key_count = 0;
    let mut nodes = syntax::server_blocks(source, cx);
    give_last_block_its_lines(&mut nodes, cx);
    for node in nodes.into_iter().take_while(|_| !cx.should_stop()) {
        if is_directive(&node) {
            let name = node.name.text();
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
            cx.error(too_many_zones(&node.name.span));
            break;
        }
        let zones = zones_of(&block);
        let outline = directives::apply(&mut block, &zones, node.children(), cx);
        if block.keys.is_empty() {
            continue;
        }
        servers.push(Server {
            block,
            span: node.name.span,
            outline,
        });
    }
    servers
}

/// The last server block may omit its braces.
fn give_last_block_its_lines(nodes: &mut Vec<Node>, cx: &Context) {
    let has_no_body = |node: &Node| node.body.is_none() && !is_directive(node);
    let Some(position) = nodes.iter().position(has_no_body) else {
        return;
    };
    match nodes.get(position + 1) {
        Some(next) if position == 0 || is_directive(next) => {
            nodes[position].body = Some(nodes.split_off(position + 1).into());
        }
        None if position > 0 => {
            let last = &nodes.remove(position).name;
            let message = format!("`{}` has no `{{ ... }}` block, and is ignored", last.text());
            cx.slip(last.problem(message));
        }
        _ => {}
    }
}

fn is_directive(node: &Node) -> bool {
    directives::names().any(|directive| node.name.is(directive))
}

fn keys(node: &Node, cx: &Context) -> Vec<Key> {
    if node.body.is_none() {
        cx.error(
            node.name
                .problem(format!("`{}` has no `{{ ... }}` block", node.name.text())),
        );
        return Vec::new();
    }
    let mut keys = Vec::new();
    for word in node.words() {
        for text in word.text().split(',').filter(|text| !text.is_empty()) {
            if keys.len() <= MAX_KEYS {
                keys.extend(cx.attempt(key(word, text, cx)).unwrap_or_default());
            }
        }
        if word.text().is_empty() {
            cx.slip(word.problem("the zone is empty, and is ignored"));
        }
    }
    keys
}

/// `[dns://]ZONE[:PORT]`
fn key(word: &Word, text: &str, cx: &Context) -> Parsed<Vec<Key>> {
    word.parse(|_| {
        let (scheme, zone, port) = values::split_key(text);
        if let Some(scheme) = scheme.filter(|it| !it.eq_ignore_ascii_case("dns")) {
            return Err(format!(
                "{scheme}:// listeners are not supported: dnsebpf serves plain DNS"
            ));
        }
        let port = port.map_or(Ok(cx.facts.settings.port), values::number(1..=u16::MAX))?;
        let zones = values::zones(zone).or_else(|cause| {
            // CoreDNS allows any character in a zone, which then matches no name that is in use.
            let plain = zone.replace(|c: char| c != '.' && !c.is_ascii_alphanumeric(), "-");
            plain.parse::<Zone>().map_err(|_| cause.clone())?;
            cx.slip(word.problem(format!("{cause}, so it is ignored")));
            Ok::<_, String>(Vec::new())
        })?;
        Ok(zones.into_iter().map(|zone| Key { zone, port }).collect())
    })
}
