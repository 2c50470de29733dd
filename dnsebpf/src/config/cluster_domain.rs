//! Finds the cluster's domain in a Corefile, since node-cache has no flag for it.

use super::inputs::{Inputs, Reach};
use super::load::Load;
use super::saved::Saved;
use super::{Cluster, Config, Settings, UpstreamOrigin, Zone};

/// The domain to use in place of `settings.cluster_domain`, if the Corefile shows one. It sends and
/// writes nothing, and leaves errors for the real load to report.
pub(crate) fn infer_cluster_domain(settings: &Settings) -> Option<Zone> {
    // A broken Corefile's last good version counts. The API's fragments do not.
    let saved = Saved {
        cluster: Cluster::default(),
        ..Saved::read(&settings.state_dir).unwrap_or_default()
    };
    let inputs = Inputs::new(Reach::Files, saved.addresses.clone());
    let config = Load::new(&saved).run(settings, &inputs, None).ok()?;
    zone_of_cluster_dns(&config, &settings.cluster_domain)
}

/// The one zone that goes to cluster DNS, apart from reverse zones. `None` if there are several, or
/// if `assumed` may be right: it has a block of its own, or goes to cluster DNS with the root.
fn zone_of_cluster_dns(config: &Config, assumed: &Zone) -> Option<Zone> {
    let mut zones = Vec::new();
    for block in &config.blocks {
        let mut upstreams = block.forward.iter().flat_map(|forward| &forward.to);
        let asks_cluster_dns = upstreams.any(|to| to.origin == UpstreamOrigin::ClusterDns);
        for zone in block.keys.iter().map(|key| &key.zone) {
            if zone.contains(assumed.wire()) && (asks_cluster_dns || !zone.is_root()) {
                return None;
            }
            if asks_cluster_dns && !zone.is_reverse() {
                zones.push(zone);
            }
        }
    }
    let widest = *zones.iter().min_by_key(|zone| zone.wire().len())?;
    let is_the_only_one = zones.iter().all(|zone| widest.contains(zone.wire()));
    is_the_only_one.then(|| widest.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CorefileSource;

    #[test]
    fn only_a_corefile_that_leaves_no_doubt_changes_the_domain() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("Corefile");
        let settings = Settings {
            corefile: CorefileSource::File(path.clone()),
            cluster_dns: vec!["10.96.0.10".parse().unwrap()],
            state_dir: directory.path().into(),
            ..Settings::default()
        };
        for (to_cluster_dns, elsewhere, expected) in [
            ("prod.k8s in-addr.arpa ip6.arpa", ".", Some("prod.k8s.")),
            ("svc.prod.k8s prod.k8s", "corp.test", Some("prod.k8s.")),
            ("prod.k8s corp.test", ".", None),
            ("corp.test", "cluster.local", None),
            ("corp.test .", "other.test", None),
            ("cluster.local", ".", None),
            ("in-addr.arpa", ".", None),
        ] {
            let corefile = format!(
                "{to_cluster_dns} {{\nforward . __PILLAR__CLUSTER__DNS__\n}}\n\
                 {elsewhere} {{\nforward . 192.0.2.1\n}}\n"
            );
            std::fs::write(&path, &corefile).unwrap();
            let domain = infer_cluster_domain(&settings).map(|zone| zone.to_string());
            assert_eq!(domain.as_deref(), expected, "{corefile}");
        }
    }
}
