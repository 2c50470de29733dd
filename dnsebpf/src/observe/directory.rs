//! Maps clients to the names that an operator knows them by, and back.
//!
//! The directory is an immutable snapshot, which is replaced when pods or interfaces change. So
//! naming a client takes one hash look-up, with no lock and no allocation.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, Guard};

use crate::client::ClientId;
use crate::dataplane::InterfaceStatus;

static CURRENT: LazyLock<ArcSwap<Directory>> = LazyLock::new(ArcSwap::default);

/// `namespace/name`. A clone shares the text, and keeps it after the pod has gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PodName(Arc<str>);

impl PodName {
    pub fn new(full_name: &str) -> Self {
        Self(full_name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

/// What is known of one client. A pod that is not hooked has no interface here.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub pod: Option<PodName>,
    pub interface: Option<String>,
    pub addresses: Vec<IpAddr>,
}

impl Identity {
    /// The pod's name, or failing that its address or interface.
    pub fn label(&self) -> Option<String> {
        let pod = self.pod.as_ref().map(|pod| pod.as_str().to_owned());
        pod.or_else(|| self.addresses.first().map(IpAddr::to_string))
            .or_else(|| self.interface.clone())
    }

    /// Whether `text` is the pod's name, with or without its namespace, its interface or an address.
    pub fn is_called(&self, text: &str) -> bool {
        (self.pod.as_ref()).is_some_and(|pod| pod.as_str() == text || pod.name() == text)
            || self.interface.as_deref() == Some(text)
            || text.parse().is_ok_and(|ip| self.addresses.contains(&ip))
    }
}

#[derive(Default)]
pub(crate) struct Directory(HashMap<ClientId, Arc<Identity>>);

impl Directory {
    /// The snapshot in force. Do not hold it across an `await`.
    #[inline]
    pub fn current() -> Guard<Arc<Self>> {
        CURRENT.load()
    }

    /// Replaces the snapshot. Of several pods that list an address, the last is taken to have it.
    pub fn update<'a>(
        interfaces: Vec<InterfaceStatus>,
        pods: impl IntoIterator<Item = (&'a str, &'a [IpAddr])>,
    ) {
        CURRENT.store(Arc::new(Self::current().successor(interfaces, pods)));
    }

    pub(super) fn successor<'a>(
        &self,
        interfaces: Vec<InterfaceStatus>,
        pods: impl IntoIterator<Item = (&'a str, &'a [IpAddr])>,
    ) -> Self {
        let mut next = Self::default();
        for (name, addresses) in pods {
            let identity = Identity {
                pod: Some(PodName::new(name)),
                interface: None,
                addresses: addresses.to_vec(),
            };
            next.add(None, identity);
        }
        let identify = |interface: InterfaceStatus| {
            let id = ClientId::Interface(interface.index);
            let mut addresses = interface.addresses.iter();
            let listed = addresses.find_map(|&address| next.pod(ClientId::Address(address)));
            let identity = Identity {
                // A Pod can leave the API while its containers still run.
                pod: listed.or_else(|| self.pod(id)).cloned(),
                interface: Some(interface.name),
                addresses: interface.addresses,
            };
            (id, identity)
        };
        for (id, identity) in Vec::from_iter(interfaces.into_iter().map(identify)) {
            next.add(Some(id), identity);
        }
        next
    }

    fn add(&mut self, interface: Option<ClientId>, identity: Identity) {
        let identity = Arc::new(identity);
        let addresses = identity.addresses.iter().copied().map(ClientId::Address);
        (self.0).extend(addresses.chain(interface).map(|id| (id, identity.clone())));
    }

    #[inline]
    pub fn get(&self, client: ClientId) -> Option<&Arc<Identity>> {
        self.0.get(&client)
    }

    /// `None` for the host, and for a pod whose Pod does not list its address yet.
    #[inline]
    pub fn pod(&self, client: ClientId) -> Option<&PodName> {
        self.get(client)?.pod.as_ref()
    }

    /// Each pod comes once for its interface, and once for each address.
    pub fn clients(&self) -> impl Iterator<Item = (ClientId, &Arc<Identity>)> {
        self.0.iter().map(|(id, identity)| (*id, identity))
    }

    /// The pod's name, or failing that its address or interface.
    pub fn label(&self, client: ClientId) -> String {
        let label = self.get(client).and_then(|known| known.label());
        label.unwrap_or_else(|| match client {
            ClientId::Interface(index) => format!("interface {index}"),
            ClientId::Address(address) => address.to_string(),
            ClientId::Daemon => "dnsebpf".to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: [IpAddr; 1] = [IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 7))];

    fn veth(index: u32) -> Vec<InterfaceStatus> {
        vec![InterfaceStatus {
            index,
            name: format!("veth{index}"),
            addresses: WEB.to_vec(),
            ..InterfaceStatus::default()
        }]
    }

    #[test]
    fn a_pod_is_found_by_any_of_its_names_and_labelled_by_the_best() {
        let unnamed = Directory::default().successor(veth(7), []);
        assert_eq!(unnamed.label(ClientId::Interface(7)), "10.0.0.7");
        let directory = unnamed.successor(veth(7), [("shop/web", &WEB[..])]);
        let known = directory.get(ClientId::Interface(7)).unwrap();
        for text in ["shop/web", "web", "veth7", "10.0.0.7"] {
            assert!(known.is_called(text), "{text}");
        }
        assert!(!known.is_called("other/web"));
        assert_eq!(directory.label(ClientId::Address(WEB[0])), "shop/web");
        let pod = directory.pod(ClientId::Interface(7)).unwrap();
        assert_eq!((pod.namespace(), pod.name()), ("shop", "web"));
    }

    #[test]
    fn a_name_lasts_as_long_as_its_interface_and_does_not_pass_on_with_the_address() {
        let named = Directory::default().successor(veth(7), [("shop/web", &WEB[..])]);
        let deleted = named.successor(veth(7), []);
        assert_eq!(deleted.label(ClientId::Interface(7)), "shop/web");
        let replaced = deleted.successor(veth(8), []);
        assert_eq!(replaced.pod(ClientId::Interface(8)), None);
        assert_eq!(replaced.get(ClientId::Interface(7)), None);
    }
}
