//! Maps clients to the names that an operator knows them by, and back.

use std::net::IpAddr;

use crate::client::ClientId;
use crate::kube::{PodVerdict, Verdicts};
use crate::runtime::Instance;

/// A pod that is not hooked is known by its addresses.
struct KnownClient {
    /// Its index and name.
    interface: Option<(u32, String)>,
    /// `namespace/name`
    pod: Option<String>,
    addresses: Vec<IpAddr>,
}

pub struct Directory(Vec<KnownClient>);

fn pod_with<'a>(verdicts: &'a Verdicts, addresses: &[IpAddr]) -> Option<&'a PodVerdict> {
    addresses
        .iter()
        .find_map(|&address| verdicts.pod_at(address))
}

impl Directory {
    pub fn of(instance: &Instance) -> Self {
        let interfaces = instance
            .dataplane
            .iter()
            .flat_map(|dataplane| dataplane.interfaces());
        let verdicts = instance.verdicts.borrow();
        let mut known: Vec<_> = interfaces
            .map(|interface| KnownClient {
                pod: pod_with(&verdicts, &interface.addresses).map(|pod| pod.name.clone()),
                interface: Some((interface.index, interface.name)),
                addresses: interface.addresses,
            })
            .collect();
        known.extend(verdicts.pods.iter().map(|pod| KnownClient {
            interface: None,
            pod: Some(pod.name.clone()),
            addresses: pod.ips.clone(),
        }));
        Self(known)
    }

    /// The pod's name, or failing that its address or interface.
    pub fn label(&self, client: ClientId) -> String {
        let known = self
            .0
            .iter()
            .find(|known| known.ids().any(|id| id == client));
        let label = known.and_then(|known| {
            let address = || known.addresses.first().map(IpAddr::to_string);
            let interface = || known.interface.as_ref().map(|(_, name)| name.clone());
            known.pod.clone().or_else(address).or_else(interface)
        });
        label.unwrap_or_else(|| match client {
            ClientId::Interface(index) => format!("interface {index}"),
            ClientId::Address(address) => address.to_string(),
            ClientId::Daemon => "dnsebpf".to_owned(),
        })
    }

    /// The clients that `text` names: a pod, with or without its namespace, an interface or an address.
    pub fn find(&self, text: &str) -> Vec<ClientId> {
        let address = text.parse().ok();
        let named = self.0.iter().filter(|known| {
            let pod = known.pod.as_deref();
            pod.is_some_and(|pod| pod == text || pod.rsplit('/').next() == Some(text))
                || known
                    .interface
                    .as_ref()
                    .is_some_and(|(_, name)| name == text)
                || address.is_some_and(|address| known.addresses.contains(&address))
        });
        named
            .flat_map(KnownClient::ids)
            .chain(address.map(ClientId::Address))
            .collect()
    }
}

impl KnownClient {
    fn ids(&self) -> impl Iterator<Item = ClientId> {
        let interface = self
            .interface
            .iter()
            .map(|(index, _)| ClientId::Interface(*index));
        interface.chain(self.addresses.iter().copied().map(ClientId::Address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_by_any_of_its_names_and_labelled_by_the_best() {
        let address: IpAddr = "10.0.0.7".parse().unwrap();
        let mut directory = Directory(vec![KnownClient {
            interface: Some((7, "veth7".to_owned())),
            pod: Some("shop/web".to_owned()),
            addresses: vec![address],
        }]);
        for text in ["shop/web", "web", "veth7", "10.0.0.7"] {
            assert!(
                directory.find(text).contains(&ClientId::Interface(7)),
                "{text}"
            );
        }
        assert_eq!(directory.find("other/web"), []);
        assert_eq!(directory.label(ClientId::Address(address)), "shop/web");
        directory.0[0].pod = None;
        assert_eq!(directory.label(ClientId::Interface(7)), "10.0.0.7");
    }
}
