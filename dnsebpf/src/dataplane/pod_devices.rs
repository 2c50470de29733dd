//! The table by which the programs find a pod's device from its address.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Result;
use aya::maps::MapData;
use dnsebpf_common::Address;

use super::programs::LoadedObject;
use super::tracked::InterfaceStatus;

pub(super) struct PodDevices {
    kernel: aya::maps::HashMap<MapData, [u64; 2], u32>,
    /// A copy of `kernel`, which can be read with no system call.
    listed: HashMap<IpAddr, u32>,
}

impl PodDevices {
    pub fn new(object: &mut LoadedObject) -> Result<Self> {
        Ok(Self {
            kernel: object.take_map("POD_DEVICES")?.try_into()?,
            listed: HashMap::new(),
        })
    }

    /// Packets for an address that is not listed are left to the CNI, so a failure here is harmless.
    pub fn replace<'a>(&mut self, interfaces: impl Iterator<Item = &'a InterfaceStatus>) {
        let wanted = sole_owners(interfaces);
        self.listed.retain(|&ip, index| {
            let stays = wanted.get(&ip) == Some(index);
            if !stays {
                let _ = self.kernel.remove(&Address::from(ip).0);
            }
            stays
        });
        for (ip, index) in wanted {
            if !self.listed.contains_key(&ip)
                && self.kernel.insert(Address::from(ip).0, index, 0).is_ok()
            {
                self.listed.insert(ip, index);
            }
        }
    }
}

/// A pod can give itself any addresses. So only its first few count, and none that another has too.
fn sole_owners<'a>(interfaces: impl Iterator<Item = &'a InterfaceStatus>) -> HashMap<IpAddr, u32> {
    const ADDRESSES_PER_POD: usize = 4;
    let mut owners = HashMap::new();
    for pod in interfaces.filter(|interface| interface.is_pod) {
        for &ip in pod.addresses.iter().take(ADDRESSES_PER_POD) {
            let owner = owners.entry(ip).or_insert(Some(pod.index));
            *owner = owner.filter(|&index| index == pod.index);
        }
    }
    let sole = owners.into_iter();
    sole.filter_map(|(ip, owner)| Some((ip, owner?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_two_pods_have_belongs_to_neither() {
        let ip = |last| IpAddr::from([10, 244, 0, last]);
        let pod = |index, addresses| InterfaceStatus {
            index,
            is_pod: true,
            addresses,
            ..InterfaceStatus::default()
        };
        let pods = [pod(7, vec![ip(1)]), pod(8, vec![ip(2), ip(1)])];
        assert_eq!(sole_owners(pods.iter()), HashMap::from([(ip(2), 8)]));
    }
}
