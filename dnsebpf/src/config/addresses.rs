//! Decides which addresses are steered, and where their queries go without the daemon.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use network_interface::{NetworkInterface, NetworkInterfaceConfig};

use super::context::Context;
use super::facts::Facts;
use super::inputs::Reach;
use super::{Addresses, Block, Settings, Transport, UpstreamOrigin};

/// The dataplane has room for this many steered addresses.
pub(super) const MAX_STEERED: usize = 8;
const IPVS_INTERFACE: &str = "kube-ipvs0";

/// Reports a Corefile that would steer too many addresses. This is checked while the Corefile is
/// read, so that its last good version can be used instead. Fragments cannot add addresses.
pub(super) fn check_count(blocks: Vec<&Block>, cx: &Context) {
    let steered: Vec<IpAddr> = steered(&blocks, cx.facts).steered().collect();
    if steers(cx.facts) && steered.len() > MAX_STEERED {
        cx.error(format!("more than {MAX_STEERED} addresses would be steered: {steered:?}").into());
    }
}

fn steers(facts: &Facts) -> bool {
    facts.settings.dataplane && facts.inputs.reach == Reach::Node
}

/// The local addresses and ClusterIPs to steer. The other fields are left empty.
fn steered(blocks: &[&Block], facts: &Facts) -> Addresses {
    let settings = facts.settings;
    let mut cluster_ips = facts.cluster_ips();
    cluster_ips.retain(|&ip| is_served(ip, blocks, settings));
    let mut addresses = Addresses {
        local: settings.local_ips.clone(),
        cluster_ips,
        ..Addresses::default()
    };
    if !steers(facts) {
        return addresses;
    }
    for ip in bound_but_not_owned(blocks, settings) {
        if addresses.steered().any(|known| known == ip) {
            continue;
        }
        // One too many is enough for `check_count` to refuse.
        if addresses.steered().count() > MAX_STEERED {
            break;
        }
        if is_link_local(ip) {
            addresses.local.push(ip);
        } else {
            addresses.cluster_ips.push(ip);
        }
    }
    addresses
}

fn is_served(ip: IpAddr, blocks: &[&Block], settings: &Settings) -> bool {
    blocks.iter().any(|block| block.serves(ip, settings.port))
}

/// Returns the addresses, and the host's resolvers with their ports. Resolvers that are cluster DNS
/// or this cache are left out, because cluster DNS's own queries are sent to that list.
pub(super) fn decide(blocks: &[Arc<Block>], cx: &Context) -> (Addresses, Vec<SocketAddr>) {
    let (facts, settings) = (cx.facts, cx.facts.settings);
    let blocks: &[&Block] = &blocks.iter().map(Arc::as_ref).collect::<Vec<_>>();
    let mut addresses = steered(blocks, facts);
    let is_any_served = addresses
        .steered()
        .any(|ip| is_served(ip, blocks, settings));
    if steers(facts) && !is_any_served {
        cx.warn(
            format!(
                "no server block serves port {} of a steered address, so pods bypass the cache",
                settings.port
            )
            .into(),
        );
    }

    // A steered ClusterIP is the last choice for the fallback. If one socket asks both it and a
    // local address, the two flows look alike, and a reply can get the wrong source address.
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

/// The `bind` addresses that this host does not own. node-cache would add them to its dummy
/// interface, so we steer them.
fn bound_but_not_owned(blocks: &[&Block], settings: &Settings) -> Vec<IpAddr> {
    // These interfaces hold Services' and node-cache's addresses, which are not the host's own.
    let dummy_interfaces = [IPVS_INTERFACE, &settings.node_cache_interface];
    let mut owned = Vec::new();
    for interface in NetworkInterface::show().unwrap_or_default() {
        if !dummy_interfaces.contains(&interface.name.as_str()) {
            owned.extend(interface.addr.iter().map(|address| address.ip()));
        }
    }
    let mut bound = Vec::new();
    let has_port = |block: &&&Block| block.keys.iter().any(|key| key.port == settings.port);
    for block in blocks.iter().filter(has_port) {
        for &ip in &block.bind {
            if !ip.is_loopback() && !owned.contains(&ip) {
                bound.push(ip);
            }
        }
    }
    bound
}

/// The plain DNS servers that the Corefile names for the cluster's zone. They can serve as the
/// fallback when neither a flag nor the API says where cluster DNS is.
fn cluster_zone_upstreams(blocks: &[&Block], cx: &Context) -> Vec<IpAddr> {
    let domain = cx.facts.settings.cluster_domain.wire();
    let keys = blocks
        .iter()
        .flat_map(|block| block.keys.iter().map(move |key| (key, block)));
    let closest = keys
        .filter(|(key, _)| key.zone.contains(domain))
        .max_by_key(|(key, _)| key.zone.wire().len());
    let Some((_, block)) = closest else {
        return Vec::new();
    };
    if block.kubernetes.is_some() {
        return Vec::new();
    }
    let forward = block.forward.iter().find(|forward| forward.takes(domain));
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
