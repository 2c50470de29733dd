//! Starts the dataplane, and tells it what to steer.

use std::sync::Arc;

use anyhow::Result;
use dnsebpf_common::{Key, Reply};

use super::budget::Budget;
use crate::cache::Projection;
use crate::config::Settings;
use crate::dataplane::leftovers::Rules;
use crate::dataplane::{
    AddressKind, Dataplane, HEARTBEAT_INTERVAL, KernelCache, Options, SteeredAddress, Steering,
};
use crate::resolve::Routing;

/// `None` under `--dataplane off`.
pub(super) fn start(
    settings: &Settings,
    budget: &Budget,
    cluster_dns_may_loop: bool,
) -> Result<Option<Arc<Dataplane>>> {
    if !settings.dataplane {
        return Ok(None);
    }
    let dataplane = Arc::new(Dataplane::start(Options {
        pin_dir: settings.pin_dir.clone(),
        port: settings.port,
        cache_bytes: budget.kernel_cache_bytes,
        flows: budget.flows,
        include: settings.include_interfaces.clone(),
        exclude: settings.exclude_interfaces.clone(),
        xdp: settings.xdp.clone(),
        hook_delay: settings.hook_delay,
        cluster_dns_may_loop,
        debug: settings.bpf_debug,
    })?);
    tokio::spawn(beat(dataplane.clone()));
    Ok(Some(dataplane))
}

/// It shares its thread with the queries, so it stops whenever they do.
async fn beat(dataplane: Arc<Dataplane>) {
    loop {
        dataplane.heartbeat();
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

pub(super) fn steering(routing: &Routing, leftovers: &Rules) -> Steering {
    let addresses = &routing.config.addresses;
    let steered = routing.steered.iter().filter_map(|(ip, view)| {
        let is_local = addresses.local.contains(ip);
        let mut fallbacks = addresses.fallback.iter().copied();
        Some(SteeredAddress {
            ip: *ip,
            kind: if is_local {
                AddressKind::Local
            } else {
                AddressKind::ClusterIp
            },
            scope: view.scope()?,
            fallback: fallbacks.find(|fallback| is_local && fallback.is_ipv4() == ip.is_ipv4()),
        })
    });
    let mut steering = Steering {
        addresses: steered.collect(),
        host_resolvers: addresses.host_resolvers.clone(),
    };
    let cluster_dns = [&addresses.fallback[..], &addresses.endpoints].concat();
    for ip in leftovers.work_around(&mut steering, &cluster_dns) {
        tracing::warn!(
            "{ip} has no fallback, since node-cache's rules cover every known address of cluster \
             DNS; delete them, or name another Service with -upstreamsvc or --cluster-dns"
        );
    }
    steering
}

impl Projection for KernelCache {
    fn publish(&self, key: &Key, reply: &Reply) -> bool {
        KernelCache::publish(self, key, reply)
    }

    fn withdraw(&self, key: &Key) {
        KernelCache::withdraw(self, key);
    }

    fn hits(&self, key: &Key) -> Option<u32> {
        KernelCache::hits(self, key)
    }
}
