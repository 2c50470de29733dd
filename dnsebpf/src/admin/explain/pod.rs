//! Finds the pod that `--pod` names, with its interface and its DNS settings.

use anyhow::{Result, bail};

use crate::admin::pods::ruling_on;
use crate::client::ClientId;
use crate::dataplane::InterfaceStatus;
use crate::kube::{PodDns, Reason, Ruling};
use crate::observe::Directory;
use crate::runtime::Instance;

/// What is known of the pod. One that was not named has the defaults.
#[derive(Default)]
pub struct Pod {
    pub label: Option<String>,
    pub namespace: Option<String>,
    pub interface: Option<InterfaceStatus>,
    pub dns: PodDns,
    pub notes: Vec<String>,
}

impl Pod {
    pub async fn find(instance: &Instance, text: &str) -> Result<Self> {
        let (interface, name) = find_interface(instance, text)?.unzip();
        let mut name = name.flatten();
        // A hostNetwork pod has no interface or address of its own, so only the API knows it.
        let wanted = name.as_deref().or(interface.is_none().then_some(text));
        let read = match (instance.pod_reader.get(), wanted) {
            (None, _) => Err("the daemon has no access to the API".to_owned()),
            (_, None) => Err("no Pod lists its address".to_owned()),
            (Some(reader), Some(wanted)) => match reader.find(wanted).await {
                Ok(found) if found.len() > 1 => bail!(ambiguous(text)),
                Ok(mut found) => found.pop().ok_or("the API has no such Pod".to_owned()),
                Err(error) => Err(format!("its Pod cannot be read: {error:#}")),
            },
        };
        let mut pod = Self::default();
        match read {
            Ok((full_name, dns)) => (name, pod.dns) = (Some(full_name), dns),
            Err(cause) if interface.is_none() => bail!("`{text}` is no pod on this node: {cause}"),
            Err(cause) => (pod.notes).push(format!("Default DNS settings are assumed: {cause}.")),
        }
        let namespace = name.as_deref().and_then(|name| name.split_once('/'));
        pod.namespace = namespace.map(|(namespace, _)| namespace.to_owned());
        pod.label = name.or(Some(text.to_owned()));
        pod.interface = interface;
        Ok(pod)
    }

    /// Whether it takes the fallback even at a local address, because it is not chosen.
    pub fn is_excluded(&self, instance: &Instance) -> bool {
        let findings = instance.findings.load();
        let finding = (self.interface.as_ref()).and_then(|it| findings.pod_with(&it.addresses));
        finding.is_some_and(|it| it.is_excluded)
    }

    /// `None` for a pod that was not named, and with the dataplane off.
    pub fn ruling(&self, instance: &Instance) -> Option<Ruling> {
        let dataplane = instance.dataplane.as_ref()?;
        let findings = instance.findings.load();
        if self.label.is_none() {
            return findings.cause_to_leave_all().cloned();
        }
        if self.dns.host_network && !dataplane.host().is_enabled() {
            return Some(Reason::NotHooked.because("--host-queries is off"));
        }
        if self.dns.host_network {
            return Some(findings.host.clone());
        }
        Some(match &self.interface {
            Some(interface) => ruling_on(interface, &findings),
            None => Reason::NotHooked.because("it has no interface on this node"),
        })
    }
}

/// The interface of the pod that `text` names, and the Pod's name if that is known.
fn find_interface(
    instance: &Instance,
    text: &str,
) -> Result<Option<(InterfaceStatus, Option<String>)>> {
    let directory = Directory::current();
    let interfaces = instance.dataplane.iter().flat_map(|it| it.interfaces());
    let mut named = interfaces.filter_map(|interface| {
        let identity = directory.get(ClientId::Interface(interface.index))?;
        let pod = identity.pod.as_ref().map(|pod| pod.as_str().to_owned());
        (interface.is_pod && identity.is_called(text)).then_some((interface, pod))
    });
    let Some(first) = named.next() else {
        return Ok(None);
    };
    if named.any(|(_, pod)| pod != first.1) {
        bail!(ambiguous(text));
    }
    Ok(Some(first))
}

fn ambiguous(text: &str) -> String {
    format!("several pods on this node are called `{text}`: give its namespace too")
}
