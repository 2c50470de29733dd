//! Tells the dataplane where cluster DNS's pods are, and whether a socket load balancer sends
//! queries straight to them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::dataplane::{Balanced, BalancerProbe, Dataplane, DnsEndpoint, describe_balanced};
use crate::essential;

/// A CNI may start after us, or be reconfigured.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SocketBalancer {
    /// Find out by connecting a socket to the ClusterIP
    #[default]
    Auto,
    /// Queries to cluster DNS's pods count as queries to its ClusterIP
    On,
    /// They always reach the pod
    Off,
}

/// The first findings apply before this returns, and so before a predecessor's hooks are taken.
pub(super) fn follow(
    dataplane: Arc<Dataplane>,
    mut from_api: watch::Receiver<Option<Vec<DnsEndpoint>>>,
    mode: SocketBalancer,
) {
    let mut probe = None;
    match mode {
        SocketBalancer::Auto => {
            probe = BalancerProbe::new()
                .inspect_err(|error| warn!("cannot look for a socket load balancer: {error:#}"))
                .ok();
        }
        SocketBalancer::On => dataplane.endpoints().set_balanced(Balanced::ALL),
        SocketBalancer::Off => {}
    }
    let mut update = move |from_api: &mut watch::Receiver<Option<Vec<DnsEndpoint>>>, is_new| {
        if is_new
            && let Some(endpoints) = &*from_api.borrow_and_update()
            && let Err(error) = dataplane.endpoints().replace(endpoints)
        {
            warn!("cannot list cluster DNS's pods in the kernel: {error:#}");
        }
        if let Some(probe) = &mut probe {
            look_for_balancer(&dataplane, probe);
        }
    };
    update(&mut from_api, true);
    essential::spawn("endpoints", async move {
        loop {
            let changed = timeout(PROBE_INTERVAL, from_api.changed()).await;
            if let Ok(Err(_)) = changed {
                // Without credentials there is no sender.
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
            update(&mut from_api, matches!(changed, Ok(Ok(()))));
        }
    });
}

/// While the probe cannot tell, its last finding stands.
fn look_for_balancer(dataplane: &Dataplane, probe: &mut BalancerProbe) {
    let table = dataplane.endpoints();
    let Some(service) = table.service() else {
        return;
    };
    let Ok(balanced) = probe.run(SocketAddr::new(service, 53)) else {
        return;
    };
    if balanced == table.balanced() {
        return;
    }
    table.set_balanced(balanced);
    if balanced.includes(Balanced::HOST_UDP) {
        dataplane.host().make_way_for_balancer();
    }
    match describe_balanced(balanced) {
        Some(sockets) => info!("a socket load balancer translates the ClusterIP for {sockets}"),
        None => info!("no socket load balancer translates the ClusterIP any more"),
    }
}
