//! Who asks: which pod, with which resolv.conf, and whether its queries reach us.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;

use super::resolv_conf::ResolvConf;
use crate::admin::pods::ruling_on;
use crate::admin::protocol::explain::{Answerer, Asker, ExplainRequest};
use crate::client::ClientId;
use crate::config::{Addresses, Settings, read_text};
use crate::dataplane::{InterfaceStatus, Mode};
use crate::kube::{PodDns, Reason, Ruling};
use crate::observe::Directory;
use crate::resolve::{Routing, View};
use crate::runtime::{Instance, Phase};

const DEFAULT_NAMESPACE: &str = "default";
const MAX_SOURCES_NAMED: usize = 3;

pub struct Situation {
    pub asker: Asker,
    /// The pod's own address.
    pub source: IpAddr,
    pub has_edns: bool,
    is_cluster_dns: bool,
}

/// What is known of the pod. One that was not named has the defaults.
#[derive(Default)]
struct Pod {
    label: Option<String>,
    namespace: Option<String>,
    interface: Option<InterfaceStatus>,
    dns: PodDns,
    notes: Vec<String>,
}

impl Situation {
    pub async fn of(instance: &Instance, request: &ExplainRequest) -> Result<Self> {
        let mut pod = match &request.pod {
            Some(text) => Pod::find(instance, text).await?,
            None => Pod::default(),
        };
        let namespace = pod.namespace.as_ref().or(request.namespace.as_ref());
        let namespace = namespace.map_or(DEFAULT_NAMESPACE, String::as_str);
        if pod.label.is_none() && !request.name.ends_with('.') {
            (pod.notes).push(format!(
                "This assumes the namespace {namespace} and default DNS settings: --pod names a pod."
            ));
        }
        // Our pod has `dnsPolicy: Default`, so its file is kubelet's copy of the node's.
        let read = || File::open(Settings::RESOLV_CONF).and_then(read_text);
        let of_node = spawn_blocking(read).await?.unwrap_or_default();
        let domain = &instance.settings.cluster_domain;
        let file = ResolvConf::of_pod(&pod.dns, namespace, domain, &of_node);

        let routing = instance.routing();
        let server = (request.server.or(file.nameserver)).unwrap_or_else(|| usual_server(&routing));
        let ruling = pod.ruling(instance);
        let addresses = &routing.config.addresses;
        let (answered_by, verdict) = judge(instance, &pod, server, ruling.as_ref());
        if answered_by == Answerer::Dnsebpf {
            pod.notes.extend(detours(instance, addresses, server));
        }
        pod.notes.extend(set_aside(instance));
        let own = pod.interface.iter().flat_map(|it| &it.addresses);
        let source = own.copied().find(|ip| ip.is_ipv4() == server.is_ipv4());
        Ok(Self {
            source: source.unwrap_or(Ipv4Addr::LOCALHOST.into()),
            has_edns: file.has_edns,
            is_cluster_dns: ruling.is_some_and(|it| it.reason == Reason::ClusterDns),
            asker: Asker {
                pod: pod.label,
                server,
                answered_by,
                verdict,
                search: file.search,
                ndots: file.ndots,
                notes: pod.notes,
            },
        })
    }

    /// The blocks at `server`. If there are none, those that pods usually get.
    pub fn view(&self, routing: &Routing, server: SocketAddr) -> Arc<View> {
        let is_steered = !routing.steered.is_empty();
        let at = |ip| {
            let steered = routing.steered_view(ip, self.is_cluster_dns && is_steered);
            steered.or(routing.host.get(&SocketAddr::new(ip, server.port())))
        };
        let view = at(server.ip()).or_else(|| at(usual_server(routing)));
        let view = view.or_else(|| at(Ipv4Addr::UNSPECIFIED.into()));
        let view = view.or(routing.host.values().next());
        view.cloned().unwrap_or_default()
    }
}

impl Pod {
    async fn find(instance: &Instance, text: &str) -> Result<Self> {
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
    fn is_excluded(&self, instance: &Instance) -> bool {
        let findings = instance.findings.load();
        let finding = (self.interface.as_ref()).and_then(|it| findings.pod_with(&it.addresses));
        finding.is_some_and(|it| it.is_excluded)
    }

    /// `None` for a pod that was not named, and with the dataplane off.
    fn ruling(&self, instance: &Instance) -> Option<Ruling> {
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

/// We cannot see kubelet's `clusterDNS`. It is nearly always the ClusterIP.
fn usual_server(routing: &Routing) -> IpAddr {
    let addresses = &routing.config.addresses;
    let steered = (addresses.cluster_ips.iter().chain(&addresses.local)).copied();
    let mut steered = steered.filter(|_| !routing.steered.is_empty());
    let listener = routing.host.keys().next().map(SocketAddr::ip);
    let listener = listener.filter(|ip| !ip.is_unspecified());
    (steered.next().or(listener)).unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Who answers the pod at `server`, and why.
fn judge(
    instance: &Instance,
    pod: &Pod,
    server: IpAddr,
    ruling: Option<&Ruling>,
) -> (Answerer, String) {
    let routing = instance.routing();
    let addresses = &routing.config.addresses;
    let listener = SocketAddr::new(server, instance.settings.port);
    let is_steered = instance.dataplane.is_some() && addresses.steered().any(|ip| ip == server);
    if !is_steered {
        let is_ours = instance.dataplane.is_none() || routing.host.contains_key(&listener);
        let unseen = "not served: that address is not steered".to_owned();
        return if addresses.fallback.contains(&server) || addresses.endpoints.contains(&server) {
            (Answerer::ClusterDns, unseen)
        } else if is_ours {
            (
                Answerer::Dnsebpf,
                "served by the daemon's own socket".to_owned(),
            )
        } else {
            (Answerer::OtherServer, unseen)
        };
    }
    if instance.mode() == Mode::Observe {
        let otherwise = ruling.map_or("served".to_owned(), Ruling::to_string);
        let verdict = format!("only observed; it would be {otherwise}");
        return (Answerer::ClusterDns, verdict);
    }
    match ruling {
        None => (Answerer::Dnsebpf, "taken to be served".to_owned()),
        Some(ruling) if ruling.reason.is_served() => (Answerer::Dnsebpf, ruling.to_string()),
        Some(_) if addresses.local.contains(&server) && pod.dns.host_network => {
            (Answerer::Dnsebpf, "served, as the host is".to_owned())
        }
        Some(ruling) if addresses.local.contains(&server) && !pod.is_excluded(instance) => {
            let verdict = format!("served if the CNI lets it through, being {ruling}");
            (Answerer::Dnsebpf, verdict)
        }
        Some(ruling) => (Answerer::ClusterDns, ruling.to_string()),
    }
}

/// Why a served pod's queries may take the fallback for now.
fn detours(instance: &Instance, addresses: &Addresses, server: IpAddr) -> Vec<String> {
    let impairments = (instance.dataplane.iter()).flat_map(|it| it.fallback().impairments());
    let note = |cause: &str| format!("Misses may go to cluster DNS for now, since {cause}.");
    let mut notes = Vec::from_iter(impairments.map(|(impairment, _)| note(impairment.summary())));
    let is_waiting = *instance.phase.borrow() == Phase::LocalOnly;
    if notes.is_empty() && is_waiting && addresses.cluster_ips.contains(&server) {
        notes.push(note("it has not answered the daemon yet"));
    }
    notes
}

/// The line that an operator expects to act may be in one of these, or have another number there.
fn set_aside(instance: &Instance) -> Option<String> {
    let sources = instance.sources.lock();
    let mut broken = sources.iter().filter(|source| source.error.is_some());
    let named = broken.by_ref().take(MAX_SOURCES_NAMED);
    let named = Vec::from_iter(named.map(|source| source.name.as_str())).join(", ");
    let more = broken.next().map_or("", |_| " and more");
    let note = format!("Set aside, so that any last good version applies: {named}{more}.");
    (!named.is_empty()).then_some(note)
}
