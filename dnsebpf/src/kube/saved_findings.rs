//! Keeps the findings across a restart.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::findings::{Findings, PodFinding};
use super::ruling::Reason;
use super::verdicts::{Verdict, Verdicts};
use crate::state;

/// The contents of [`state::PODS`].
#[derive(Serialize, Deserialize)]
struct Saved {
    boot: String,
    verdicts: Verdicts,
    /// The first release neither writes nor reads these.
    #[serde(default)]
    findings: Option<Findings>,
}

impl Findings {
    /// Only what [`Self::save`] writes, so that two can be compared.
    pub(super) fn lasting(&self) -> Self {
        let mut lasting = self.clone();
        lasting.pods.retain(|pod| !pod.ips.is_empty());
        (lasting.missing_rights, lasting.new_pods) = Default::default();
        lasting.wrong_node_name = None;
        lasting
    }

    pub(super) fn save(self, state_dir: &Path) -> anyhow::Result<()> {
        let saved = Saved {
            boot: boot_id(),
            verdicts: self.verdicts(),
            findings: Some(self),
        };
        state::PODS.save(state_dir, &saved)
    }

    pub(super) fn load(state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let Some(saved) = state::PODS.load::<Saved>(state_dir)? else {
            return Ok(None);
        };
        // After a reboot the same addresses belong to other pods.
        Ok(Some(match saved.findings {
            _ if saved.boot != boot_id() => Self::new(saved.verdicts.policy),
            Some(findings) => findings,
            None => Self::of_first_release(saved.verdicts),
        }))
    }

    /// It read no CNI's policies, so none counts as taken into account.
    fn of_first_release(verdicts: Verdicts) -> Self {
        let pods = verdicts.pods.into_iter().map(|pod| {
            let reason = match pod.verdict {
                Verdict::Served if verdicts.cni.is_none() => Reason::Allowed,
                Verdict::ClusterDns => Reason::ClusterDns,
                Verdict::DeniedByPolicy => Reason::Denied,
                _ => Reason::UnknownPod,
            };
            PodFinding::new(pod.name, pod.ips, reason)
        });
        Self {
            pods: pods.collect(),
            ..Self::new(verdicts.policy)
        }
    }
}

fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::verdicts::Policy;

    #[test]
    fn what_is_not_written_does_not_count_as_a_change() {
        let mut findings = Findings::new(Policy::Respected);
        findings.missing_rights.push("list and watch pods".into());
        findings.wrong_node_name = Some("host".into());
        findings.new_pods.is_incomplete = true;
        let written = serde_json::to_string(&findings).unwrap();
        let read: Findings = serde_json::from_str(&written).unwrap();
        assert_eq!(findings.lasting(), read);
    }
}
