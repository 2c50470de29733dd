//! What the configuration would do with an observed query.

use crate::config::{self, UpstreamOrigin};
use crate::dataplane::Asker;
use crate::resolve::Routing;
use crate::wire::Query;

pub(super) fn block_of<'a>(
    routing: &'a Routing,
    asker: &Asker,
    query: &Query,
) -> Option<&'a config::Block> {
    let route = routing.steered_view(asker.asked, false)?.route(query)?;
    Some(&route.block.config)
}

pub(super) fn origin(block: Option<&config::Block>, query: &Query) -> u64 {
    block.map_or(0, |block| block.origin(query.name().as_wire()))
}

pub(super) fn cache_of<'a>(block: &'a config::Block, query: &Query) -> Option<&'a config::Cache> {
    let cache = block.cache.as_ref();
    cache.filter(|cache| cache.zones.contains(query.name().as_wire()))
}

pub(super) fn asks_cluster_dns(block: &config::Block, query: &Query, routing: &Routing) -> bool {
    let (name, addresses) = (query.name().as_wire(), &routing.config.addresses);
    let takes = |it: &&config::Forward| it.takes(name);
    let mut upstreams = block
        .forward
        .iter()
        .find(takes)
        .into_iter()
        .flat_map(|it| &it.to);
    upstreams.any(|upstream| {
        upstream.origin == UpstreamOrigin::ClusterDns
            || addresses.fallback.contains(&upstream.address.ip())
    })
}
