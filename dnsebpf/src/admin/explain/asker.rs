//! Which server the pod asks, with which search list, and whether its queries reach us.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::pod::Pod;
use super::resolv_conf::ResolvConf;
use crate::admin::protocol::explain::{Answerer, Asker, ExplainRequest};
use crate::config::{Addresses, Settings, read_text};
use crate::dataplane::Mode;
use crate::kube::{Reason, Ruling};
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
            pod.notes
                .extend(fallback_notes(instance, addresses, server));
        }
        pod.notes.extend(set_aside_note(instance));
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
fn fallback_notes(instance: &Instance, addresses: &Addresses, server: IpAddr) -> Vec<String> {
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
fn set_aside_note(instance: &Instance) -> Option<String> {
    let sources = instance.sources.lock();
    let mut broken = sources.iter().filter(|source| source.error.is_some());
    let named = broken.by_ref().take(MAX_SOURCES_NAMED);
    let named = Vec::from_iter(named.map(|source| source.name.as_str())).join(", ");
    let more = broken.next().map_or("", |_| " and more");
    let note = format!("Set aside, so that any last good version applies: {named}{more}.");
    (!named.is_empty()).then_some(note)
}
