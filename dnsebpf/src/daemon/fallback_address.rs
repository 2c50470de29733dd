//! Finds out which of cluster DNS's addresses the fallback can use. A Service's address works only
//! where a service proxy translates it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::kernel;
use crate::config::{Addresses, Zone};
use crate::dataplane::Dataplane;
use crate::dataplane::leftovers::Rules;
use crate::runtime::Instance;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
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
    let mut tested = Addresses::default();
    let mut retest_at = Instant::now();
    loop {
        sleep(CHECK_INTERVAL).await;
        let addresses = instance.routing().config.addresses.clone();
        if addresses == tested && Instant::now() < retest_at {
            continue;
        }
        let mut endpoints = Vec::new();
        let mut pause = SERVICE_RETEST;
        for ipv6 in [false, true] {
            match test(&addresses, ipv6, first_endpoint, domain).await {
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
        (tested, retest_at) = (addresses, Instant::now() + pause);
        if endpoints == dataplane.fallback().endpoints() {
            continue;
        }
        for endpoint in &endpoints {
            info!("cluster DNS's Service is silent, so the fallback is its pod {endpoint}");
        }
        dataplane.fallback().set_endpoints(endpoints);
        if let Err(error) = kernel::steer(&instance, &instance.routing(), &leftovers.borrow()) {
            warn!("cannot change the fallback: {error:#}");
        }
    }
}

enum Finding {
    UseService,
    UseEndpoint(IpAddr),
    NothingReplies,
}

async fn test(addresses: &Addresses, ipv6: bool, first: usize, domain: &Zone) -> Finding {
    let in_family = |ip: &IpAddr| ip.is_ipv6() == ipv6;
    let mut endpoints: Vec<_> = addresses
        .endpoints
        .iter()
        .copied()
        .filter(in_family)
        .collect();
    if endpoints.is_empty() || !addresses.local.iter().any(in_family) {
        return Finding::UseService;
    }
    let service = addresses.fallback.iter().copied().find(in_family);
    if let Some(service) = service
        && replies(service, domain).await
    {
        return Finding::UseService;
    }
    let first = first % endpoints.len();
    endpoints.rotate_left(first);
    for endpoint in endpoints.into_iter().take(MAX_ENDPOINTS) {
        if replies(endpoint, domain).await {
            return Finding::UseEndpoint(endpoint);
        }
    }
    Finding::NothingReplies
}

/// This uses a socket of its own, since the address is no upstream and must not be counted as one.
async fn replies(server: IpAddr, domain: &Zone) -> bool {
    const HEADER_AFTER_ID: [u8; 10] = [1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    const SOA_IN: [u8; 4] = [0, 6, 0, 1];
    let id: [u8; 2] = rand::random();
    let query = [&id, &HEADER_AFTER_ID[..], domain.wire(), &SOA_IN].concat();
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let exchange = async || {
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(SocketAddr::new(server, 53)).await?;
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
