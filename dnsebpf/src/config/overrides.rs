//! Overrides: fragments of directives, for blocks that the Corefile already has.
//!
//! They are written for a CoreDNS whose root block also serves the cluster's zone and the reverse
//! zones, so they go to the blocks of all those zones. Only the root's block gets their `forward`,
//! so that cluster names never leave the cluster.

use std::sync::Arc;

use super::context::Context;
use super::report::Source;
use super::servers::{self, Server, Servers};
use super::zone::{IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE};
use super::{Block, Forward, Key, Zone, Zones, directives, memory, syntax};

pub(super) struct Overrides {
    targets: Vec<Target>,
}

/// A block that overrides go to.
struct Target {
    /// Where it is among the servers.
    position: usize,
    zones: Zones,
    has_root: bool,
    /// The `forward` lines that go after those of later overrides, last first.
    last_forwards: Vec<Forward>,
}

impl Overrides {
    pub fn new(servers: &mut [Server], cluster_domain: &Zone) -> Self {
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
            })
        };
        let mut targets: Vec<_> = servers.iter().enumerate().filter_map(target).collect();
        for target in &mut targets {
            target.hold_back_catch_all(&mut servers[target.position].block.forward);
        }
        Self { targets }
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
            directives::apply(&mut added, &target.zones, &nodes, cx);
            if !target.has_root {
                added.forward.clear();
            }
            let bytes = memory::of_directives(&added, block, servers.placements[target.position]);
            cx.charge(&first.name.span, bytes);
            added
        };
        let additions: Vec<Block> = self.targets.iter().map(read).collect();
        if !cx.has_errors() {
            for (target, mut added) in self.targets.iter_mut().zip(additions) {
                target.hold_back_catch_all(&mut added.forward);
                append(&mut servers.list[target.position].block, added);
            }
        }
    }

    pub fn finish(self, servers: &mut [Server]) {
        for target in self.targets {
            let block = &mut servers[target.position].block;
            block.forward.extend(target.last_forwards.into_iter().rev());
        }
    }
}

impl Target {
    /// The first `forward` that matches applies, so an override's must come before any for every
    /// name. This moves such a line, and all that follow it, out of `forwards`.
    fn hold_back_catch_all(&mut self, forwards: &mut Vec<Forward>) {
        if let Some(position) = forwards.iter().position(is_catch_all) {
            self.last_forwards.extend(forwards.drain(position..).rev());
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
