//! Decides which addresses are steered, and where their queries go without the daemon.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use network_interface::{NetworkInterface, NetworkInterfaceConfig};

use super::context::{Context, Facts};
use super::inputs::Reach;
use super::{Addresses, Block, Settings, Transport, UpstreamOrigin};

/// As many as the dataplane has room for.
const MAX_STEERED: usize = 8;
const IPVS_INTERFACE: &str = "kube-ipvs0";

/// Part of reading the Corefile, so that its last good version can stand in. Fragments add no address.
pub(super) fn check_count(blocks: Vec<&Block>, cx: &Context) {
    let steered: Vec<IpAddr> = steered(&blocks, cx.facts).steered().collect();
    if steers(cx.facts) && steered.len() > MAX_STEERED {
        cx.error(format!("more than {MAX_STEERED} addresses would be steered: {steered:?}").into());
    }
}

fn steers(facts: &Facts) -> bool {
    facts.settings.dataplane && facts.inputs.reach == Reach::Node
}

fn steered(blocks: &[&Block], facts: &Facts) -> Addresses {
    let settings = facts.settings;
    let mut addresses = Addresses {
        local: settings.local_ips.clone(),
        cluster_ips: facts.cluster_ips(),
        ..Addresses::default()
    };
    (addresses.cluster_ips).retain(|&ip| is_served(ip, blocks, settings));
    if steers(facts) {
        for ip in bound_elsewhere(blocks, settings) {
            if !addresses.steered().any(|known| known == ip) {
                if is_link_local(ip) {
                    addresses.local.push(ip)
                } else {
                    addresses.cluster_ips.push(ip)
                }
            }
        }
    }
    addresses
}

fn is_served(ip: IpAddr, blocks: &[&Block], settings: &Settings) -> bool {
    blocks.iter().any(|block| block.serves(ip, settings.port))
}

/// The addresses, and the host's resolvers with their ports, less any that lead to cluster DNS.
pub(super) fn decide(blocks: &[Arc<Block>], cx: &Context) -> (Addresses, Vec<SocketAddr>) {
    let (facts, settings) = (cx.facts, cx.facts.settings);
    let blocks: &[&Block] = &blocks.iter().map(Arc::as_ref).collect::<Vec<_>>();
    let mut addresses = steered(blocks, facts);
    if steers(facts)
        && !addresses
            .steered()
            .any(|ip| is_served(ip, blocks, settings))
    {
        cx.warn(
            format!(
                "no server block serves port {} of a steered address, so pods bypass the cache",
                settings.port
            )
            .into(),
        );
    }

    // The kube-dns ClusterIP comes last: a socket that asks it and a local address would get a
    // reply from the wrong source.
    let forwarded = cluster_zone_upstreams(blocks, cx);
    let candidates = [
        &settings.cluster_dns,
        &facts.cluster.service_ips,
        &forwarded,
        &addresses.cluster_ips,
    ];
    for &ip in candidates.into_iter().flatten() {
        if !ip.is_loopback() && !addresses.local.contains(&ip) && !addresses.fallback.contains(&ip)
        {
            addresses.fallback.push(ip);
        }
    }

    let endpoints = facts
        .cluster
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.port() == 53);
    addresses.endpoints = endpoints.map(SocketAddr::ip).collect();

    let cluster_dns = [
        &settings.cluster_dns,
        &facts.cluster.service_ips,
        &addresses.cluster_ips,
        &addresses.local,
    ];
    let mut resolvers = facts.resolvers_in(&settings.resolv_conf);
    resolvers.retain(|server| !cluster_dns.iter().any(|ips| ips.contains(&server.ip())));
    let reachable_from_pods =
        |server: &&SocketAddr| server.port() == 53 && !server.ip().is_loopback();
    addresses.host_resolvers = resolvers
        .iter()
        .filter(reachable_from_pods)
        .map(SocketAddr::ip)
        .collect();
    (addresses, resolvers)
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// The `bind` addresses that this host does not own, and where node-cache would have added them.
fn bound_elsewhere(blocks: &[&Block], settings: &Settings) -> Vec<IpAddr> {
    // Addresses on these are Services' or node-cache's, and not the host's own.
    let borrowing = [IPVS_INTERFACE, &settings.node_cache_interface];
    let interfaces = NetworkInterface::show().unwrap_or_default().into_iter();
    let own = interfaces.filter(|interface| !borrowing.contains(&interface.name.as_str()));
    let own: Vec<IpAddr> = own
        .flat_map(|interface| interface.addr)
        .map(|address| address.ip())
        .collect();
    let bound = blocks.iter().flat_map(|block| {
        block
            .bind
            .iter()
            .copied()
            .filter(move |&ip| block.serves(ip, settings.port))
    });
    bound
        .filter(|ip| !ip.is_loopback() && !own.contains(ip))
        .collect()
}

fn cluster_zone_upstreams(blocks: &[&Block], cx: &Context) -> Vec<IpAddr> {
    let domain = cx.facts.settings.cluster_domain.wire();
    let keys = blocks
        .iter()
        .flat_map(|block| block.keys.iter().map(move |key| (key, block)));
    let closest = keys
        .filter(|(key, _)| key.zone.contains(domain))
        .max_by_key(|(key, _)| key.zone.wire().len());
    let Some((_, block)) = closest.filter(|(_, block)| block.kubernetes.is_none()) else {
        return Vec::new();
    };
    let forward = block
        .forward
        .iter()
        .find(|forward| forward.from.contains(domain) && !forward.except.contains(domain));
    forward
        .into_iter()
        .flat_map(|forward| &forward.to)
        .filter(|upstream| {
            upstream.origin == UpstreamOrigin::Written
                && upstream.transport == Transport::Dns
                && upstream.address.port() == 53
        })
        .map(|upstream| upstream.address.ip())
        .collect()
}
