//! Overrides: fragments of directives, for blocks that the Corefile already has.
//!
//! They are written for a CoreDNS whose root block also serves the cluster's zone and the reverse
//! zones, so they go to the blocks of all those zones. Only the root's block gets their `forward`,
//! so that cluster names never leave the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::Context;
use super::destinations::{self, Destinations};
use super::provenance::{Lines, Outline};
use super::servers::{self, Server, Servers};
use super::source::Source;
use super::zone::{IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE};
use super::{Block, Forward, Key, Zone, Zones, directives, memory, second_rewrites, syntax};

pub(super) struct Overrides {
    targets: Vec<Target>,
}

/// A block that overrides go to.
#[derive(Clone)]
struct Target {
    /// Where it is among the servers.
    position: usize,
    zones: Zones,
    has_root: bool,
    /// The `forward` lines that go after those of later overrides, last first.
    last_forwards: Vec<(Forward, Lines)>,
    /// Whether the block has all its `forward` lines, and `last_forwards` none.
    is_settled: bool,
    /// The position of the first `rewrite` rule that cluster DNS has too.
    first_shared_rule: usize,
}

impl Overrides {
    pub fn new(servers: &[Server], cluster_domain: &Zone) -> Self {
        let is_target = |Key { zone, .. }: &Key| {
            zone.is_root()
                || zone == cluster_domain
                || [IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE].contains(&zone.wire())
        };
        let target = |(position, Server { block, .. }): (usize, &Server)| {
            block.keys.iter().any(is_target).then(|| Target {
                position,
                zones: servers::zones_of(block),
                has_root: block.keys.iter().any(|key| key.zone.is_root()),
                last_forwards: Vec::new(),
                is_settled: true,
                first_shared_rule: 0,
            })
        };
        let targets = servers.iter().enumerate().filter_map(target).collect();
        Self { targets }
    }

    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Adds an override's directives to every target, unless it has an error.
    pub fn add(&mut self, source: &Arc<Source>, servers: &mut Servers, cx: &Context) {
        let nodes = syntax::directives(source, cx);
        let Some(first) = nodes.first() else {
            return;
        };
        if self.targets.is_empty() {
            let message = "the Corefile has no block for the root zone to override";
            cx.error(first.name.problem(message));
        }
        let read = |target: &Target| {
            let block = &servers.list[target.position].block;
            // Knowing the block's directives lets a second `cache` be refused.
            let mut added = Block {
                directives: block.directives.clone(),
                ..Block::default()
            };
            let mut outline = directives::apply(&mut added, &target.zones, &nodes, cx);
            if !target.has_root {
                added.forward.clear();
                outline.forwards.clear();
            }
            let bytes = memory::of_directives(&added, block, servers.placements[target.position]);
            cx.charge(&first.name.span, bytes);
            (added, outline)
        };
        let additions: Vec<(Block, Outline)> = self.targets.iter().map(read).collect();
        if !cx.has_errors() {
            for (target, (mut added, mut added_outline)) in self.targets.iter_mut().zip(additions) {
                let Server { block, outline, .. } = &mut servers.list[target.position];
                if std::mem::take(&mut target.is_settled) {
                    target.hold_back_catch_all(block, outline);
                }
                target.hold_back_catch_all(&mut added, &mut added_outline);
                append(block, added);
                outline.append(added_outline);
            }
        }
    }

    /// Gives the blocks the `forward` lines that were held back.
    pub fn settle(&mut self, servers: &mut [Server]) {
        for target in &mut self.targets {
            let Server { block, outline, .. } = &mut servers[target.position];
            for (forward, lines) in target.last_forwards.drain(..).rev() {
                block.forward.push(forward);
                outline.forwards.push(lines);
            }
            target.is_settled = true;
        }
    }

    /// Drops the targets that forward to cluster DNS, and returns their zones. One that forwards
    /// only some of its names there is divided first.
    pub fn spare_cluster_dns(
        &mut self,
        servers: &mut Servers,
        destinations: &Destinations,
        cx: &Context,
    ) -> Vec<Zone> {
        self.settle(&mut servers.list);
        let mut spared = Vec::new();
        for whole in std::mem::take(&mut self.targets) {
            let branches = whole.branches(servers, destinations).into_iter();
            let branches = branches.filter(|keys| !keys.is_empty());
            let copies = branches.filter_map(|keys| servers.branch(whole.position, keys, cx));
            let copies: Vec<usize> = copies.collect();
            for position in [whole.position].into_iter().chain(copies) {
                let block = &servers.list[position].block;
                if destinations.is_cluster_dns(block, &block.keys[0].zone) {
                    spared.extend(servers::zones_of(block).0);
                } else {
                    self.targets.push(Target {
                        position,
                        first_shared_rule: block.rewrite.len(),
                        ..whole.clone()
                    });
                }
            }
        }
        spared
    }

    pub fn prevent_second_rewrites(
        &mut self,
        servers: &mut [Server],
        destinations: &Destinations,
        cx: &Context,
    ) {
        self.settle(servers);
        for target in &self.targets {
            let server = &mut servers[target.position];
            second_rewrites::prevent(server, target.first_shared_rule, destinations, cx);
        }
    }
}

impl Target {
    /// The keys of up to two copies of the block, such that each of the three sends either all of
    /// its names to cluster DNS or none. The first has the zones that differ from the block's first
    /// zone, and the second those within them that do not.
    fn branches(&self, servers: &Servers, destinations: &Destinations) -> [BTreeSet<Key>; 2] {
        let block = &servers.list[self.position].block;
        let mut keys = BTreeSet::from_iter(block.keys.iter().cloned());
        for port in BTreeSet::from_iter(block.keys.iter().map(|key| key.port)) {
            let zones = destinations::boundaries(block).cloned();
            let inner = zones.map(|zone| Key { zone, port });
            keys.extend(inner.filter(|key| servers.serving(key).contains(&self.position)));
        }
        let is_cluster_dns = |key: &Key| destinations.is_cluster_dns(block, &key.zone);
        let first = is_cluster_dns(&block.keys[0]);
        let (mut alike, others): (BTreeSet<_>, BTreeSet<_>) =
            (keys.into_iter()).partition(|key| is_cluster_dns(key) == first);
        alike.retain(|key| {
            let is_within = |other: &Key| other.zone.contains(key.zone.wire());
            !block.keys.contains(key) && others.iter().any(is_within)
        });
        [others, alike]
    }

    /// The first `forward` that matches applies, so an override's must come before any for every
    /// name. This moves such a line, and all that follow it, out of the block.
    fn hold_back_catch_all(&mut self, block: &mut Block, outline: &mut Outline) {
        if let Some(position) = block.forward.iter().position(is_catch_all) {
            let (forwards, lines) = (&mut block.forward, &mut outline.forwards);
            let held = forwards.drain(position..).zip(lines.drain(position..));
            self.last_forwards.extend(held.rev());
        }
    }
}

fn is_catch_all(forward: &Forward) -> bool {
    forward.from.0.iter().any(Zone::is_root)
}

fn append(block: &mut Block, added: Block) {
    // There is no `..`, so a new field does not compile until it is handled here.
    let Block {
        // An override has no keys, and may not name `bind` or `prometheus`.
        keys: _,
        bind: _,
        prometheus: _,
        fingerprint: _,
        directives,
        errors,
        log,
        bufsize,
        nsid,
        dns64,
        chaos,
        load_balance,
        cache,
        rewrite,
        template,
        hosts,
        kubernetes,
        detect_loops,
        forward,
        whoami,
    } = added;
    block.directives = directives;
    block.errors = block.errors.take().or(errors);
    block.bufsize = block.bufsize.or(bufsize);
    block.nsid = block.nsid.take().or(nsid);
    block.dns64 = block.dns64.take().or(dns64);
    block.chaos = block.chaos.take().or(chaos);
    block.load_balance = block.load_balance.take().or(load_balance);
    block.cache = block.cache.take().or(cache);
    block.kubernetes = block.kubernetes.take().or(kubernetes);
    block.detect_loops |= detect_loops;
    block.whoami |= whoami;
    block.log.extend(log);
    block.rewrite.extend(rewrite);
    block.template.extend(template);
    block.hosts.extend(hosts);
    block.forward.extend(forward);
}
