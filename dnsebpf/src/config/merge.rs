//! Adds fragments to the Corefile's blocks. A fragment applies whole, or not at all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::context::Context;
use super::destinations::Destinations;
use super::facts::Facts;
use super::hosts::{HostFragments, NumberedEntries};
use super::overrides::Overrides;
use super::provenance::Provenance;
use super::servers::{self, Server, Servers};
use super::source::Source;
use super::{
    Block, HostTable, Hosts, Key, UpstreamOrigin, Zone, Zones, force_tcp, kube_dns, values,
};

/// The TTL of entries from hosts fragments. It is the one that k3s gives to NodeHosts.
pub(super) const HOSTS_TTL: u32 = 60;

/// Each fragment takes time for its own size, however much came before it.
pub(super) struct Merger {
    /// The Corefile's own blocks, and then those from fragments.
    servers: Servers,
    /// The addresses that the Corefile serves on each port, in the form of [`Block::bind`].
    addresses: HashMap<u16, Vec<IpAddr>>,
    /// Whether the Corefile names `prometheus`.
    is_counted: bool,
    /// The port that pods ask.
    port: u16,
    destinations: Destinations,
    overrides: Overrides,
    hosts: HostFragments,
    numbered_hosts: Vec<(Arc<String>, NumberedEntries)>,
    /// The positions of the blocks that came from `stubDomains`.
    stub_domains: Vec<usize>,
}

impl Merger {
    pub fn new(servers: Servers, facts: &Facts) -> Self {
        Self {
            addresses: addresses_by_port(&servers.list),
            is_counted: servers.list.iter().any(|server| server.block.prometheus),
            overrides: Overrides::new(&servers.list, &facts.settings.cluster_domain),
            port: facts.settings.port,
            destinations: Destinations::new(facts),
            hosts: HostFragments::default(),
            numbered_hosts: Vec::new(),
            stub_domains: Vec::new(),
            servers,
        }
    }

    /// Returns the finished blocks, and tells `provenance` of them. Each gets the hosts fragments, so
    /// that an entry is answered whichever zone its name is in.
    pub fn finish(mut self, provenance: &mut Provenance) -> Vec<Arc<Block>> {
        let hosts = (!self.hosts.is_empty()).then(|| Hosts {
            source: "hosts fragments".into(),
            table: HostTable::of_fragments(self.hosts),
            zones: Zones::all(),
            ttl: HOSTS_TTL,
            reverse: true,
            fallthrough: Zones::all(),
            fallthrough_unsupported: false,
        });
        let mut servers = self.servers.list;
        self.overrides.settle(&mut servers);
        provenance.hosts_fragments = self.numbered_hosts;
        provenance.outlines.reserve_exact(servers.len());
        let finish = |mut server: Server| {
            let extension = server.outline.take_extension();
            server.outline.shrink();
            (provenance.outlines).push((server.span.place(), server.outline));
            let mut block = server.block;
            if let Some(hosts) = &hosts {
                block.hosts.push(hosts.clone());
                block.note_directive("hosts");
            }
            match extension {
                Some(extension) => extension.finish(block),
                None => block.finish(),
            }
        };
        let mut blocks: Vec<_> = servers.into_iter().map(finish).collect();
        blocks.shrink_to_fit();
        blocks
    }

    pub fn stub_domains(&self) -> impl Iterator<Item = &Block> {
        let positions = self.stub_domains.iter();
        positions.map(|&position| &self.servers.list[position].block)
    }

    pub fn add_stub_domains(&mut self, source: &Arc<Source>, cx: &Context) {
        let known = self.servers.list.len();
        self.add_blocks(kube_dns::stub_domains(source, cx), cx);
        self.stub_domains.extend(known..self.servers.list.len());
    }

    pub fn add_servers(&mut self, source: &Arc<Source>, cx: &Context) {
        let mut added = servers::parse(source, cx);
        // A fragment may not name `prometheus`, but its queries belong in the totals.
        for server in &mut added {
            server.block.prometheus = self.is_counted;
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
        let added = self.hosts.add(source, cx);
        (self.numbered_hosts).extend(added.map(|entries| (source.name.clone(), entries)));
    }

    pub fn add_override(&mut self, source: &Arc<Source>, cx: &Context) {
        self.overrides.add(source, &mut self.servers, cx);
    }

    /// Whether every name in `zones` goes to cluster DNS, as far as the fragments so far have it.
    pub fn sends_to_cluster_dns(&mut self, zones: &Zones) -> bool {
        self.overrides.settle(&mut self.servers.list);
        zones.0.iter().all(|zone| {
            let positions = self.servers.serving(&self.key(zone));
            let mut blocks = positions.iter().map(|&it| &self.servers.list[it].block);
            !positions.is_empty()
                && blocks.all(|block| self.destinations.is_cluster_dns_throughout(block, zone))
        })
    }

    /// Keeps these zones going to cluster DNS, in a copy of the block that sends them there. So
    /// they keep the rank of their own server blocks: no override applies to them, no wider zone takes
    /// them, and a later block for one of them conflicts.
    pub fn reserve_for_cluster_dns(&mut self, zones: &[Zone], cx: &Context) {
        self.overrides.settle(&mut self.servers.list);
        let mut by_block: BTreeMap<usize, BTreeSet<Key>> = BTreeMap::new();
        for key in zones.iter().map(|zone| self.key(zone)) {
            for position in self.servers.serving(&key) {
                if !self.servers.list[position].block.keys.contains(&key) {
                    by_block.entry(position).or_default().insert(key.clone());
                }
            }
        }
        for (position, keys) in by_block {
            let Some(copy) = self.servers.branch(position, keys, cx) else {
                continue;
            };
            let Server { block, outline, .. } = &mut self.servers.list[copy];
            // A zone that CoreDNS forwards to itself loops there on any name that it does not rewrite.
            block.detect_loops = false;
            block.directives.retain(|&name| name != "loop");
            outline.remove_loop();
            // These zones have blocks of their own because the host's resolvers do not have their answers.
            for forward in &mut block.forward {
                (forward.fallback).retain(|backup| backup.origin != UpstreamOrigin::ResolvConf);
            }
            outline.remove_resolv_conf_backups();
        }
    }

    /// Keeps all later overrides from the names that go to cluster DNS. Returns the zones of those
    /// names' blocks, or `None` if no other block is left to override.
    pub fn spare_cluster_dns(&mut self, cx: &Context) -> Option<Vec<Zone>> {
        let (servers, destinations) = (&mut self.servers, &self.destinations);
        let spared = self.overrides.spare_cluster_dns(servers, destinations, cx);
        self.overrides.has_targets().then_some(spared)
    }

    /// Call this after the overrides that cluster DNS has too.
    pub fn prevent_second_rewrites(&mut self, cx: &Context) {
        let (servers, destinations) = (&mut self.servers.list, &self.destinations);
        self.overrides
            .prevent_second_rewrites(servers, destinations, cx);
    }

    /// Call this after the last fragment. Returns whether any of the zone's names is forwarded.
    pub fn force_tcp(&mut self, zone: &Zone) -> bool {
        self.overrides.settle(&mut self.servers.list);
        let key = self.key(zone);
        force_tcp::apply(&mut self.servers, &key)
    }

    fn key(&self, zone: &Zone) -> Key {
        let (zone, port) = (zone.clone(), self.port);
        Key { zone, port }
    }

    /// Adds a fragment's blocks. They are bound to the addresses that the Corefile's own blocks
    /// serve on the same port, so a fragment never opens a listener.
    fn add_blocks(&mut self, mut added: Vec<Server>, cx: &Context) {
        for Server { block, span, .. } in &mut added {
            let Some(port) = block.keys.first().map(|key| key.port) else {
                continue;
            };
            match self.addresses.get(&port) {
                Some(bind) if block.keys.iter().all(|key| key.port == port) => block.bind = bind.clone(),
                _ => cx.error(span.problem("an imported fragment cannot open listeners: use one port that the Corefile serves")),
            }
        }
        // The kube-dns ConfigMap may arrive twice, mounted and from the API.
        added.retain(|new| !self.servers.contains(&new.block));
        self.servers.add(added, cx);
    }
}

fn addresses_by_port(servers: &[Server]) -> HashMap<u16, Vec<IpAddr>> {
    let mut by_port: HashMap<u16, Vec<IpAddr>> = HashMap::new();
    for Server { block, .. } in servers {
        for key in &block.keys {
            let addresses = by_port.entry(key.port).or_default();
            addresses.extend(block.listen_ips());
            addresses.sort();
            addresses.dedup();
        }
    }
    for addresses in by_port.values_mut() {
        if addresses.iter().any(IpAddr::is_unspecified) {
            addresses.clear();
        }
    }
    by_port
}
