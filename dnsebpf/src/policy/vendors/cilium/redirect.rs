//! Local redirect policies. One for cluster DNS makes a pod on the node a further server.

use crate::policy::condition::{Condition, Field};
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, DNS_PORT, Endpoint, Family, KnownLabels};
use crate::policy::facts::{ClusterDns, Labels};
use crate::policy::form::{Definition, Policy};
use crate::policy::json::{Json, Object, Read};
use crate::policy::kinds::Vendor;
use crate::policy::meter::Meter;
use crate::policy::store::{Store, each_definition};

const MAX_REDIRECTS: usize = 8;

pub struct Redirect {
    labels: Labels,
    port: Option<u16>,
}

impl Redirect {
    pub fn server<'a>(&'a self, dns: &'a ClusterDns) -> Endpoint<'a> {
        Endpoint {
            labels: KnownLabels::some(&self.labels),
            namespace_labels: KnownLabels::all(dns.namespace_labels.as_ref()),
            port: self.port,
            ..Endpoint::any_pod(Some(&dns.namespace))
        }
    }
}

pub fn redirect(object: Object) -> Read<Policy> {
    let spec = object.spec;
    let frontend = spec.get("redirectFrontend");
    let (field, matcher) = frontend.one_of("serviceMatcher addressMatcher")?;
    let from = match field {
        // It can redirect only a Service of its own namespace.
        "serviceMatcher" if !object.can_govern_dns() => Condition::Never,
        "serviceMatcher" => Field::Service.is(matcher.get("serviceName").text()?),
        _ => (matcher.get("ip").net()).map_or(Condition::Never, Condition::Net),
    };
    let ports = matcher.get("toPorts");
    let takes_dns = udp_ports(ports)?
        .iter()
        .any(|it| it.is_none_or(|it| it == DNS_PORT));
    if from == Condition::Never || (ports.is_filled() && !takes_dns) {
        return Ok(Policy::default());
    }
    spec.only("redirectFrontend redirectBackend skipRedirectFromBackend description")?;
    matcher.only("serviceName namespace ip toPorts")?;
    let backend = spec
        .get("redirectBackend")
        .only("localEndpointSelector toPorts")?;
    let selector = backend
        .get("localEndpointSelector")
        .only("matchLabels matchExpressions")?;
    Ok(Policy::defining(Definition::Redirect {
        from,
        labels: selector.get("matchLabels").labels()?,
        port: match udp_ports(backend.get("toPorts"))?[..] {
            [port] => port,
            _ => None,
        },
    }))
}

/// `None` for one that is not a number.
fn udp_ports(ports: Json) -> Read<Vec<Option<u16>>> {
    let ports = ports.each(|port| {
        let is_tcp = port.only("name port protocol")?.get("protocol").text()? == "TCP";
        Ok((!is_tcp).then_some(port.get("port").text()?.parse().ok()))
    })?;
    Ok(ports.into_iter().flatten().collect())
}

/// Those that may take cluster DNS's queries. The error is the decision for every client.
pub fn redirects(store: &dyn Store, dns: &ClusterDns) -> Result<Vec<Redirect>, Decision> {
    let service = Endpoint {
        is_backend: true,
        ..Endpoint::cluster_ip(dns)
    };
    let takes_dns = |from: &Condition| {
        let has_family = |it: &Family| {
            dns.cluster_ips.is_empty() || dns.cluster_ips.iter().any(|ip| Family::of(ip) == *it)
        };
        [Family::V4, Family::V6]
            .into_iter()
            .filter(has_family)
            .any(|family| {
                let meter = &Meter::new(usize::MAX);
                service
                    .holds(from, Context { dns, family, meter })
                    .is_possible()
            })
    };
    let (mut redirects, mut problem) = (Vec::new(), None);
    let kinds = || Vendor::Cilium.supporting_kinds();
    if let Some(why) = kinds().find_map(|kind| store.gap(kind, None)) {
        return Err(Decision::unsure(why));
    }
    each_definition(store, kinds(), |source, definition| {
        let why = match definition {
            Ok(Definition::Redirect { from, labels, port }) if takes_dns(&from) => {
                if source.namespace == dns.namespace && redirects.len() < MAX_REDIRECTS {
                    return redirects.push(Redirect { labels, port });
                }
                "it sends cluster DNS's queries to pods whose policies are not known".to_owned()
            }
            Ok(_) => return,
            Err(why) => why,
        };
        problem = Some(Decision::unsure(why).about(&source.describe()));
    });
    problem.map_or(Ok(redirects), Err)
}
