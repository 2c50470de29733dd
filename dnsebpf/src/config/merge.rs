//! Adds fragments to the Corefile's blocks. A fragment applies whole, or not at all.

use std::net::IpAddr;
use std::sync::Arc;

use super::context::Context;
use super::report::Source;
use super::servers::{self, Server};
use super::{Block, HostTable, Hosts, Zone, Zones, directives, kube_dns, syntax, values};

/// As k3s serves NodeHosts.
const HOSTS_TTL: u32 = 60;

pub(super) struct Merger {
    /// The Corefile's own blocks come first.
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

    /// Hosts lines answer in every block, so that it does not matter which zone a name is in.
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
        (self.stub_domains).extend(added.map(|server| server.block.clone()));
    }

    pub fn add_servers(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut added = servers::parse(source, cx);
        // A fragment may not name `prometheus`, but its queries belong in the totals.
        let counted = self.own().any(|block| block.prometheus);
        added
            .iter_mut()
            .for_each(|server| server.block.prometheus = counted);
        self.add_blocks(added, cx);
    }

    /// Server blocks and hosts lines are told apart by whether the first word is an address.
    pub fn add_import(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut lines = source
            .text
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default());
        let has_block = lines.clone().any(|line| line.contains('{'));
        let first_word = lines.find_map(|line| line.split_whitespace().next());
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
            if let Some(name) = table.disagreement(&earlier.table) {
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

    /// An override is written for a CoreDNS whose one root block also serves the cluster and
    /// reverse zones, so it goes to their blocks too. Its `forward` never takes their names.
    pub fn add_override(&mut self, source: &Arc<Source>, cx: &Context) {
        let nodes = syntax::directives(source, cx);
        let cluster_domain = &cx.facts.settings.cluster_domain;
        let is_target = |zone: &Zone| {
            zone.is_root()
                || zone == cluster_domain
                || ["in-addr.arpa.", "ip6.arpa."].contains(&zone.to_string().as_str())
        };
        let mut changed = Vec::new();
        for (index, original) in self
            .own()
            .enumerate()
            .filter(|(_, block)| block.keys.iter().any(|key| is_target(&key.zone)))
        {
            let mut block = Block {
                forward: Vec::new(),
                ..original.clone()
            };
            directives::apply(&mut block, &nodes, cx);
            let added = std::mem::replace(&mut block.forward, original.forward.clone());
            if block.keys.iter().any(|key| key.zone.is_root()) {
                let catch_all = block
                    .forward
                    .iter()
                    .position(|forward| forward.from.0.iter().any(Zone::is_root));
                let place = catch_all.unwrap_or(block.forward.len());
                block.forward.splice(place..place, added);
            }
            changed.push((index, block));
        }
        if let Some(first) = nodes.first().filter(|_| changed.is_empty()) {
            cx.error(
                first
                    .name
                    .problem("the Corefile has no block for the root zone to override"),
            );
        }
        if !cx.has_errors() {
            changed
                .into_iter()
                .for_each(|(index, block)| self.servers[index].block = block);
        }
    }

    fn own(&self) -> impl Iterator<Item = &Block> {
        self.servers[..self.own_count]
            .iter()
            .map(|server| &server.block)
    }

    /// Added blocks answer wherever the Corefile's own do, and nowhere else.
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

    /// As a block's `bind`. None if the Corefile does not serve the port.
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
        Some(addresses).filter(|addresses| !addresses.is_empty())
    }
}
