//! Which blocks answer at which address, under one configuration.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use dnsebpf_common::{Key, Reply};

use super::{Block, Client, Request, Route, View, forward};
use crate::cache::{PartitionId, Question, Store};
use crate::config::{Config, Zone};
use crate::wire::{Name, Query, RecordType};

/// Bounds the work of one pass. What is left over is still due at the next.
const MAX_PREFETCHES_PER_PASS: usize = 512;

#[derive(Default)]
pub struct Routing {
    pub config: Arc<Config>,
    pub blocks: Vec<Arc<Block>>,
    /// Addresses that are served by the same blocks have the same scope.
    pub steered: Vec<(IpAddr, Arc<View>)>,
    /// For queries from cluster DNS's own pods.
    pub cluster_dns_pods: Arc<View>,
    /// Ordinary sockets on the host. Blocks without `bind` are at both unspecified addresses.
    pub host: BTreeMap<SocketAddr, Arc<View>>,
}

impl Routing {
    pub fn views(&self) -> impl Iterator<Item = &Arc<View>> {
        let steered = self.steered.iter().map(|(_, view)| view);
        steered
            .chain([&self.cluster_dns_pods])
            .chain(self.host.values())
    }

    pub(super) fn view_of_scope(&self, scope: u8) -> Option<&Arc<View>> {
        self.views().find(|view| view.scope() == Some(scope))
    }

    /// Where a partition's own work is counted: the first route to its block.
    fn home_of(&self, partition: PartitionId) -> Option<(&Arc<View>, &Route)> {
        let mut routes = self
            .views()
            .flat_map(|view| view.routes().iter().map(move |route| (view, route)));
        routes.find(|(_, route)| route.block.partition == partition)
    }

    /// The directives that still lack their data, each once.
    pub fn unready(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self
            .blocks
            .iter()
            .flat_map(|block| block.unready())
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Whether a pod that asked a steered address for a name in `domain` would get an answer.
    pub async fn can_answer(&self, domain: &Zone) -> bool {
        let name = Name::from_wire(domain.wire()).unwrap_or_else(|_| Name::root());
        let query = Query::new(name, RecordType::SOA);
        let mut probed = Vec::new();
        for route in self
            .steered
            .iter()
            .filter_map(|(_, view)| view.route(&query))
        {
            let block = &route.block;
            if probed.contains(&block.partition) {
                continue;
            }
            probed.push(block.partition);
            let mut forwards = block.config.forward.iter();
            let forward = forwards.find(|forward| forward.from.contains(domain.wire()));
            let answers = match forward.filter(|_| block.config.kubernetes.is_none()) {
                Some(options) => forward::reachable(options, domain, &block.context).await,
                None => block.unready().next().is_none(),
            };
            if !answers {
                return false;
            }
        }
        true
    }

    /// Takes over an earlier instance's kernel entry, wherever it still holds. False if nowhere.
    pub fn inherit(&self, key: &Key, reply: &Reply) -> bool {
        let query = Question::from_key(key).to_query();
        let mut scopes = Vec::new();
        let mut inherited = false;
        for view in self.views() {
            let Some(scope) = view.scope().filter(|scope| !scopes.contains(scope)) else {
                continue;
            };
            scopes.push(scope);
            // Other scopes are numbered afresh by each instance.
            let is_cluster_dns = |scope| scope == dnsebpf_common::CLUSTER_DNS_SCOPE;
            let request = Request::new(query.clone(), Client::DAEMON, view.clone());
            if let Some(Route { block, .. }) = request.route()
                && is_cluster_dns(scope) == is_cluster_dns(key.scope)
            {
                inherited |= block.caching.inherit(block, &request, reply);
            }
        }
        inherited
    }

    pub(super) fn prefetch(&self, due: Vec<(PartitionId, Question)>) {
        let started = due.into_iter().filter(|(partition, question)| {
            let query = question.to_query();
            let serves = |view: &&Arc<View>| {
                (view.route(&query)).is_some_and(|route| route.block.partition == *partition)
            };
            self.views().find(serves).is_some_and(|view| {
                let request = Request::new(query.clone(), Client::DAEMON, view.clone());
                (request.route())
                    .is_some_and(|route| route.block.caching.prefetch(&request, question.clone()))
            })
        });
        started.take(MAX_PREFETCHES_PER_PASS).for_each(drop);
    }

    /// Brings `coredns_cache_entries` and `coredns_cache_evictions_total` up to date.
    pub fn record_cache_stats(&self, store: &mut Store) {
        for block in &self.blocks {
            let home = self.home_of(block.partition);
            if let Some(meter) = home.and_then(|(_, route)| route.cache_meter.as_ref()) {
                meter.record(store.take_stats(block.partition));
            }
        }
    }
}
