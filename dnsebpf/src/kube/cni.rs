//! CNIs with policy objects of their own, recognised by the interfaces that they make.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cni {
    Calico,
    Cilium,
}

impl fmt::Display for Cni {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Calico => "Calico",
            Self::Cilium => "Cilium",
        })
    }
}

pub fn detect() -> Option<Cni> {
    let interfaces = nix::net::if_::if_nameindex().ok()?;
    let mut names = interfaces.iter().filter_map(|i| i.name().to_str().ok());
    names.find_map(maker_of)
}

pub(crate) fn maker_of(interface: &str) -> Option<Cni> {
    let is_hash = |text: &str| text.len() == 11 && text.bytes().all(|b| b.is_ascii_hexdigit());
    if interface.starts_with("cilium_") {
        Some(Cni::Cilium)
    } else if interface.ends_with(".calico")
        || interface.ends_with(".cali")
        || interface.strip_prefix("cali").is_some_and(is_hash)
    {
        Some(Cni::Calico)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_name_their_cni() {
        assert_eq!(maker_of("cilium_host"), Some(Cni::Cilium));
        assert_eq!(maker_of("cali12d4a061371"), Some(Cni::Calico));
        assert_eq!(maker_of("vxlan.calico"), Some(Cni::Calico));
        assert_eq!(maker_of("calibration0"), None);
        assert_eq!(maker_of("lxcbr0"), None);
    }
}
