//! Starts the dataplane, and tells it what to steer.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::{JoinError, spawn_blocking};

use super::budget::Budget;
use super::{SteeringOptions, fallback_address, impairments};
use crate::clock::next_tick;
use crate::config::Settings;
use crate::dataplane::leftovers::Rules;
use crate::dataplane::{
    AddressKind, Dataplane, HEARTBEAT_INTERVAL, Mode, Options, SteeredAddress, Steering,
};
use crate::essential;
use crate::resolve::Routing;
use crate::runtime::Instance;

/// `None` under `--dataplane off`.
pub(super) fn start(
    settings: &Settings,
    steering: &SteeringOptions,
    budget: &Budget,
    cluster_dns_may_loop: bool,
) -> Result<Option<Arc<Dataplane>>> {
    if !settings.dataplane {
        return Ok(None);
    }
    let options = Options {
        pin_dir: settings.pin_dir.clone(),
        port: settings.port,
        cache_bytes: budget.kernel_cache_bytes,
        flows: budget.flows,
        include: settings.include_interfaces.clone(),
        exclude: settings.exclude_interfaces.clone(),
        xdp: settings.xdp.clone(),
        hook_delay: settings.hook_delay,
        cluster_dns_may_loop,
        debug: settings.bpf_debug,
    };
    let dataplane = Arc::new(Dataplane::start_with(
        options,
        &steering.host,
        steering.mode,
    )?);
    essential::spawn("heartbeat", send_heartbeats(dataplane.clone()));
    Ok(Some(dataplane))
}

/// This runs on the thread that answers queries, so the heartbeats stop whenever the answers do.
async fn send_heartbeats(dataplane: Arc<Dataplane>) {
    loop {
        dataplane.heartbeat();
        tokio::time::sleep_until(next_tick(HEARTBEAT_INTERVAL)).await;
    }
}

/// The first verdict applies before this returns, and so before any exit is hooked.
pub(super) fn follow_host_verdict(dataplane: Arc<Dataplane>, mut is_served: watch::Receiver<bool>) {
    dataplane.host().set_served(*is_served.borrow_and_update());
    essential::spawn("host's verdict", async move {
        while is_served.changed().await.is_ok() {
            dataplane.host().set_served(*is_served.borrow_and_update());
        }
    });
}

pub(super) fn steer(instance: &Instance, routing: &Routing, leftovers: &Rules) -> Result<()> {
    let Some(dataplane) = &instance.dataplane else {
        return Ok(());
    };
    dataplane.names().outdated.notify_one();
    let mut stand_ins = dataplane.fallback().endpoints();
    let known = fallback_address::known_endpoints(&routing.config.addresses, dataplane);
    stand_ins.retain(|&ip| known.iter().any(|endpoint| endpoint.ip() == ip));
    dataplane.steer(&steering(routing, &stand_ins, leftovers))?;
    dataplane.report_replies(routing.taps_replies());
    Ok(())
}

/// Starts the tasks that keep the fallback usable. Call it once there is a configuration.
pub(super) fn maintain_fallback(
    instance: &Arc<Instance>,
    dataplane: &Arc<Dataplane>,
    leftovers: &watch::Receiver<Rules>,
) {
    // The names must be there before the hooks are taken over.
    list_names(instance, dataplane);
    let parts = || (instance.clone(), dataplane.clone());
    let (instance, dataplane) = parts();
    essential::spawn("names", keep_names_listed(instance, dataplane));
    let (instance, dataplane) = parts();
    essential::spawn("impairments", impairments::watch(instance, dataplane));
    let (instance, dataplane) = parts();
    let testing = fallback_address::keep_testing(instance, dataplane, leftovers.clone());
    essential::spawn("fallback address", testing);
}

async fn keep_names_listed(instance: Arc<Instance>, dataplane: Arc<Dataplane>) {
    loop {
        dataplane.names().outdated.notified().await;
        let (instance, dataplane) = (instance.clone(), dataplane.clone());
        let listed = spawn_blocking(move || list_names(&instance, &dataplane)).await;
        if let Err(Ok(panic)) = listed.map_err(JoinError::try_into_panic) {
            std::panic::resume_unwind(panic);
        }
    }
}

fn list_names(instance: &Instance, dataplane: &Dataplane) {
    let mut names = (instance.routing()).configured_names(&instance.settings.cluster_domain);
    if dataplane.mode() == Mode::Observe {
        names.forget_configured();
    }
    (dataplane.fallback()).set_has_configured_names(names.has_configured());
    if let Err(error) = dataplane.names().replace(names) {
        tracing::warn!("{error:#}");
    }
}

fn steering(routing: &Routing, endpoints: &[IpAddr], leftovers: &Rules) -> Steering {
    let addresses = &routing.config.addresses;
    let steered = routing.steered.iter().filter_map(|(ip, view)| {
        let (kind, fallback) = if addresses.local.contains(ip) {
            let mut fallbacks = endpoints.iter().chain(&addresses.fallback).copied();
            let same_family = fallbacks.find(|fallback| fallback.is_ipv4() == ip.is_ipv4());
            (AddressKind::Local, same_family)
        } else {
            (AddressKind::ClusterIp, None)
        };
        Some(SteeredAddress {
            ip: *ip,
            kind,
            scope: view.scope()?,
            fallback,
        })
    });
    let mut steering = Steering {
        addresses: steered.collect(),
        host_resolvers: addresses.host_resolvers.clone(),
    };
    let cluster_dns = [&addresses.fallback[..], &addresses.endpoints].concat();
    for ip in leftovers.work_around(&mut steering, &cluster_dns) {
        tracing::warn!(
            "{ip} has no fallback, since node-cache's rules cover every known address of cluster \
             DNS; delete them, or name another Service with -upstreamsvc or --cluster-dns"
        );
    }
    steering
}
