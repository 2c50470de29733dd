//! Finds out which of cluster DNS's addresses the fallback can use. A Service's address works only
//! where a service proxy translates packets. A socket load balancer does not.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::kernel;
use crate::clock::next_tick;
use crate::config::{Addresses, Zone};
use crate::dataplane::leftovers::Rules;
use crate::dataplane::{Balanced, Dataplane};
use crate::own_socket::connect_udp;
use crate::resolve::Probe;
use crate::runtime::Instance;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How often an unchanged choice is tested again: a Service, and a pod that stands in for it.
const SERVICE_RETEST: Duration = Duration::from_secs(60);
const ENDPOINT_RETEST: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 2;
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(300);
/// How many of cluster DNS's pods are tried.
const MAX_ENDPOINTS: usize = 3;

/// Has the fallback use one of cluster DNS's pods for as long as its Service is silent.
pub(super) async fn keep_testing(
    instance: Arc<Instance>,
    dataplane: Arc<Dataplane>,
    leftovers: watch::Receiver<Rules>,
) {
    let domain = &instance.settings.cluster_domain;
    // Each node starts at another pod, so that they do not all pick the same one.
    let first_endpoint = rand::random::<u16>().into();
    let mut tested = Candidates::default();
    let mut retest_at = Instant::now();
    loop {
        sleep_until(next_tick(CHECK_INTERVAL)).await;
        let candidates = Candidates::of(&instance.routing().config.addresses, &dataplane);
        if candidates == tested && Instant::now() < retest_at {
            continue;
        }
        let mut endpoints = Vec::new();
        let mut pause = SERVICE_RETEST;
        for ipv6 in [false, true] {
            match test(&candidates, ipv6, first_endpoint, domain).await {
                Finding::UseService => continue,
                Finding::UseEndpoint(endpoint) => endpoints.push(endpoint),
                // The daemon may be cut off, and then pods need the stand-in most.
                Finding::NothingReplies => {
                    let chosen = dataplane.fallback().endpoints();
                    endpoints.extend(chosen.into_iter().filter(|ip| ip.is_ipv6() == ipv6));
                }
            }
            pause = ENDPOINT_RETEST;
        }
        (tested, retest_at) = (candidates, Instant::now() + pause);
        if endpoints == dataplane.fallback().endpoints() {
            continue;
        }
        for endpoint in &endpoints {
            info!(
                "packets to cluster DNS's Service get no reply, so the fallback is its pod {endpoint}"
            );
        }
        dataplane.fallback().set_endpoints(endpoints);
        if let Err(error) = kernel::steer(&instance, &instance.routing(), &leftovers.borrow()) {
            warn!("cannot change the fallback: {error:#}");
        }
    }
}

/// The endpoints that this node would choose. In a family that has none at port 53, all count.
pub(super) fn known_endpoints(addresses: &Addresses, dataplane: &Dataplane) -> Vec<SocketAddr> {
    let mut known = dataplane.endpoints().addresses();
    known.retain(|other| !(addresses.endpoints.iter()).any(|ip| ip.is_ipv6() == other.is_ipv6()));
    known.extend(
        addresses
            .endpoints
            .iter()
            .map(|&ip| SocketAddr::new(ip, 53)),
    );
    known.sort();
    known
}

#[derive(Default, PartialEq)]
struct Candidates {
    local: Vec<IpAddr>,
    /// This is empty under a socket load balancer, which would make a test of them succeed.
    services: Vec<IpAddr>,
    endpoints: Vec<SocketAddr>,
}

impl Candidates {
    fn of(addresses: &Addresses, dataplane: &Dataplane) -> Self {
        let mut services = addresses.fallback.clone();
        if (dataplane.endpoints().balanced()).includes(Balanced::PODS_UDP) {
            services.clear();
        }
        Self {
            local: addresses.local.clone(),
            services,
            endpoints: known_endpoints(addresses, dataplane),
        }
    }
}

enum Finding {
    UseService,
    UseEndpoint(IpAddr),
    NothingReplies,
}

async fn test(candidates: &Candidates, ipv6: bool, first: usize, domain: &Zone) -> Finding {
    let in_family = |ip: &IpAddr| ip.is_ipv6() == ipv6;
    let mut endpoints = candidates.endpoints.clone();
    endpoints.retain(|endpoint| in_family(&endpoint.ip()));
    if endpoints.is_empty() || !candidates.local.iter().any(in_family) {
        return Finding::UseService;
    }
    let service = candidates.services.iter().copied().find(in_family);
    if let Some(service) = service
        && replies(SocketAddr::new(service, 53), domain).await
    {
        return Finding::UseService;
    }
    let first = first % endpoints.len();
    endpoints.rotate_left(first);
    for endpoint in endpoints.into_iter().take(MAX_ENDPOINTS) {
        if replies(endpoint, domain).await {
            return Finding::UseEndpoint(endpoint.ip());
        }
    }
    Finding::NothingReplies
}

/// This uses a socket of its own, since the address is no upstream and must not be counted as one.
async fn replies(server: SocketAddr, domain: &Zone) -> bool {
    let mut query = Vec::new();
    Probe::question(domain).write(rand::random(), None, &mut query);
    let exchange = async || {
        let socket = connect_udp(server)?;
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket)?;
        socket.send(&query).await?;
        socket.recv(&mut [0; 512]).await
    };
    for _ in 0..ATTEMPTS {
        if let Ok(Ok(_)) = timeout(ATTEMPT_TIMEOUT, exchange()).await {
            return true;
        }
    }
    false
}
