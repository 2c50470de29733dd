//! Builds the routing of each new configuration, and carries over what did not change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use dnsebpf_common::CLUSTER_DNS_SCOPE;

use super::admission::Admission;
use super::{Block, Context, HitLabel, Route, Routing, SharedCache, View, now_ns};
use crate::cache::{PartitionId, Retention, Slot};
use crate::config::{self, Config, Zone};

pub struct Resolver {
    cache: Arc<SharedCache>,
    admission: Arc<Admission>,
    /// What every block is given, apart from its invalidator.
    context: Context,
    /// Kernel entries outlive reloads, so a zone keeps its ID.
    zone_ids: HashMap<Zone, u32>,
    /// The port that the dataplane steers, if it is on.
    steered_port: Option<u16>,
    current: Arc<Routing>,
}

impl Resolver {
    /// `waiting_room` is in units of about 2 KiB.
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
            current: Arc::default(),
        }
    }

    pub fn routing(&self) -> &Arc<Routing> {
        &self.current
    }

    /// Builds what `config` needs, and disturbs nothing that is running.
    pub fn prepare(&mut self, config: &Arc<Config>) -> Result<Arc<Routing>> {
        let mut blocks = Vec::new();
        for block in &config.blocks {
            self.add_block(&mut blocks, block)?;
        }
        let mut routing = Routing {
            config: config.clone(),
            ..Routing::default()
        };
        if let Some(port) = self.steered_port {
            routing.steered = self.steered_views(config, &blocks, port);
        }
        routing.host = self.host_views(config, &blocks);
        if let Some(port) = self.steered_port {
            let block = self.add_block(&mut blocks, &config.cluster_dns_pods)?;
            let zones = [(Zone::root(), HitLabel::CLUSTER_DNS_ZONE, block)];
            let view = View::new(
                format!("dns://cluster-dns-pods:{port}"),
                Some(CLUSTER_DNS_SCOPE),
                zones,
            );
            routing.cluster_dns_pods = Arc::new(view);
        }
        routing.blocks = blocks;
        Ok(Arc::new(routing))
    }

    /// Makes `routing` current, and drops from both tiers each answer that it would not give.
    pub fn commit(&mut self, routing: Arc<Routing>) {
        let old = std::mem::replace(&mut self.current, routing);
        let new = &*self.current;
        old.views().for_each(|view| view.retire());
        self.cache.disown_flights();

        let before: BTreeMap<_, _> = old
            .blocks
            .iter()
            .map(|block| (block.partition, &block.config))
            .collect();
        let after: BTreeMap<_, _> = new
            .blocks
            .iter()
            .map(|block| (block.partition, &block.config))
            .collect();
        let edited: BTreeSet<_> = after
            .keys()
            .filter(|id| before.get(id) != after.get(id))
            .collect();
        let same_blocks = edited.is_empty() && before.len() == after.len();
        let retention =
            |block: &config::Block| Retention::from(&block.cache.clone().unwrap_or_default());

        let mut store = self.cache.store();
        store.set_partitions(
            &after
                .iter()
                .map(|(&id, block)| (id, retention(block)))
                .collect(),
        );
        store.retain(|id, slot| {
            let name = slot.question.name();
            let origin = |blocks: &BTreeMap<_, &Arc<config::Block>>| {
                Some(blocks.get(&id)?.origin(name.as_wire()))
            };
            withdraw_if_rerouted(new, id, slot);
            (same_blocks || slot.entry.aliases.is_empty())
                && (!edited.contains(&id) || origin(&before) == origin(&after))
        });
    }

    /// Whether any block has `prefetch`.
    pub fn prefetches(&self) -> bool {
        let mut caches = self
            .current
            .blocks
            .iter()
            .filter_map(|block| block.config.cache.as_ref());
        caches.any(|cache| cache.prefetch.is_some())
    }

    /// Starts the prefetches that are due. Call it a few times a second.
    pub fn prefetch(&self) {
        let due = self.cache.store().due_for_prefetch(now_ns());
        self.current.prefetch(due);
    }

    fn add_block(
        &self,
        blocks: &mut Vec<Arc<Block>>,
        config: &Arc<config::Block>,
    ) -> Result<Arc<Block>> {
        // Blocks that mean the same at different addresses still get a cache each.
        let mut partition = PartitionId(config.fingerprint);
        while blocks.iter().any(|block| block.partition == partition) {
            partition.0 = partition.0.wrapping_add(1);
        }
        let mut running = self.current.blocks.iter();
        let block =
            match running.find(|block| block.partition == partition && block.config == *config) {
                Some(unchanged) => unchanged.clone(),
                None => Block::build(
                    config,
                    partition,
                    &self.cache,
                    &self.admission,
                    &self.context,
                )
                .with_context(|| format!("cannot start the block for {}", zone_list(config)))?
                .into(),
            };
        blocks.push(block.clone());
        Ok(block)
    }

    fn steered_views(
        &mut self,
        config: &Config,
        blocks: &[Arc<Block>],
        port: u16,
    ) -> Vec<(IpAddr, Arc<View>)> {
        let mut scopes: Vec<Vec<PartitionId>> = Vec::new();
        let mut views = Vec::new();
        for ip in config.addresses.steered() {
            let serving: Vec<_> = blocks
                .iter()
                .filter(|block| block.config.serves(ip, port))
                .collect();
            let members: Vec<_> = serving.iter().map(|block| block.partition).collect();
            let scope = scopes
                .iter()
                .position(|known| *known == members)
                .unwrap_or_else(|| {
                    scopes.push(members);
                    scopes.len() - 1
                });
            views.push((
                ip,
                self.view(SocketAddr::new(ip, port), Some(scope as u8), &serving),
            ));
        }
        views
    }

    fn host_views(
        &mut self,
        config: &Config,
        blocks: &[Arc<Block>],
    ) -> BTreeMap<SocketAddr, Arc<View>> {
        let wildcards = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let mut sockets: BTreeMap<SocketAddr, Vec<&Arc<Block>>> = BTreeMap::new();
        for block in blocks {
            let bind = &block.config.bind;
            let ports: BTreeSet<u16> = block.config.keys.iter().map(|key| key.port).collect();
            for &ip in if bind.is_empty() {
                &wildcards[..]
            } else {
                bind
            } {
                let is_ours =
                    ip.is_unspecified() || config.addresses.steered().any(|ours| ours == ip);
                for &port in ports
                    .iter()
                    .filter(|&&port| !(is_ours && Some(port) == self.steered_port))
                {
                    sockets
                        .entry(SocketAddr::new(ip, port))
                        .or_default()
                        .push(block);
                }
            }
        }
        let views = sockets.into_iter();
        views
            .map(|(address, serving)| (address, self.view(address, None, &serving)))
            .collect()
    }

    fn view(
        &mut self,
        address: SocketAddr,
        scope: Option<u8>,
        blocks: &[&Arc<Block>],
    ) -> Arc<View> {
        let server = match blocks.iter().all(|block| block.config.bind.is_empty()) {
            true => format!("dns://:{}", address.port()),
            false => format!("dns://{address}"),
        };
        let mut zones = Vec::new();
        for &block in blocks {
            for key in block
                .config
                .keys
                .iter()
                .filter(|key| key.port == address.port())
            {
                zones.push((key.zone.clone(), self.zone_id(&key.zone), block.clone()));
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

/// Another block may now answer the name in a scope, as when a stub domain is added.
fn withdraw_if_rerouted(routing: &Routing, partition: PartitionId, slot: &mut Slot) {
    if slot.entry.is_in_kernel() {
        let query = slot.question.to_query();
        let is_ours = |route: &Route| route.block.partition == partition;
        slot.withdraw(|scope| {
            let view = routing.view_of_scope(scope);
            !view
                .and_then(|view| view.route(&query))
                .is_some_and(is_ours)
        });
    }
}

fn zone_list(block: &config::Block) -> config::Zones {
    config::Zones(block.keys.iter().map(|key| key.zone.clone()).collect())
}
