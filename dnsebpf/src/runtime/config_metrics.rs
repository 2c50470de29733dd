//! The metrics that describe the configuration in force.
//!
//! There can be thousands of these series. They are written straight to the page at each
//! scrape, so they take no memory in between, and a reload has nothing to update.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder};
use prometheus_client::metrics::MetricType;

use crate::config::Config;
use crate::resolve::Routing;

/// `routing` gives the routing in force in its owner.
pub(super) fn register<T: Send + Sync + 'static>(owner: Weak<T>, routing: fn(&T) -> Arc<Routing>) {
    let routing = Box::new(move || Some(routing(&*owner.upgrade()?)));
    crate::metrics::register_collector(ConfigMetrics { routing });
}

struct ConfigMetrics {
    routing: Box<dyn Fn() -> Option<Arc<Routing>> + Send + Sync>,
}

impl fmt::Debug for ConfigMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ConfigMetrics")
    }
}

impl Collector for ConfigMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(routing) = (self.routing)() else {
            return Ok(());
        };
        let (name, help) = ("coredns_plugin_enabled", "The directives of each zone.");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        encode_directives(&routing, &mut family)?;

        let counts = hosts_entry_counts(&routing.config);
        if !counts.is_empty() {
            let (name, help) = ("coredns_hosts_entries", "Entries in each hosts source.");
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (source, count) in counts {
                let labels = [("hostsfile", source)];
                family
                    .encode_family(&labels)?
                    .encode_gauge(&(count as i64))?;
            }
        }
        Ok(())
    }
}

fn encode_directives(routing: &Routing, family: &mut MetricEncoder) -> fmt::Result {
    // Views with the same `server` label have the same routes.
    let mut servers = HashSet::new();
    for view in routing.views().filter(|view| servers.insert(view.server())) {
        for route in view.metered_and_other_routes().0 {
            let zone = route.zone.to_string();
            for &name in &route.block.config.directives {
                let labels = [
                    ("name", name),
                    ("server", view.server()),
                    ("view", ""),
                    ("zone", &zone),
                ];
                family.encode_family(&labels)?.encode_gauge(&1_i64)?;
            }
        }
    }
    Ok(())
}

fn hosts_entry_counts(config: &Config) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    // Every block has the same table of fragments.
    let mut has_fragments = false;
    for hosts in config.blocks.iter().flat_map(|block| &block.hosts) {
        match hosts.table.fragments() {
            None => _ = counts.insert(hosts.source.as_str(), hosts.table.entry_count()),
            Some(_) if has_fragments => {}
            Some(fragments) => {
                counts.extend(fragments);
                has_fragments = true;
            }
        }
    }
    counts
}
