//! Compares two configurations by how they answer for the cluster's zone. Nothing here does I/O.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::config::{Config, Zone};
use crate::resolve::{Coverage, ProbeOutcome, services_zone};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The new one is no worse.
    Passed,
    /// Somewhere neither answers, as when cluster DNS is down.
    Undecided,
    /// It fails where the old one answers, for this reason.
    Failed(String),
}

/// An address that the new configuration no longer listens at is not compared: at a ClusterIP pods
/// then take the ordinary path, and any other is the Corefile's to give up.
pub(super) fn judge(new: &Coverage, old: &Coverage, domain: &Zone) -> Verdict {
    use ProbeOutcome::*;

    let mut verdict = Verdict::Passed;
    let best = old.values().min().unwrap_or(&NotServed);
    for (listener, outcome) in new {
        let before = match old.get(listener) {
            Some(before) => before,
            None if *outcome == NotServed => continue,
            None => best,
        };
        let cause = match (outcome, before) {
            (NxDomainFromResolvConf, NoError) => "it goes to the host's resolvers, which deny it",
            (NotServed, _) if before.is_answer() => "no server block takes it",
            (Failed(cause), _) if before.is_answer() => cause,
            (Failed(_), _) | (NxDomainFromResolvConf | NotServed, Failed(_)) => {
                verdict = Verdict::Undecided;
                continue;
            }
            _ => continue,
        };
        return Verdict::Failed(format!(
            "{domain} would no longer resolve at {listener}: {cause}"
        ));
    }
    verdict
}

/// Whether the outcome passes whatever it is compared with.
pub(super) fn is_beyond_doubt(outcome: &ProbeOutcome) -> bool {
    matches!(outcome, ProbeOutcome::NoError | ProbeOutcome::NxDomain)
}

/// Configurations with the same digest answer alike for the cluster's zone, so no probe is needed
/// to compare them.
pub(super) fn zone_digest(config: &Config, domain: &Zone) -> u64 {
    let services = services_zone(domain);
    let mut hasher = DefaultHasher::new();
    (&config.addresses.local, &config.addresses.cluster_ips).hash(&mut hasher);
    for block in &config.blocks {
        let mut keys = block.keys.iter();
        if keys.any(|key| key.zone.contains(services.wire())) {
            // An origin leaves out the addresses of cluster DNS.
            let origins = [domain, &services].map(|zone| block.origin(zone.wire()));
            (origins, &block.forward).hash(&mut hasher);
        }
    }
    hasher.finish()
}
