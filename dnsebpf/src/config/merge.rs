//! Adds fragments to the Corefile's blocks. A fragment applies whole, or not at all.

use std::net::IpAddr;
use std::sync::Arc;

use super::context::Context;
use super::report::Source;
use super::servers::{self, Server};
use super::syntax::Node;
use super::zone::{IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE};
use super::{
    Block, Forward, HostTable, Hosts, Key, Zone, Zones, directives, kube_dns, syntax, values,
};

/// The TTL of entries from hosts fragments. It is the one that k3s gives to NodeHosts.
const HOSTS_TTL: u32 = 60;

pub(super) struct Merger {
    /// The first `own_count` are the Corefile's own blocks, and the rest come from fragments.
    servers: Vec<Server>,
    own_count: usize,
    hosts: Vec<Hosts>,
    /// Copies of the blocks that came from `stubDomains`.
    pub stub_domains: Vec<Block>,
}

impl Merger {
    pub fn new(servers: Vec<Server>) -> Self {
        Self {
            own_count: servers.len(),
            servers,
            hosts: Vec::new(),
            stub_domains: Vec::new(),
        }
    }

    /// Returns the finished blocks. Each gets all the hosts fragments, so that an entry is answered
    /// whichever zone its name is in.
    pub fn finish(self) -> Vec<Arc<Block>> {
        let finish = |Server { mut block, .. }| {
            if !self.hosts.is_empty() {
                block.hosts.extend_from_slice(&self.hosts);
                block.note_directive("hosts");
            }
            Arc::new(block.with_fingerprint())
        };
        self.servers.into_iter().map(finish).collect()
    }

    pub fn add_stub_domains(&mut self, source: &Arc<Source>, cx: &Context) {
        let known = self.servers.len();
        self.add_blocks(kube_dns::stub_domains(source, cx), cx);
        let added = self.servers[known..].iter();
        self.stub_domains
            .extend(added.map(|server| server.block.clone()));
    }

    pub fn add_servers(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut added = servers::parse(source, cx);
        // A fragment may not name `prometheus`, but its queries belong in the totals.
        let counted = self.own().any(|block| block.prometheus);
        for server in &mut added {
            server.block.prometheus = counted;
        }
        self.add_blocks(added, cx);
    }

    /// Adds an import as hosts lines if its first word is an address, and otherwise as server
    /// blocks.
    pub fn add_import(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut lines = source.text.lines().map(values::without_comment);
        let has_block = lines.clone().any(|line| line.contains('{'));
        let first_word = lines.find_map(|line| line.split_whitespace().next());
        // A mistyped address still counts, so that the error speaks of hosts lines.
        let is_address = |word: &str| {
            values::ip(word).is_ok()
                || (!has_block && word.starts_with(|c: char| c.is_ascii_digit()))
        };
        if first_word.is_some_and(is_address) {
            self.add_hosts(source, cx)
        } else {
            self.add_servers(source, cx)
        }
    }

    pub fn add_hosts(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut table = HostTable::default();
        table.add_text(source, |problem| cx.error(problem));
        for earlier in &self.hosts {
            if let Some(name) = table.conflicting_name(&earlier.table) {
                cx.error(
                    format!(
                        "{}: {name} already has other addresses in {}",
                        source.name, earlier.source
                    )
                    .into(),
                );
            }
        }
        if !cx.has_errors() && table.entry_count() > 0 {
            self.hosts.push(Hosts {
                source: source.name.clone(),
                table: table.into(),
                zones: Zones::all(),
                ttl: HOSTS_TTL,
                reverse: true,
                fallthrough: Zones::all(),
            });
        }
    }

    /// Applies an override's directives. They are written for a CoreDNS whose root block also serves
    /// the cluster's zone and the reverse zones, so they go to the blocks of all those zones. Only the
    /// root's block gets their `forward`, so that cluster names never leave the cluster.
    pub fn add_override(&mut self, source: &Arc<Source>, cx: &Context) {
        let nodes = syntax::directives(source, cx);
        let is_target = |Key { zone, .. }: &Key| {
            zone.is_root()
                || *zone == cx.facts.settings.cluster_domain
                || [IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE].contains(&zone.wire())
        };
        let mut changed = Vec::new();
        for (index, original) in self.own().enumerate() {
            if original.keys.iter().any(is_target) {
                changed.push((index, overridden(original, &nodes, cx)));
            }
        }
        if changed.is_empty()
            && let Some(first) = nodes.first()
        {
            cx.error(
                first
                    .name
                    .problem("the Corefile has no block for the root zone to override"),
            );
        }
        if !cx.has_errors() {
            for (index, block) in changed {
                self.servers[index].block = block;
            }
        }
    }

    /// The Corefile's own blocks.
    fn own(&self) -> impl Iterator<Item = &Block> {
        self.servers[..self.own_count]
            .iter()
            .map(|server| &server.block)
    }

    /// Adds a fragment's blocks. They are bound to the addresses that the Corefile's own blocks
    /// serve on the same port, so a fragment never opens a listener.
    fn add_blocks(&mut self, mut added: Vec<Server>, cx: &Context) {
        for Server { block, span } in &mut added {
            let Some(port) = block.keys.first().map(|key| key.port) else {
                continue;
            };
            match self.addresses_on(port) {
                Some(bind) if block.keys.iter().all(|key| key.port == port) => block.bind = bind,
                _ => cx.error(span.problem("an imported fragment cannot open listeners: use one port that the Corefile serves")),
            }
        }
        // The kube-dns ConfigMap may arrive twice, mounted and from the API.
        added.retain(|new| !self.servers.iter().any(|known| known.block == new.block));
        servers::check_overlaps(&self.servers, &added, cx);
        if !cx.has_errors() {
            self.servers.extend(added);
        }
    }

    /// The addresses that the Corefile serves on `port`, in the form of [`Block::bind`]. Returns
    /// `None` if it does not serve that port.
    fn addresses_on(&self, port: u16) -> Option<Vec<IpAddr>> {
        let mut addresses = Vec::new();
        for block in self
            .own()
            .filter(|block| block.keys.iter().any(|key| key.port == port))
        {
            if block.bind.is_empty() {
                return Some(Vec::new());
            }
            addresses.extend(&block.bind);
        }
        addresses.sort();
        addresses.dedup();
        if addresses.is_empty() {
            None
        } else {
            Some(addresses)
        }
    }
}

/// A copy of `original` with an override's directives applied.
fn overridden(original: &Block, nodes: &[Node], cx: &Context) -> Block {
    let mut block = original.clone();
    directives::apply(&mut block, nodes, cx);
    let added = block.forward.split_off(original.forward.len());
    if block.keys.iter().any(|key| key.zone.is_root()) {
        // The first `forward` that matches applies, so these must come before one for every name.
        let is_catch_all = |forward: &Forward| forward.from.0.iter().any(Zone::is_root);
        let catch_all = block.forward.iter().position(is_catch_all);
        let position = catch_all.unwrap_or(block.forward.len());
        block.forward.splice(position..position, added);
    }
    block
}
