//! Finds the cluster's domain in a Corefile, for when no flag names it. node-cache has no such flag.

use std::net::Ipv4Addr;

use super::inputs::{Inputs, Reach};
use super::load::Load;
use super::saved::Saved;
use super::zone::IPV4_REVERSE_ZONE;
use super::{
    Cluster, Config, CorefileSource, Forward, FragmentKind, Key, Settings, Upstream,
    UpstreamOrigin, Zone,
};

/// Gives `__PILLAR__CLUSTER__DNS__` a value before the API has. Nothing is sent to it.
const UNKNOWN_CLUSTER_DNS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 53);

/// A zone, and the `forward` that takes it.
type Forwarded<'a> = (&'a Zone, &'a Forward);

/// Replaces `settings.cluster_domain` if the Corefile shows another beyond doubt: that domain has no
/// block or `forward` of its own, and one other zone is the cluster's. A doubt gets a note.
///
/// `cluster` is what the API has said, if it has yet. This sends and writes nothing, and leaves errors
/// for the real load to report.
pub(crate) fn learn_cluster_domain(settings: &mut Settings, cluster: Option<Cluster>) {
    let zones = candidates(settings, cluster).unwrap_or_default();
    let assumed = &settings.cluster_domain;
    let widest = (zones.iter()).find(|wide| zones.iter().all(|zone| wide.contains(zone.wire())));
    if let Some(domain) = widest.filter(|zone| !zone.contains(assumed.wire())) {
        settings.notes.push(format!(
            "the cluster's domain is taken to be {domain}, from the Corefile: set \
             --cluster-domain to be sure"
        ));
        settings.cluster_domain = domain.clone();
    } else if let Some(other) = zones.iter().find(|zone| !zone.is_root()) {
        settings.notes.push(format!(
            "the cluster's domain is taken to be {assumed}, though the Corefile has no block for \
             it: if it is {other} or another, set --cluster-domain"
        ));
    }
}

/// The zones that could be the cluster's. `None` if the Corefile names the assumed one.
fn candidates(settings: &Settings, cluster: Option<Cluster>) -> Option<Vec<Zone>> {
    // A broken Corefile's last good version counts. The API's other fragments do not.
    let mut saved = Saved::read(&settings.state_dir).unwrap_or_default();
    let mut cluster = cluster.unwrap_or(std::mem::take(&mut saved.cluster));
    (cluster.fragments).retain(|fragment| fragment.kind == FragmentKind::Corefile);
    if settings.corefile == CorefileSource::BuiltIn && cluster.fragments.is_empty() {
        return None;
    }
    saved.cluster = Cluster {
        fragments: cluster.fragments,
        ..Cluster::default()
    };
    let mut settings = settings.clone();
    settings.cluster_ips.extend(cluster.service_ips);
    if settings.cluster_dns.is_empty() {
        settings.cluster_dns.push(UNKNOWN_CLUSTER_DNS.into());
    }
    let inputs = Inputs::new(Reach::Files, saved.addresses.clone());
    let config = Load::new(&saved).run(&settings, &inputs, None).ok()?;
    let forwarded = forwarded_zones(&config);
    let keys = config.blocks.iter().flat_map(|block| &block.keys);
    let mut named = (keys.map(|key| &key.zone))
        .chain(forwarded.iter().map(|&(zone, _)| zone))
        .chain(zones_of_kubernetes(&config));
    if named.any(|zone| !zone.is_root() && zone.contains(settings.cluster_domain.wire())) {
        return None;
    }
    let zones = zones_of_cluster_dns(&config, &forwarded, &settings);
    Some(zones.into_iter().cloned().collect())
}

/// The zones that `kubernetes` serves or that go to cluster DNS, apart from reverse zones.
fn zones_of_cluster_dns<'a>(
    config: &'a Config,
    forwarded: &[Forwarded<'a>],
    settings: &Settings,
) -> Vec<&'a Zone> {
    let zones_where = |is_chosen: &dyn Fn(&Forward) -> bool| -> Vec<&Zone> {
        let chosen = forwarded.iter().filter(|(_, forward)| is_chosen(forward));
        chosen.map(|&(zone, _)| zone).collect()
    };
    let known = [&settings.cluster_dns[..], &settings.cluster_ips].concat();
    let mut zones = zones_where(&|forward| {
        (forward.to.iter())
            .any(|to| to.origin == UpstreamOrigin::ClusterDns || known.contains(&to.address.ip()))
    });
    if zones.is_empty()
        && let Some(cluster_dns) = cluster_dns_by_reverse_zone(forwarded)
    {
        zones = zones_where(&|forward| forward.to == cluster_dns);
    }
    zones.extend(zones_of_kubernetes(config));
    zones.retain(|zone| !zone.is_reverse());
    zones
}

fn zones_of_kubernetes(config: &Config) -> impl Iterator<Item = &Zone> {
    let directives = (config.blocks.iter()).filter_map(|block| block.kubernetes.as_ref());
    directives.flat_map(|kubernetes| &kubernetes.zones.0)
}

/// Installers send all of in-addr.arpa to cluster DNS, which shows its address.
fn cluster_dns_by_reverse_zone<'a>(forwarded: &[Forwarded<'a>]) -> Option<&'a [Upstream]> {
    let (_, reverse) = (forwarded.iter()).find(|(zone, _)| zone.wire() == IPV4_REVERSE_ZONE)?;
    // A written address that gets the root may be cluster DNS instead. Installers force TCP to
    // cluster DNS alone, which tells the two apart.
    let is_in_doubt = forwarded.iter().any(|(zone, forward)| {
        let is_written = (forward.to.iter()).any(|to| to.origin != UpstreamOrigin::ResolvConf);
        zone.is_root() && is_written && (forward.force_tcp || !reverse.force_tcp)
    });
    (!is_in_doubt && !reverse.to.is_empty()).then_some(&reverse.to)
}

/// Each zone that is within both a block's key and one of its `forward` lines.
fn forwarded_zones(config: &Config) -> Vec<Forwarded<'_>> {
    let mut zones = Vec::new();
    for block in &config.blocks {
        for forward in &block.forward {
            for from in &forward.from.0 {
                for Key { zone, .. } in &block.keys {
                    if from.contains(zone.wire()) {
                        zones.push((zone, forward));
                    } else if zone.contains(from.wire()) {
                        zones.push((from, forward));
                    }
                }
            }
        }
    }
    zones
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn inferred(corefile: &str) -> Option<String> {
        inferred_with(corefile, vec!["10.96.0.10".parse().unwrap()])
    }

    fn inferred_with(corefile: &str, cluster_dns: Vec<IpAddr>) -> Option<String> {
        let domain = learnt(corefile, cluster_dns).cluster_domain;
        (domain != Settings::default().cluster_domain).then(|| domain.to_string())
    }

    fn learnt(corefile: &str, cluster_dns: Vec<IpAddr>) -> Settings {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("Corefile");
        std::fs::write(&path, corefile).unwrap();
        let mut settings = Settings {
            corefile: CorefileSource::File(path),
            cluster_dns,
            state_dir: directory.path().into(),
            ..Settings::default()
        };
        learn_cluster_domain(&mut settings, None);
        settings
    }

    fn blocks(zones: &str, upstream: &str, other_zones: &str) -> String {
        format!("{zones} {{\nforward . {upstream}\n}}\n{other_zones} {{\nforward . 192.0.2.1\n}}\n")
    }

    #[test]
    fn only_a_corefile_that_leaves_no_doubt_changes_the_domain() {
        for (to_cluster_dns, elsewhere, expected) in [
            ("prod.k8s in-addr.arpa ip6.arpa", ".", Some("prod.k8s.")),
            ("svc.prod.k8s prod.k8s", "corp.test", Some("prod.k8s.")),
            ("prod.k8s corp.test", ".", None),
            ("corp.test", "cluster.local", None),
            ("corp.test .", "other.test", None),
            (".", "corp.test in-addr.arpa", None),
            ("cluster.local", ".", None),
            ("in-addr.arpa", ".", None),
        ] {
            for cluster_dns in ["__PILLAR__CLUSTER__DNS__", "10.96.0.10"] {
                let corefile = blocks(to_cluster_dns, cluster_dns, elsewhere);
                assert_eq!(inferred(&corefile).as_deref(), expected, "{corefile}");
            }
        }
    }

    #[test]
    fn an_unknown_address_is_cluster_dns_if_it_gets_the_whole_reverse_zone() {
        for (zones, more, expected) in [
            ("prod.k8s in-addr.arpa", "", Some("prod.k8s.")),
            ("corp.test 10.in-addr.arpa", "", None),
            ("corp.test", "", None),
            ("corp.test in-addr.arpa", "forward . 10.96.0.11", None),
            (
                "corp.test in-addr.arpa",
                "forward cluster.local 10.96.0.11",
                None,
            ),
        ] {
            let corefile = format!("{zones} {{\nforward . 10.233.0.3\n}}\n. {{\n{more}\n}}\n");
            assert_eq!(inferred(&corefile).as_deref(), expected, "{corefile}");
        }
    }

    #[test]
    fn force_tcp_tells_cluster_dns_from_a_written_upstream() {
        for (for_reverse, for_root, expected) in [
            ("force_tcp", "", Some("prod.k8s.")),
            ("force_tcp", "force_tcp", None),
            ("", "force_tcp", None),
        ] {
            let corefile = format!(
                "prod.k8s in-addr.arpa {{\nforward . 10.233.0.3 {{\n{for_reverse}\n}}\n}}\n\
                 . {{\nforward . 192.0.2.1 {{\n{for_root}\n}}\n}}\n"
            );
            assert_eq!(inferred(&corefile).as_deref(), expected, "{corefile}");
        }
    }

    #[test]
    fn the_variable_counts_before_its_address_is_known() {
        let corefile = blocks("prod.k8s", "__PILLAR__CLUSTER__DNS__", ".");
        assert_eq!(inferred_with(&corefile, Vec::new()).unwrap(), "prod.k8s.");
    }

    #[test]
    fn a_doubt_gets_a_note() {
        for (zones, has_note) in [
            ("prod.k8s old.k8s", true),
            ("prod.k8s .", true),
            (".", false),
            ("prod.k8s cluster.local", false),
        ] {
            let corefile = blocks(zones, "__PILLAR__CLUSTER__DNS__", "corp.test");
            let notes = learnt(&corefile, Vec::new()).notes.concat();
            assert_eq!(notes.contains("if it is prod.k8s. or"), has_note, "{zones}");
        }
    }

    #[test]
    fn a_kubernetes_directive_for_the_assumed_domain_leaves_no_doubt() {
        let corefile = ". {\nkubernetes cluster.local in-addr.arpa\nforward . 192.0.2.1\n}\n";
        assert_eq!(learnt(corefile, Vec::new()).notes, Vec::<String>::new());
    }

    #[test]
    fn a_directive_can_name_the_domain() {
        for line in [
            "forward prod.k8s 10.96.0.10",
            "kubernetes prod.k8s in-addr.arpa",
        ] {
            let corefile = format!(". {{\n{line}\nforward . 192.0.2.1\n}}\n");
            assert_eq!(inferred(&corefile).as_deref(), Some("prod.k8s."), "{line}");
        }
    }
}
