//! Builds the routing of each new configuration, reusing the blocks that did not change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use dnsebpf_common::CLUSTER_DNS_SCOPE;
use indexmap::IndexSet;

use super::admission::Admission;
use super::zone_ids::ZoneIds;
use super::{Block, Context, Routing, SharedCache, View, forward};
use crate::cache::PartitionId;
use crate::config::{self, Config, MAX_METERED_ZONES, Zone};
use crate::observe::{self, HitLabel};

/// Holds what the routings of one process have in common.
pub(crate) struct RoutingBuilder {
    cache: Arc<SharedCache>,
    admission: Arc<Admission>,
    /// What every block is given, apart from its invalidator.
    context: Context,
    zone_ids: ZoneIds,
    /// In the routing being built, how many of each block's keys get metric series of their own.
    metered_keys: HashMap<PartitionId, usize>,
    /// The port that the dataplane steers, if it is on.
    steered_port: Option<u16>,
    /// Whether pods' queries are passed on to cluster DNS, whatever the configuration says.
    pub relays: bool,
}

impl RoutingBuilder {
    /// `waiting_room` bounds the queries that wait for an upstream, in units of about 2 KiB.
    pub fn new(
        cache: Arc<SharedCache>,
        waiting_room: usize,
        steered_port: Option<u16>,
        context: Context,
    ) -> Self {
        Self {
            cache,
            admission: Arc::new(Admission::new(waiting_room)),
            context,
            zone_ids: ZoneIds::default(),
            metered_keys: HashMap::new(),
            steered_port,
            relays: false,
        }
    }

    /// Builds the routing for `config`. `running` is not disturbed, and shares its unchanged blocks.
    pub fn build(&mut self, config: &Arc<Config>, running: &Routing) -> Result<Arc<Routing>> {
        let mut routing = Routing {
            config: config.clone(),
            ..Routing::default()
        };
        self.forget_unused();
        self.zone_ids.forget_unused(running);
        let running = running.blocks.iter();
        let running = running.map(|block| (block.partition, block)).collect();
        let mut partitions = HashSet::new();
        for block in &config.blocks {
            let block = self.block(block, &mut partitions, &running)?;
            routing.blocks.push(block);
        }
        self.metered_keys = metered_keys(&routing.blocks);
        if let Some(port) = self.steered_port {
            routing.steered = self.steered_views(config, &routing.blocks, port);
        }
        routing.host = self.host_views(config, &routing.blocks);
        if let Some(port) = self.steered_port {
            let block = self.block(&config.cluster_dns_pods, &mut partitions, &running)?;
            routing.blocks.push(block.clone());
            routing.cluster_dns_pods = Arc::new(View::new(
                format!("dns://cluster-dns-pods:{port}"),
                Some(CLUSTER_DNS_SCOPE),
                [(Zone::root(), HitLabel::CLUSTER_DNS_ZONE, block)],
                1,
            ));
            if self.relays
                && let Some(relay) = config::relay_block(&config.addresses, port)
            {
                let block = self.block(&Arc::new(relay), &mut partitions, &running)?;
                let relay = self.view(format!("dns://relay:{port}"), port, None, &[&block]);
                routing.blocks.push(block);
                for (_, view) in &routing.steered {
                    view.relay.get_or_init(|| relay.clone());
                }
            }
        }
        Ok(Arc::new(routing))
    }

    /// Frees what still records the parts of routings that have been dropped. Each record is small,
    /// but keeps its whole page from going back to the system.
    pub fn forget_unused(&self) {
        self.context.shared.forget_unused();
        forward::forget_unused();
        observe::forget_unused();
    }

    /// The units of the waiting room that are in use.
    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.admission.used()
    }

    /// `partitions` holds those of the earlier blocks.
    fn block(
        &self,
        config: &Arc<config::Block>,
        partitions: &mut HashSet<PartitionId>,
        running: &HashMap<PartitionId, &Arc<Block>>,
    ) -> Result<Arc<Block>> {
        // Blocks with the same fingerprint still get a partition each.
        let mut partition = PartitionId(config.fingerprint);
        while !partitions.insert(partition) {
            partition.0 = partition.0.wrapping_add(1);
        }
        if let Some(&block) = running.get(&partition)
            && block.config == *config
        {
            return Ok(block.clone());
        }
        let block = Block::build(
            config,
            partition,
            &self.cache,
            &self.admission,
            &self.context,
        )
        .with_context(|| format!("cannot start the block for {}", zone_list(config)))?;
        Ok(Arc::new(block))
    }

    /// Addresses that are served by the same blocks get the same scope, and so share kernel entries.
    fn steered_views(
        &mut self,
        config: &Config,
        blocks: &[Arc<Block>],
        port: u16,
    ) -> Vec<(IpAddr, Arc<View>)> {
        let mut scopes: IndexSet<Vec<PartitionId>> = IndexSet::new();
        let mut views: Vec<(IpAddr, Arc<View>)> = Vec::new();
        for ip in config.addresses.steered() {
            let serving: Vec<_> = blocks
                .iter()
                .filter(|block| block.config.serves(ip, port))
                .collect();
            let partitions = serving.iter().map(|block| block.partition).collect();
            let (scope, _) = scopes.insert_full(partitions);
            let (address, scope) = (SocketAddr::new(ip, port), Some(scope as u8));
            let server = server_label(address, &serving);
            let mut earlier = views.iter().map(|(_, view)| view);
            let view = match earlier.find(|view| view.scope() == scope && view.server() == server) {
                Some(equal) => equal.clone(),
                None => self.view(server, port, scope, &serving),
            };
            views.push((ip, view));
        }
        views
    }

    /// One view for each socket that the blocks need on the host.
    fn host_views(
        &mut self,
        config: &Config,
        blocks: &[Arc<Block>],
    ) -> BTreeMap<SocketAddr, Arc<View>> {
        let mut sockets: BTreeMap<SocketAddr, Vec<&Arc<Block>>> = BTreeMap::new();
        for block in blocks {
            for address in listen_addresses(&block.config) {
                if !self.is_steered(address, config) {
                    sockets.entry(address).or_default().push(block);
                }
            }
        }
        // Both wildcard addresses of a port have the same label, and the same blocks.
        let mut by_server = HashMap::new();
        let mut view = |address: SocketAddr, serving: &[&Arc<Block>]| {
            let view = by_server.entry(server_label(address, serving));
            let make = |server: &String| self.view(server.clone(), address.port(), None, serving);
            view.or_insert_with_key(make).clone()
        };
        let sockets = sockets.into_iter();
        sockets
            .map(|(address, serving)| (address, view(address, &serving)))
            .collect()
    }

    /// Whether the dataplane takes the place of a socket at `address`.
    fn is_steered(&self, address: SocketAddr, config: &Config) -> bool {
        let ip = address.ip();
        self.steered_port == Some(address.port())
            && (ip.is_unspecified() || config.addresses.steered().any(|steered| steered == ip))
    }

    fn view(
        &mut self,
        server: String,
        port: u16,
        scope: Option<u8>,
        blocks: &[&Arc<Block>],
    ) -> Arc<View> {
        let (mut zones, mut metered) = (Vec::new(), 0);
        for &block in blocks {
            let metered_keys = self.metered_keys.get(&block.partition).unwrap_or(&0);
            for (index, key) in block.config.keys.iter().enumerate() {
                if key.port == port {
                    metered += usize::from(index < *metered_keys);
                    zones.push((key.zone.clone(), self.zone_ids.of(&key.zone), block.clone()));
                }
            }
        }
        Arc::new(View::new(server, scope, zones, metered))
    }
}

/// The configuration's first keys get series of their own, so the Corefile's come before imported ones.
fn metered_keys(blocks: &[Arc<Block>]) -> HashMap<PartitionId, usize> {
    let mut left = MAX_METERED_ZONES;
    let share = |block: &Arc<Block>| {
        let count = block.config.keys.len().min(left);
        left -= count;
        (count > 0).then_some((block.partition, count))
    };
    blocks.iter().filter_map(share).collect()
}

fn server_label(address: SocketAddr, blocks: &[&Arc<Block>]) -> String {
    if blocks.iter().all(|block| block.config.bind.is_empty()) {
        format!("dns://:{}", address.port())
    } else {
        format!("dns://{address}")
    }
}

/// Each of the block's addresses with each of its ports.
fn listen_addresses(block: &config::Block) -> BTreeSet<SocketAddr> {
    let mut addresses = BTreeSet::new();
    for &ip in block.listen_ips() {
        addresses.extend(block.keys.iter().map(|key| SocketAddr::new(ip, key.port)));
    }
    addresses
}

fn zone_list(block: &config::Block) -> config::Zones {
    config::Zones(block.keys.iter().map(|key| key.zone.clone()).collect())
}
