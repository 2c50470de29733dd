//! Builds the routing of each new configuration, reusing the blocks that did not change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use dnsebpf_common::CLUSTER_DNS_SCOPE;
use indexmap::IndexSet;

use super::admission::Admission;
use super::{Block, Context, Routing, SharedCache, View};
use crate::cache::PartitionId;
use crate::config::{self, Config, Zone};
use crate::observe::HitLabel;

const WILDCARDS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    IpAddr::V6(Ipv6Addr::UNSPECIFIED),
];

/// Holds what the routings of one process have in common.
pub(crate) struct RoutingBuilder {
    cache: Arc<SharedCache>,
    admission: Arc<Admission>,
    /// What every block is given, apart from its invalidator.
    context: Context,
    /// Kernel entries outlive reloads, so a zone keeps its ID.
    zone_ids: HashMap<Zone, u32>,
    /// The port that the dataplane steers, if it is on.
    steered_port: Option<u16>,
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
            zone_ids: HashMap::new(),
            steered_port,
        }
    }

    /// Builds the routing for `config`. `running` is not disturbed, and shares its unchanged blocks.
    pub fn build(&mut self, config: &Arc<Config>, running: &Routing) -> Result<Arc<Routing>> {
        let mut routing = Routing {
            config: config.clone(),
            ..Routing::default()
        };
        for block in &config.blocks {
            let block = self.block(block, &routing.blocks, running)?;
            routing.blocks.push(block);
        }
        if let Some(port) = self.steered_port {
            routing.steered = self.steered_views(config, &routing.blocks, port);
        }
        routing.host = self.host_views(config, &routing.blocks);
        if let Some(port) = self.steered_port {
            let block = self.block(&config.cluster_dns_pods, &routing.blocks, running)?;
            routing.blocks.push(block.clone());
            routing.cluster_dns_pods = Arc::new(View::new(
                format!("dns://cluster-dns-pods:{port}"),
                Some(CLUSTER_DNS_SCOPE),
                [(Zone::root(), HitLabel::CLUSTER_DNS_ZONE, block)],
            ));
        }
        Ok(Arc::new(routing))
    }

    /// The units of the waiting room that are in use.
    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.admission.used()
    }

    fn block(
        &self,
        config: &Arc<config::Block>,
        earlier_blocks: &[Arc<Block>],
        running: &Routing,
    ) -> Result<Arc<Block>> {
        // Blocks with the same fingerprint still get a partition each.
        let mut partition = PartitionId(config.fingerprint);
        while earlier_blocks
            .iter()
            .any(|block| block.partition == partition)
        {
            partition.0 = partition.0.wrapping_add(1);
        }
        let is_unchanged =
            |block: &&Arc<Block>| block.partition == partition && block.config == *config;
        if let Some(unchanged) = running.blocks.iter().find(is_unchanged) {
            return Ok(unchanged.clone());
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
        let mut views = Vec::new();
        for ip in config.addresses.steered() {
            let serving: Vec<_> = blocks
                .iter()
                .filter(|block| block.config.serves(ip, port))
                .collect();
            let partitions = serving.iter().map(|block| block.partition).collect();
            let (scope, _) = scopes.insert_full(partitions);
            let view = self.view(SocketAddr::new(ip, port), Some(scope as u8), &serving);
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
        let sockets = sockets.into_iter();
        sockets
            .map(|(address, serving)| (address, self.view(address, None, &serving)))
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
        address: SocketAddr,
        scope: Option<u8>,
        blocks: &[&Arc<Block>],
    ) -> Arc<View> {
        let server = if blocks.iter().all(|block| block.config.bind.is_empty()) {
            format!("dns://:{}", address.port())
        } else {
            format!("dns://{address}")
        };
        let mut zones = Vec::new();
        for &block in blocks {
            for key in &block.config.keys {
                if key.port == address.port() {
                    zones.push((key.zone.clone(), self.zone_id(&key.zone), block.clone()));
                }
            }
        }
        Arc::new(View::new(server, scope, zones))
    }

    fn zone_id(&mut self, zone: &Zone) -> u32 {
        if self.zone_ids.len() == HitLabel::CLUSTER_DNS_ZONE as usize {
            self.zone_ids.clear();
        }
        let next = self.zone_ids.len() as u32;
        *self.zone_ids.entry(zone.clone()).or_insert(next)
    }
}

/// Each of the block's addresses with each of its ports. With no `bind`, it has both wildcards.
fn listen_addresses(block: &config::Block) -> BTreeSet<SocketAddr> {
    let ips = if block.bind.is_empty() {
        &WILDCARDS[..]
    } else {
        &block.bind
    };
    let mut addresses = BTreeSet::new();
    for &ip in ips {
        addresses.extend(block.keys.iter().map(|key| SocketAddr::new(ip, key.port)));
    }
    addresses
}

fn zone_list(block: &config::Block) -> config::Zones {
    config::Zones(block.keys.iter().map(|key| key.zone.clone()).collect())
}
