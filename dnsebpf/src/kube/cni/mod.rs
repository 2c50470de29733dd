//! Recognises the CNIs that have policies of their own.

mod objects;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) use self::objects::{Agent, PodMarks, on_node};

/// Those that the first release knew. [`Plugin`] has them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cni {
    Calico,
    Cilium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Plugin {
    Antrea,
    /// The VPC CNI's network policy agent. The CNI alone enforces nothing.
    Aws,
    Calico,
    Cilium,
    Ovn,
}

/// Each plugin that was found, with what shows it, as in `interface cilium_host`.
pub(crate) type Evidence = BTreeMap<Plugin, String>;

impl Plugin {
    pub(crate) fn cni(self) -> Option<Cni> {
        match self {
            Self::Calico => Some(Cni::Calico),
            Self::Cilium => Some(Cni::Cilium),
            Self::Antrea | Self::Aws | Self::Ovn => None,
        }
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Antrea => "Antrea",
            Self::Aws => "AWS's policy agent",
            Self::Calico => "Calico",
            Self::Cilium => "Cilium",
            Self::Ovn => "OVN-Kubernetes",
        })
    }
}

impl fmt::Display for Cni {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Calico => Plugin::Calico.fmt(f),
            Self::Cilium => Plugin::Cilium.fmt(f),
        }
    }
}

/// Goes by this node's interfaces alone.
pub fn detect() -> Option<Cni> {
    on_interfaces().into_keys().find_map(Plugin::cni)
}

pub(crate) fn on_interfaces() -> Evidence {
    let mut evidence = Evidence::new();
    let Ok(interfaces) = nix::net::if_::if_nameindex() else {
        return evidence;
    };
    for name in interfaces.iter().filter_map(|i| i.name().to_str().ok()) {
        if let Some(plugin) = maker_of(name) {
            evidence
                .entry(plugin)
                .or_insert(format!("interface {name}"));
        }
    }
    evidence
}

pub(crate) fn maker_of(interface: &str) -> Option<Plugin> {
    let is_hash = |text: &str| text.len() == 11 && text.bytes().all(|b| b.is_ascii_hexdigit());
    if interface.starts_with("cilium_") {
        Some(Plugin::Cilium)
    } else if interface.ends_with(".calico")
        || interface.ends_with(".cali")
        || interface.strip_prefix("cali").is_some_and(is_hash)
    {
        Some(Plugin::Calico)
    } else if interface.starts_with("antrea-") {
        Some(Plugin::Antrea)
    } else if interface.starts_with("ovn-k8s-") {
        Some(Plugin::Ovn)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_name_their_cni() {
        assert_eq!(maker_of("cilium_host"), Some(Plugin::Cilium));
        assert_eq!(maker_of("cali12d4a061371"), Some(Plugin::Calico));
        assert_eq!(maker_of("vxlan.calico"), Some(Plugin::Calico));
        assert_eq!(maker_of("antrea-gw0"), Some(Plugin::Antrea));
        assert_eq!(maker_of("ovn-k8s-mp0"), Some(Plugin::Ovn));
        assert_eq!(maker_of("calibration0"), None);
        assert_eq!(maker_of("lxcbr0"), None);
    }
}
