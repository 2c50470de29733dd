//! The `--pod` and `--namespace` of the tools that filter by client.

use std::net::IpAddr;

use anyhow::{Result, bail};

use crate::client::ClientId;
use crate::observe::Directory;
use crate::observe::directory::Identity;

#[derive(Clone)]
pub struct ClientFilter {
    pod: Option<String>,
    /// `pod`, if it is an address. That needs no directory to know it.
    address: Option<IpAddr>,
    namespace: Option<String>,
}

impl ClientFilter {
    pub fn new(pod: Option<String>, namespace: Option<String>) -> Self {
        Self {
            address: pod.as_deref().and_then(|pod| pod.parse().ok()),
            pod,
            namespace,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pod.is_none() && self.namespace.is_none()
    }

    pub fn admits(&self, client: ClientId) -> bool {
        let source = match client {
            ClientId::Address(address) => Some(address),
            _ => None,
        };
        self.is_empty() || self.matches(Directory::current().get(client).map(|it| &**it), source)
    }

    pub fn matches(&self, identity: Option<&Identity>, source: Option<IpAddr>) -> bool {
        let is_pod = |text: &String| {
            identity.is_some_and(|it| it.is_called(text))
                || source.is_some() && source == self.address
        };
        let namespace = identity.and_then(|it| Some(it.pod.as_ref()?.namespace()));
        self.pod.as_ref().is_none_or(is_pod)
            && (self.namespace.is_none() || self.namespace.as_deref() == namespace)
    }

    /// Whether it can match a client that the node has now.
    pub fn is_present(&self) -> bool {
        let directory = Directory::current();
        let mut known = directory.clients();
        self.matches(None, self.address) || known.any(|(_, it)| self.matches(Some(it), None))
    }

    pub fn ensure_present(&self) -> Result<()> {
        match (&self.pod, &self.namespace) {
            _ if self.is_present() => Ok(()),
            (Some(pod), _) => bail!(
                "this node has no pod or interface called `{pod}`: `dnsebpf status` lists them"
            ),
            (None, namespace) => bail!(
                "this node has no pod in the namespace `{}`: `dnsebpf status` lists its pods",
                namespace.as_deref().unwrap_or_default()
            ),
        }
    }
}
