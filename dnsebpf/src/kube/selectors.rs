//! The flags that choose which pods are served.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::config::LabelSelector;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub(crate) struct Selectors {
    /// Serve only pods whose Namespace has these labels, as in kubernetes.io/metadata.name=shop
    #[arg(long, value_name = "SELECTOR")]
    pub(super) namespace_selector: Option<LabelSelector>,
    /// Serve only pods that have these labels, as in 'app in (web,api),!legacy'
    #[arg(long, value_name = "SELECTOR")]
    pub(super) pod_selector: Option<LabelSelector>,
}

/// The selectors under which findings were made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub namespace_selector: Option<String>,
    pub pod_selector: Option<String>,
    /// Whether the labels cannot be read, so that no pod is chosen.
    #[serde(default)]
    pub is_unread: bool,
}

impl Selectors {
    pub(super) fn selection(&self) -> Selection {
        let text = |selector: &Option<LabelSelector>| selector.as_ref().map(ToString::to_string);
        Selection {
            namespace_selector: text(&self.namespace_selector),
            pod_selector: text(&self.pod_selector),
            is_unread: false,
        }
    }

    /// Refuses selectors that could not be applied, since every pod would then be served.
    pub(super) fn check(&self, has_credentials: bool, has_dataplane: bool) -> Result<()> {
        let flag = match (&self.namespace_selector, &self.pod_selector) {
            (Some(_), _) => "--namespace-selector",
            (None, Some(_)) => "--pod-selector",
            (None, None) => return Ok(()),
        };
        if !has_dataplane {
            bail!("{flag} needs the dataplane: with it off, whoever asks is answered");
        }
        if !has_credentials {
            bail!(
                "{flag} needs the Kubernetes API to read labels: pass --kubeconfig, or run in a \
                 pod that has a service account's token"
            );
        }
        Ok(())
    }
}

impl Selection {
    pub fn is_everyone(&self) -> bool {
        self.namespace_selector.is_none() && self.pod_selector.is_none()
    }

    pub(super) fn has_selectors_of(&self, other: &Self) -> bool {
        self.namespace_selector == other.namespace_selector
            && self.pod_selector == other.pod_selector
    }
}
