//! What is served when no Corefile is given.

use std::net::SocketAddr;
use std::sync::Arc;

use super::facts::Facts;
use super::source::Source;
use super::{
    Addresses, Block, Cache, Endpoint, Errors, Forward, Key, Policy, Upstream, UpstreamChoice,
    UpstreamOrigin, Zone, Zones,
};

pub(super) const NAME: &str = "built-in Corefile";

pub(super) fn corefile(facts: &Facts) -> Arc<Source> {
    let settings = facts.settings;
    let local_ip = if settings.dataplane {
        settings.local_ips.first().copied()
    } else {
        None
    };
    let health = settings.health_address.unwrap_or(Endpoint {
        ip: local_ip,
        port: 8080,
    });
    let metrics = settings
        .metrics_address
        .unwrap_or(settings.prometheus_endpoint);
    let outside = match settings.upstream {
        UpstreamChoice::Cluster if facts.custom_upstreams.is_empty() => {
            "__PILLAR__CLUSTER__DNS__ {\n fallback __PILLAR__UPSTREAM__SERVERS__\n }"
        }
        _ => "__PILLAR__UPSTREAM__SERVERS__ {\n policy sequential\n }",
    };
    // Endpoints from the API go stale while we cannot reach it, but kube-proxy may still have
    // current ones. So the ClusterIP is their backup upstream.
    let endpoints_may_be_stale = settings.cluster_dns.is_empty();
    let through_kube_proxy = match facts.cluster.service_ips.first() {
        Some(ip) if endpoints_may_be_stale => format!("{{\n fallback {ip}\n }}"),
        _ => String::new(),
    };
    let text = format!(
        "(common) {{
            errors
            loadbalance
            prometheus {metrics}
        }}
        (cluster) {{
            import common
            cache {{
                success 100000 30 0
                denial 100000 5 0
                prefetch 10
                serve_stale 1h outage
            }}
            forward . __PILLAR__CLUSTER__DNS__ {through_kube_proxy}
        }}
        __PILLAR__DNS__DOMAIN__ {{
            import cluster
            health {health}
        }}
        in-addr.arpa {{
            import cluster
        }}
        ip6.arpa {{
            import cluster
        }}
        . {{
            import common
            cache {{
                success 100000 30 0
                denial 100000 30 0
                prefetch 10
                serve_stale 1h outage
            }}
            loop
            # A rewrite can bring a cluster name here, and it must not leave the cluster.
            forward __PILLAR__DNS__DOMAIN__ __PILLAR__CLUSTER__DNS__
            forward . {outside}
        }}"
    );
    Source::new(NAME, &text, "")
}

/// The block that answers cluster DNS's own pods. It forwards only to the host's resolvers, since
/// forwarding to cluster DNS would be a loop.
pub(super) fn cluster_dns_pods(facts: &Facts, host_resolvers: Vec<SocketAddr>) -> Block {
    let upstream = |address| Upstream::plain(address, UpstreamOrigin::ResolvConf);
    let forward = Forward {
        except: Zones(vec![facts.settings.cluster_domain.clone()]),
        to: host_resolvers.into_iter().map(upstream).collect(),
        policy: Policy::Sequential,
        ..Forward::default()
    };
    let mut cache = Cache::default();
    for limits in [&mut cache.success, &mut cache.denial] {
        (limits.min_ttl, limits.max_ttl) = (0, 30);
    }
    Block {
        keys: vec![Key {
            zone: Zone::root(),
            port: facts.settings.port,
        }],
        directives: vec!["cache", "errors", "forward"],
        errors: Some(Errors::default()),
        cache: Some(cache),
        forward: vec![forward],
        ..Block::default()
    }
    .with_fingerprint()
}

/// The block that passes each query on to cluster DNS, and caches nothing. `None` while no address of
/// cluster DNS is known.
pub(crate) fn relay_block(addresses: &Addresses, port: u16) -> Option<Block> {
    let upstream = |&ip| Upstream::plain(SocketAddr::new(ip, 53), UpstreamOrigin::ClusterDns);
    let forward = Forward {
        to: vec![upstream(addresses.fallback.first()?)],
        fallback: addresses.endpoints.iter().map(upstream).collect(),
        ..Forward::default()
    };
    let block = Block {
        keys: vec![Key {
            zone: Zone::root(),
            port,
        }],
        directives: vec!["errors", "forward"],
        errors: Some(Errors::default()),
        forward: vec![forward],
        ..Block::default()
    };
    Some(block.with_fingerprint())
}
